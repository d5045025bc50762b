"""A clinical knee through the DICOM node, in its two halves, and over MRD. The matrix has the rest."""

import shutil
import socket
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from pydicom.uid import MRImageStorage
from pynetdicom import AE, evt

import scanside
from benchmarks.harness import Comparison, Cost, cost, seconds, timed
from benchmarks.site import HAS_DCMTK, mrd_map, mrd_stream, open_site
from scanside.gateways.dicom.spool import write_safely
from tests import measured
from tests.formats import scans
from tests.gateways.peers import LOOPBACK, storescu
from tests.servers import free_port, running, until

_REPEATS = 3
_UNTIL_HANDED_BACK_S = 3


def run():
    # The measured knee has 4 of its 80 slices, which are repeated.
    slab = measured.knee()[0] if measured.DATA.is_dir() else scans.decays((512, 512, 4))[0]
    images, what = np.tile(slab, (1, 1, 20, 1)), "a knee of 512×512×80×4"
    fit = cost(partial(scanside.fit_t1rho, images, scans.TSL_MS), _REPEATS)
    with open_site([("t1rho", {})]) as site:
        if HAS_DCMTK:
            yield from _node(site, what, images, fit)
        else:
            print("The DICOM node is not timed: dcmtk is not installed.", file=sys.stderr)
        send = partial(site.over_mrd, {"tsl_ms": scans.TSL_MS}, mrd_stream(images))
        with site.watching() as ours:
            assert mrd_map(send(), "t1rho_ms").shape == images.shape[:3]
        (ours.seconds,) = seconds(send, repeats=_REPEATS)
        yield Comparison.of(f"MRD, first image to last map: {what}", ours, "the fit of an array", fit)
        if HAS_DCMTK:
            yield _large_images(site)
    yield _openrecon_start()


def _large_images(site):
    files = []
    for patient in range(5):
        image = scans.image(np.ones((8192, 8192), np.uint16), scans.affine_of(), 0, PatientID=str(patient))
        image.save_as(path := site.folder / f"large{patient}.dcm", enforce_file_format=True)
        files.append(path)
    with site.watching() as used:
        senders = [storescu(site.dicom_port, path, calling="MR0") for path in files]
        assert {sender.wait() for sender in senders} == {0}
    assert len(list(site.folder.glob("spool/*/*.dcm"))) == len(files)
    what = "DICOM, memory to take five images of 128 MiB at once"
    return Comparison(what, used.peak_bytes, "one image", 2**27, cost_at_most=1, unit="B")


def _openrecon_start():
    def is_open():
        with suppress(ConnectionRefusedError), socket.create_connection((LOOPBACK, port)):
            return True

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "site.toml")).write_text(
            f'[mrd]\nhost = "{LOOPBACK}"\nport = {(port := free_port())}'
        )
        command = sys.executable, "-m", "scanside.gateways.openrecon"
        with running(command, wait=False, environment={"NUMBA_CACHE_DIR": folder}, site=path) as server:
            open_s = timed(lambda: until(is_open, server))
            server.process.kill()
    return Comparison(
        "OpenRecon, from an empty cache to an open port", open_s, "the limit", 2, cost_at_most=1
    )


def _touch_free_memory():
    """A virtual machine may hand free memory to its host, and then take 2 ms a megabyte to get it back."""
    np.ones(10**9, np.uint8)


def _trip(site, series, pause):
    """The time to take in all images but the last, and the cost from that one on. `pause` comes between."""
    taken_s = timed(lambda: storescu(site.dicom_port, series / "most", calling="MR0").wait())
    pause()
    with site.watching() as back:
        _, back_s = site.round_trip(series / "last")
    assert len(list(site.archive.iterdir())) >= 320, "four maps did not come back"
    return taken_s, Cost(back_s, back.peak_bytes)


def _bare_spool_seconds(series, folder):
    """pynetdicom's own server, which writes and syncs each file before it replies, and reads none."""

    def store(event):
        write_safely(folder / event.request.AffectedSOPInstanceUID, event.encoded_dataset())
        return 0

    def answer_at_once(event):
        event.assoc.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    folder.mkdir()
    (entity := AE("SCANSIDE")).add_supported_context(MRImageStorage)
    entity.maximum_pdu_size = 0
    handlers = [(evt.EVT_C_STORE, store), (evt.EVT_CONN_OPEN, answer_at_once)]
    entity.start_server((LOOPBACK, port := free_port()), block=False, evt_handlers=handlers)
    try:
        return timed(lambda: storescu(port, series).wait())
    finally:
        entity.shutdown()
        shutil.rmtree(folder)


def _node(site, what, images, fit):
    *most, last = scans.uploads(scans.one_series(images, scans.affine_of(), ImagesInAcquisition=320))
    series = scans.folder_of(most, site.folder / "series/most").parent
    scans.folder_of([last], series / "last")
    trip = partial(_trip, site, series, _touch_free_memory)
    _, first = trip()
    rounds = [
        (*trip(), *site.transfer_seconds(series), _bare_spool_seconds(series, site.folder / "synced"))
        for _ in range(_REPEATS)
    ]
    taken_s, warm, send_s, send_results_s, bare_s = map(statistics.median, zip(*rounds, strict=True))
    floor, peer = Cost(fit.seconds + send_results_s, fit.peak_bytes), "the fit + bare pynetdicom"
    yield Comparison.of(f"DICOM, last image to last result: {what}", warm, peer, floor, cost_at_most=1.25)
    yield Comparison.of("The same, first after a start", first, "a warm node", warm)
    _, idle = _trip(site, series, partial(time.sleep, _UNTIL_HANDED_BACK_S))
    yield Comparison.of(
        "The same, on memory that has lain free for 3 s", idle, "on memory just touched", warm
    )
    what = f"DICOM, into the spool: {what}"
    yield Comparison(what, taken_s, "storescp, which does not sync", send_s)
    yield Comparison(what, taken_s, "bare pynetdicom, syncing each file", bare_s, cost_at_most=1.25)
