"""The DICOM node between dcmtk's programs, and the MRD server, each beside the work that it cannot avoid."""

import shutil
import statistics
import subprocess
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np

import scanside
from benchmarks.harness import Comparison, seconds
from tests.formats import scans
from tests.gateways import mrd_client
from tests.gateways.peers import site_file, storescp, storescu
from tests.measured import DATA, knee
from tests.servers import free_port, running, until

KNEE_SLICES = 80
REPEATS = 3


def run(knee_slices=KNEE_SLICES):
    with tempfile.TemporaryDirectory() as name:
        node = Node(Path(name))
        with running(site=node.site), storescp(node.archive_port, node.archive):
            yield from _t1rho(node, "simulated", scans.decays((256, 256, 12))[0])
            if DATA.is_dir():
                # The measured knee has 4 of its 80 slices, which are repeated.
                yield from _t1rho(node, "knee", np.tile(knee()[0], (1, 1, knee_slices // 4, 1)), target=1.5)
                yield _head(node)


class Node:
    def __init__(self, folder):
        self.folder, self.archive = folder, folder / "archive"
        self.port, self.archive_port, self.mrd_port = free_port(), free_port(), free_port()
        self.site = site_file(folder, self.port, self.archive_port, quiet_s=60)
        mrd = f"[mrd]\nport = {self.mrd_port}\noptions = {{ tsl_ms = {list(scans.TSL_MS)} }}"
        self.site.write_text(self.site.read_text() + mrd)

    def round_trip(self, series):
        """Seconds to take the series in, and from the start of its last image to the last result on disk."""
        for file in self.archive.iterdir():
            file.unlink()
        began = time.time()
        log = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with storescu(self.port, series, options=["-v"], **log) as sender:
            last = max(time.time() for line in sender.stdout if "Sending file" in line)
        until(lambda: len(list((self.folder / "spool").iterdir())) == 1)
        return last - began, max(file.stat().st_mtime for file in self.archive.iterdir()) - last

    def timed(self, series):
        """The two medians of `round_trip`, then dcmtk's own times for the series and for the results."""
        trips = [self.round_trip(series) for _ in range(REPEATS + 1)][1:]
        results = shutil.copytree(self.archive, series.with_suffix(".results"))
        sends = [lambda sent=sent: storescu(self.archive_port, sent).wait() for sent in (series, results)]
        return *map(statistics.median, zip(*trips, strict=True)), *seconds(*sends, repeats=REPEATS)


def _t1rho(node, name, images, target=None):
    count = images.shape[2] * images.shape[3]
    what = f"{name}, {count} images of {images.shape[0]}×{images.shape[1]}"
    datasets = scans.one_series(images, scans.affine_of(), ImagesInAcquisition=count)
    taken_s, back_s, send_series_s, send_results_s = node.timed(
        scans.folder_of(scans.uploads(datasets), node.folder / name)
    )
    messages = mrd_client.images_of(images)
    fit_s, mrd_s = seconds(
        lambda: scanside.fit_t1rho(images, scans.TSL_MS),
        lambda: mrd_client.exchange(node.mrd_port, messages),
        repeats=REPEATS,
    )
    peer = "the fit of an array + storescu of the results"
    yield Comparison(
        f"DICOM, last image to last result: {what}", back_s, peer, fit_s + send_results_s, None, target
    )
    yield Comparison(
        f"DICOM, into the spool: {what}", taken_s, "storescp, which does not sync", send_series_s
    )
    yield Comparison(f"MRD, first image to last map: {what}", mrd_s, "the fit of an array", fit_s)


def _head(node):
    with zipfile.ZipFile(DATA / "b1/head-7t/tfl_rfmap_dicom.zip") as archive:
        archive.extractall(series := node.folder / "head")
    _, back_s, _, send_results_s = node.timed(series)
    (design_s,) = seconds(lambda: scanside.design_shim(series), repeats=REPEATS)
    peer = "the shim of the files + storescu of the results"
    return Comparison(
        "DICOM, last image to last result: head, 512 images", back_s, peer, design_s + send_results_s
    )
