"""A real service between dcmtk and Orthanc."""

import io
import re
import subprocess
import time
import zipfile

import httpx
import numpy as np
import pytest
from pydicom import dcmread

import scanside
from tests.formats import scans
from tests.gateways import mrd_client
from tests.gateways.peers import assert_stored, named, orthanc, site_file, storescp, storescu, text_of
from tests.measured import knee
from tests.servers import free_port, running, until

pytestmark = pytest.mark.external
TRIALS = 20


def test_the_knee_and_the_head_equal_the_http_reply(measured, spool, tmp_path):
    port, archive_port, mrd_port = free_port(), free_port(), free_port()
    path = site_file(tmp_path, port, archive_port)
    path.write_text(path.read_text() + f"[mrd]\nport = {mrd_port}\noptions = {{ tsl_ms = [1, 10, 30, 60] }}")
    exports = {
        ("t1rho", "images"): measured / "t1rho/knee/dicom.zip",
        ("shim", "b1"): measured / "b1/head-7t/tfl_rfmap_dicom.zip",
    }
    replies = {}
    with running(site=path) as server, orthanc(archive_port, tmp_path) as archived:
        for (job, part), export in exports.items():
            with zipfile.ZipFile(export) as archive:
                archive.extractall(tmp_path / job)
            assert storescu(port, tmp_path / job).wait() == 0
            files = {part: export.read_bytes(), "format": (None, "npz")}
            reply = httpx.post(f"{server.url}/v1/{job}", files=files, timeout=300, trust_env=False)
            replies[job] = np.load(io.BytesIO(reply.content))
        spool.wait_until_empty()
        received = archived()
        voxel_mm = np.linalg.norm(replies["t1rho"]["affine"][:3, :3], axis=0)
        streamed, _ = mrd_client.exchange(mrd_port, mrd_client.images_of(knee()[0], voxel_mm=voxel_mm))
    assert_stored(named(received, "t1rho_ms"), replies["t1rho"]["t1rho_ms"])
    assert_stored(named(received, "predicted_b1"), replies["shim"]["field"])
    np.testing.assert_array_equal(mrd_client.map_named(streamed, "t1rho_ms"), replies["t1rho"]["t1rho_ms"])
    digits = str(replies["shim"]["text"]).splitlines()[0].split()
    table = " ".join(f"{n + 1} {digits[2 * n]} {digits[2 * n + 1]}" for n in range(8))
    assert table in text_of(named(received, "weights"))
    assert "acquired with 320 images, and 16 were sent" in text_of(named(received, "warnings"))
    assert not named(received, "error")
    for name in ("predicted_b1", "weights", "warnings"):
        named(received, name)[0].save_as(tmp_path / "checked.dcm")
        report = subprocess.run(["dciodvfy", tmp_path / "checked.dcm"], capture_output=True, text=True).stderr
        assert "MRImage" in report and not re.findall("^Error.*", report, re.MULTILINE)


def test_twenty_kills_lose_no_acknowledged_image(spool, tmp_path):
    """After each kill the sender sends only what was not acknowledged. In every fourth trial the destination
    is down. Half the kills fall among the images, and half in the fit or among the results."""
    rng, (images, _) = np.random.default_rng(0), scans.decays((32, 32, 6))
    port, archive_port, archive = free_port(), free_port(), tmp_path / "archive"
    path, outbox = site_file(tmp_path, port, archive_port), tmp_path / "outbox"
    archive.mkdir()
    cut_short = {"receiving": 0, "delivering": 0}

    def send(until_acknowledged=np.inf):
        """Yields once that many are acknowledged, and then notes those that still were."""
        log = {"stderr": subprocess.STDOUT, "stdout": subprocess.PIPE, "text": True}
        with storescu(port, outbox, options=["-v"], **log) as sender:
            for line in sender.stdout:
                if "Sending file: " in line:
                    file = outbox / line.strip().rpartition("/")[2]
                elif "Store Response (Success)" in line:
                    file.unlink()
                    if (until_acknowledged := until_acknowledged - 1) == 0:
                        yield

    for trial in range(TRIALS + 1):
        down, last = trial % 4 == 2, trial == TRIALS
        with running(site=path) as server, storescp(free_port() if down else archive_port, archive):
            if trial and any(outbox.iterdir()):
                list(send())
            if not down:
                spool.wait_until_empty()
            if last:
                break
            tags = {"ImagesInAcquisition": 24, "PatientID": str(trial)}
            scans.folder_of(scans.uploads(scans.one_series(images, scans.affine_of(), **tags), trial), outbox)
            before = len(list(archive.iterdir()))
            for _ in send(24 if trial % 2 else rng.integers(1, 25)):
                if trial % 2:
                    wanted = before + rng.integers(0, 20)
                    until(lambda wanted=wanted: len(list(archive.iterdir())) >= wanted, server)
                time.sleep(rng.uniform(0, 0.002))
                server.process.kill()
            server.process.wait()
            cut_short["receiving"] += any(outbox.iterdir())
            cut_short["delivering"] += trial % 2 and bool(spool.files("*/*.dcm"))
    assert min(cut_short.values()) >= 3
    direct = scanside.fit_t1rho(images, scans.TSL_MS)
    received = [dcmread(file) for file in archive.iterdir()]
    for trial in range(TRIALS):
        own = [item for item in received if item.PatientID == str(trial)]
        # An image that came again under another UID would be one too many.
        assert {name: len(named(own, name)) for name in direct.maps} == dict.fromkeys(direct.maps, 6)
        assert_stored(named(own, "t1rho_ms"), direct.t1rho_ms)
