"""The node's other sides, all on loopback: a console made of pynetdicom, dcmtk's programs, and Orthanc."""

import io
import json
import os
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from socketserver import ThreadingTCPServer

import httpx
import numpy as np
from pydicom import dcmread
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage
from pynetdicom import AE, evt

from tests.servers import free_port, until

LOOPBACK = "127.0.0.1"
T1RHO_RULE = 'match = { SeriesDescription = "*T1rho*" }\njob = "t1rho"\n'
SHIM_RULE = 'match = { SeriesDescription = "tfl_rfmap*" }\njob = "shim"\n'
TIMES = "options = { tsl_ms = [1, 10, 30, 60] }\n"
# Without it dcmtk waits out a delayed acknowledgement at each image.
DCMTK_AT_ITS_BEST = os.environ | {"TCP_NODELAY": "1"}


def site_file(folder, port, destination_port, rules=(T1RHO_RULE + TIMES, SHIM_RULE), send_to="", **keys):
    keys = {"port": port, "callers": ["MR1"], "quiet_s": 0.3, "retry_s": 0.2} | keys
    text = "[dicom]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    destination = f'send_to = {{ ae_title = "MR1", host = "{LOOPBACK}", port = {destination_port}{send_to} }}'
    text += "".join(f"[[dicom.rules]]\n{rule}\n{destination}\n" for rule in rules)
    (folder / "site.toml").write_text(text)
    return folder / "site.toml"


class Console:
    """Sends to the node, and keeps what comes back."""

    def __init__(self):
        self.port, self.node_port = free_port(), free_port()
        self.received, self.status, self._entity = [], 0, None
        self.refused_uid = None

    def listen(self, syntax=ExplicitVRLittleEndian, tls=None):
        self._entity = AE("MR1")
        self._entity.add_supported_context(MRImageStorage, syntax)
        handlers = [(evt.EVT_C_STORE, self._keep)]
        self._entity.start_server((LOOPBACK, self.port), False, tls, handlers)

    def close(self):
        if self._entity is not None:
            self._entity.shutdown()

    def associate(self, datasets=(), calling="MR1", called="SCANSIDE", port=None, **keywords):
        entity = AE(calling)
        entity.add_requested_context("1.2.840.10008.1.1")
        for pair in {(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID) for dataset in datasets}:
            entity.add_requested_context(*pair)
        association = entity.associate(LOOPBACK, port or self.node_port, ae_title=called, **keywords)
        return at_its_best(association) if association.is_established else association

    def send(self, datasets, end="release", **keywords):
        association = self.associate(datasets, **keywords)
        statuses = [association.send_c_store(dataset).get("Status") for dataset in datasets]
        getattr(association, end)()
        return statuses

    def _keep(self, event):
        if event.request.AffectedSOPInstanceUID == self.refused_uid:
            return 0xA700
        if not self.status:
            self.received.append(dcmread(io.BytesIO(event.encoded_dataset())))
        return self.status


def at_its_best(association):
    """Without it, each image waits 40 ms for a delayed acknowledgement, and a reply is now and then lost."""
    association.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    # On a busy machine pynetdicom's idle loop can take a quick reply from the sender who awaits it.
    take = association.dimse.get_msg
    association.dimse.get_msg = lambda block=False: take(block) if block else (None, None)
    return association


def named(datasets, name):
    """The images of our series of that name, each once and in order."""
    found = {item.SOPInstanceUID: item for item in datasets if item.SeriesDescription.split()[1] == name}
    return sorted(found.values(), key=lambda item: (item.SeriesNumber, item.InstanceNumber))


def text_of(images):
    return " ".join(" ".join(image.ImageComments for image in images).split())


def assert_stored(images, expected):
    """Equal to half a stored step; a stored 0 stands for NaN, and the first step for anything below it."""
    stored, step = np.stack([image.pixel_array for image in images]).T, float(images[0].RescaleSlope)
    np.testing.assert_array_equal(stored == 0, np.isnan(expected))
    np.testing.assert_allclose(stored * step, np.nan_to_num(np.maximum(expected, step)), atol=0.51 * step)


def storescu(port, folder, called="SCANSIDE", calling="MR1", options=(), **keywords):
    paths = folder if isinstance(folder, list) else [folder]
    command = [_program("storescu"), "-aet", calling, "-aec", called, "+sd", "+r", *options]
    return subprocess.Popen([*command, LOOPBACK, str(port), *paths], env=DCMTK_AT_ITS_BEST, **keywords)


@contextmanager
def storescp(port, folder):
    """It cannot bind to one address, so it is started for each connection, as by inetd."""
    folder.mkdir(exist_ok=True)
    command = [_program("storescp"), "--inetd", "+B", "+xa", "-od", folder]

    def serve(connection, *_):
        subprocess.run(command, stdin=connection, env=DCMTK_AT_ITS_BEST)

    with _Inetd((LOOPBACK, port), serve) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield
        finally:
            server.shutdown()


class _Inetd(ThreadingTCPServer):
    allow_reuse_address = True


@contextmanager
def orthanc(port, folder):
    """Gives a function that fetches all that it holds. It cannot bind to loopback, but serves no other."""
    url, storage = f"http://{LOOPBACK}:{(http_port := free_port())}", str(folder / "orthanc")
    fields = {"DicomAet": "MR1", "DicomPort": port, "HttpPort": http_port, "DicomCheckCalledAet": True}
    fields |= {"StorageDirectory": storage, "IndexDirectory": storage, "SyncStorageArea": False}
    fields |= dict.fromkeys(("RemoteAccessAllowed", "DicomAlwaysAllowStore", "DicomAlwaysAllowEcho"), False)
    fields |= {
        "DicomCheckModalityHost": True,
        "DicomModalities": {"node": ["SCANSIDE", LOOPBACK, free_port()]},
    }
    (folder / "orthanc.json").write_text(json.dumps(fields))
    with (
        _serving([_program("Orthanc"), folder / "orthanc.json"], http_port),
        httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):
        yield lambda: [
            dcmread(io.BytesIO(client.get(f"/instances/{name}/file").content))
            for name in client.get("/instances").json()
        ]


@contextmanager
def _serving(command, port):
    def is_up():
        assert process.poll() is None
        with suppress(OSError), socket.create_connection((LOOPBACK, port)):
            return True

    with subprocess.Popen(command, env=DCMTK_AT_ITS_BEST, stderr=subprocess.DEVNULL) as process:
        try:
            until(is_up)
            yield
        finally:
            process.kill()


def _program(name):
    """pynetdicom installs scripts with dcmtk's names, so the system's folders go first."""
    path = shutil.which(name, path=os.pathsep.join([os.defpath, "/usr/sbin", os.environ["PATH"]]))
    assert path, f"{name} is not installed; see .ci/install-programs"
    return path
