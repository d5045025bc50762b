"""Scans that nothing counts, whose images are refused, cut short, damaged and sent again."""

import copy
import itertools
import select
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import pytest
from pydicom.uid import generate_uid

import scanside
from tests.formats import scans
from tests.gateways.peers import LOOPBACK, T1RHO_RULE, assert_stored, named, storescu, text_of
from tests.servers import until

TSL_MS = (10, 50)
IMAGES, _ = scans.decays((12, 10, 3), TSL_MS)
COUNT, QUIET_S, SPOOL_BYTES = 6, 100, 2**20
RULES = [T1RHO_RULE + "options = { tsl_ms = [10, 50] }"]


def scan(patient="A"):
    """Slice by slice, so that the first two or four images look like a whole scan."""
    by_time = scans.one_series(IMAGES, scans.affine_of(), TSL_MS, PatientID=patient)
    images = [by_time[3 * time + z] for z in range(3) for time in range(2)]
    for number, image in enumerate(images, 1):
        image.InstanceNumber = number
    return images


def spoiled(image, fault):
    image = copy.deepcopy(image)
    if fault == "too large":  # A700.
        image.add_new(0x00091010, "OB", bytes(SPOOL_BYTES))
    elif fault == "short pixels":  # C000, with a header that names the series.
        image.PixelData = image.PixelData[:10]
    elif fault == "no pixels":  # C000, with none that can be read.
        del image.PixelData
    elif fault == "turned":  # Acknowledged, and refused by the fit.
        image.ImageOrientationPatient = [0, 1, 0, 1, 0, 0]
    return image


@pytest.fixture
def settle(monkeypatch, spool, console):
    """Moves the clock on by the quiet time, and gives all that the node sends until it has nothing to do."""
    clock, ahead_s = time.monotonic, [0]
    monkeypatch.setattr(time, "monotonic", lambda: clock() + ahead_s[0])
    console.listen()

    def settle(wait=True):
        for note in spool.files("*/note.json"):
            note.unlink()
        ahead_s[0] += QUIET_S
        if not wait:
            return time.sleep(0.3) or console.received
        until(lambda: all((folder / "note.json").exists() for folder in spool.files("*/")), timeout_s=120)
        received, console.received = console.received, []
        return received

    return settle


def outcome(received):
    """A part of the scan's maps fails the test."""
    if maps := named(received, "t1rho_ms"):
        assert_stored(maps, scanside.fit_t1rho(IMAGES, TSL_MS).t1rho_ms)
        return "maps"
    return "error" if named(received, "error") else "nothing"


@contextmanager
def cutting(port, uid, offset):
    """Gives a port that relays to `port`, and drops the link `offset` bytes after `uid` first begins."""

    def relay():
        with listener.accept()[0] as near, socket.create_connection((LOOPBACK, port)) as far:
            stream, passed = b"", 0
            while True:
                ready = select.select([near, far], [], [])[0][0]
                if not (piece := ready.recv(2**16)):
                    return
                if ready is far:
                    near.sendall(piece)
                    continue
                stream += piece
                end = stream.index(uid.encode()) + offset if uid.encode() in stream else len(stream) + 1
                far.sendall(stream[passed:end])
                if (passed := len(stream)) >= end:
                    return

    with socket.create_server((LOOPBACK, 0)) as listener, ThreadPoolExecutor(1) as pool:
        pool.submit(relay)
        yield listener.getsockname()[1]


def by_pynetdicom(console, folder, images, caller, port, halts):
    """Whether all were acknowledged."""
    association, statuses = console.associate(images, caller, port=port), []
    with suppress(RuntimeError):  # The link is down.
        for image in images:
            statuses.append(association.send_c_store(image).get("Status"))
            if statuses[-1] is None or (statuses[-1] and halts):
                break
    association.abort() if None in statuses else association.release()
    return statuses == [0] * len(images)


def by_dcmtk(console, folder, images, caller, port, halts):
    paths = [folder / f"{caller}-{index}.dcm" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        image.save_as(path, enforce_file_format=True)
    options = ["-v", "-R"] + ([] if halts else ["--no-halt"])
    log = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with storescu(port, paths, calling=caller, options=options, **log) as sender:
        return sender.stdout.read().count("Store Response (Success)") == len(images)


@dataclass
class Trial:
    """One scan from a caller of its own, with a fault at the image `first`."""

    caller: str
    fault: str
    first: int
    alone: bool
    """Whether each image has its own association."""

    def start(self, sender, console, folder, rng):
        self.images = scan(self.caller)
        self.images = [self.images[n] for n in rng.choice([range(6), range(6)[::-1], rng.permutation(6)])]
        last = self.first + 1 if self.fault == "cut" else rng.choice([self.first + 1, self.first + 2, COUNT])
        self.hit, self.halts = self.images[self.first : last], rng.random() < 0.5
        self.offset = rng.choice([-20, 200, 600])  # In the command, the header and the pixels.
        self.meddle = rng.choice([self.attempt, self.repeat_one, self.send_first_hit, self.send_the_rest])
        self._send = lambda images, port: sender(console, folder, images, self.caller, port, self.halts)
        self._port = console.node_port

    def send(self, images, fault=None):
        for batch in [[image] for image in images] if self.alone else [images]:
            hit = [image for image in batch if image in self.hit]
            if fault == "cut" and hit:
                with cutting(self._port, hit[0].SOPInstanceUID, self.offset) as port:
                    whole = self._send(batch, port)
            else:
                whole = self._send([spoiled(one, fault) if one in hit else one for one in batch], self._port)
            if self.halts and not whole:
                break

    def attempt(self):
        self.send(self.images, self.fault)

    def repeat_one(self):
        self.send(self.images[:1])

    def send_first_hit(self):
        self.send(self.hit[:1])

    def send_the_rest(self):
        self.send(self.images[self.first :])

    def send_all(self):
        self.send(self.images)


@pytest.mark.parametrize(
    ("sender", "step"),
    [
        (by_pynetdicom, 5),
        *(pytest.param(by, 1, marks=pytest.mark.external) for by in (by_pynetdicom, by_dcmtk)),
    ],
)
def test_a_fault_anywhere_gives_the_whole_maps_or_an_error(node, console, settle, tmp_path, sender, step):
    faults = ("too large", "short pixels", "no pixels", "turned", "cut")
    cases = list(itertools.product(faults, range(COUNT), (False, True)))[::step]
    trials, rng = [Trial(f"MR{n}", *case) for n, case in enumerate(cases)], np.random.default_rng(0)
    for trial in trials:
        trial.start(sender, console, tmp_path, rng)

    def outcomes(action):
        with ThreadPoolExecutor(5) as pool:
            list(pool.map(lambda trial: getattr(trial, action)(), trials))
        received = settle()
        return [outcome([one for one in received if one.PatientID == trial.caller]) for trial in trials]

    with node(rules=RULES, callers=[t.caller for t in trials], quiet_s=QUIET_S, spool_bytes=SPOOL_BYTES):
        for trial, found in zip(trials, outcomes("attempt"), strict=True):
            assert found == "error" or (found == "nothing" and trial.first == 0), trial
        assert {"maps", "error"} <= set(outcomes("meddle"))
        assert set(outcomes("send_all")) == {"maps"}


def test_refused_images_are_awaited_over_a_restart(node, console, settle):
    images = scan()
    with node(rules=RULES, quiet_s=QUIET_S, spool_bytes=SPOOL_BYTES):
        statuses = console.send(images[:4] + [spoiled(image, "too large") for image in images[4:]])
        assert statuses == 4 * [0] + 2 * [0xA700]
        assert "2 of the images sent came damaged or cut short, or found the spool full" in text_of(settle())
        console.send(images[:4])
        assert outcome(settle()) == "error"
    with node(rules=RULES, quiet_s=QUIET_S):
        assert outcome(settle()) == "error"
        console.send(images[4:])
        assert outcome(settle()) == "maps"


def test_a_stop_between_two_associations_of_one_image_is_a_break(node, console, settle):
    images = scan()
    with node(rules=RULES, quiet_s=QUIET_S):
        for image in images[:4]:
            console.send([image])
    with node(rules=RULES, quiet_s=QUIET_S):
        assert "transfer broke off" in text_of(settle())
        console.send(images)
        assert outcome(settle()) == "maps"


def test_a_link_that_hangs_holds_the_scan_back_and_does_not_undo_a_resend(node, console, settle):
    images = scan()
    with node(rules=RULES, quiet_s=QUIET_S):
        console.send(images[:4])
        hanging = console.associate(images)
        assert hanging.send_c_echo().Status == 0
        assert not settle(wait=False)
        console.send(images)
        hanging.abort()
        assert outcome(settle()) == "maps"


def test_another_scans_loss_spoils_no_scan_for_good(node, console, settle):
    other = scan("B")
    with node(rules=RULES, quiet_s=QUIET_S):
        console.send([*scan(), spoiled(other[0], "short pixels"), spoiled(other[1], "short pixels")])
        assert outcome(settle()) == "maps"
        console.send([spoiled(other[0], "no pixels"), *(images := scan())])
        assert outcome(settle()) == "error"
        console.send(images)
        assert outcome(settle()) == "maps"


@pytest.mark.parametrize("fault", ["turned", "short pixels"])
def test_an_export_with_new_uids_replaces_the_refused_one(node, console, settle, spool, fault):
    images = scan()
    with node(rules=RULES, quiet_s=QUIET_S):
        console.send([*images[:3], spoiled(images[3], fault), *images[4:]])
        assert outcome(settle()) == "error"
        for image in images:
            image.SOPInstanceUID = generate_uid()
        console.send(images)
        assert outcome(settle()) == "maps" and spool.is_empty()
