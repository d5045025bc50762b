"""A service with all its doors open on loopback, and dcmtk's programs as the scanner.

`python -m benchmarks.site` is `scanside serve`, which also sheds its freed memory on SIGUSR1.
"""

import io
import json
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import ismrmrd
from pydicom import dcmread
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage
from pynetdicom import AE

from benchmarks.harness import shed_memory, timed, watching
from benchmarks.loopback import check_health
from scanside.cli import main
from tests.gateways import mrd_client
from tests.gateways.peers import LOOPBACK, at_its_best, site_file, storescp, storescu
from tests.servers import free_port, running, until

HAS_DCMTK = shutil.which("dcmdump") is not None


class Site:
    def __init__(self, folder):
        self.folder, self.archive = folder, folder / "archive"
        self.dicom_port, self.archive_port, self.mrd_port = free_port(), free_port(), free_port()
        self.server = self.address = None

    def watching(self):
        """As `harness.watching`, for the service."""
        self.server.process.send_signal(signal.SIGUSR1)
        with closing(HTTPConnection(*self.address)) as connection:
            check_health(connection)  # The thread that handles the signal also answers this.
        return watching(self.server.process.pid)

    def round_trip(self, series, rule=0, switch="-xe"):
        """Seconds to take the series in, and from the start of its last image to the last result on disk."""
        for file in self.archive.iterdir():
            file.unlink()
        began = time.time()
        log = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with storescu(self.dicom_port, series, calling=f"MR{rule}", options=["-v", switch], **log) as sender:
            last = max(time.time() for line in sender.stdout if "Sending file" in line)
        assert not sender.returncode, "storescu failed"
        until(lambda: not any(self.folder.glob("spool/*/")), self.server, timeout_s=100)
        return last - began, max(file.stat().st_mtime for file in self.archive.iterdir()) - last

    def transfer_seconds(self, series, switch="-xe"):
        """To storescp: the series by storescu, and the last results, from memory, by a pynetdicom loop."""
        results = [dcmread(path) for path in self.archive.iterdir()]
        entity = AE()
        entity.add_requested_context(MRImageStorage, ExplicitVRLittleEndian)

        def send_results():
            association = at_its_best(entity.associate(LOOPBACK, self.archive_port))
            assert not any(association.send_c_store(image).Status for image in results)
            association.release()

        return timed(lambda: storescu(self.archive_port, series, options=[switch]).wait()), timed(
            send_results
        )

    def over_mrd(self, options, stream):
        """The reply's bytes. Both streams are left encoded, so that the client costs little."""
        ismrmrd.ProtocolSerializer(config := io.BytesIO()).serialize(json.dumps({"parameters": options}))
        with (
            socket.create_connection(("127.0.0.1", self.mrd_port)) as connection,
            ThreadPoolExecutor() as pool,
        ):
            connection.sendall(config.getvalue())
            pool.submit(connection.sendall, stream)
            return list(iter(lambda: connection.recv(2**20), b""))


@contextmanager
def open_site(rules, **settings):
    """Each rule is a job's name and its options. The caller `MR0` gets the first."""
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        site = Site(Path(name))
        tables = [
            f'match = {{ Modality = "MR" }}\ncallers = ["MR{index}"]\njob = "{job}"\n'
            + "".join(f"options.{key} = {json.dumps(value)}\n" for key, value in options.items())
            for index, (job, options) in enumerate(rules)
        ]
        callers = [f"MR{index}" for index in range(len(rules))]
        file = site_file(site.folder, site.dicom_port, site.archive_port, tables, quiet_s=60, callers=callers)
        file.write_text(f"{file.read_text()}[mrd]\nport = {site.mrd_port}")
        site.server = stack.enter_context(running((sys.executable, "-m", __name__), site=file, **settings))
        site.address = site.server.address
        if HAS_DCMTK:
            stack.enter_context(storescp(site.archive_port, site.archive))
        yield site


def mrd_stream(images):
    """With voxels of no stated size, as an array has."""
    stream = io.BytesIO()
    with ismrmrd.ProtocolSerializer(stream) as out:
        for image in mrd_client.images_of(images, field_of_view=(0, 0, 0)):
            out.serialize(image)
    return stream.getbuffer()


def mrd_map(reply, name):
    messages = list(ismrmrd.ProtocolDeserializer(io.BytesIO(b"".join(reply))).deserialize())
    assert not any(isinstance(text, str) and text.startswith("ERROR") for text in messages), messages[-1]
    return mrd_client.map_named([image for image in messages if not isinstance(image, str)], name)


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, lambda *_: shed_memory())
    sys.exit(main(["serve"]))
