"""The DICOM node, between a console's two sides."""

import copy
import re
import socket
import ssl
import stat
import struct
import subprocess

import numpy as np
import pytest
from pydicom.uid import ImplicitVRLittleEndian

import scanside
from scanside.cli import main
from scanside.errors import SetupError
from tests.formats import scans
from tests.gateways.peers import (
    LOOPBACK,
    SHIM_RULE,
    T1RHO_RULE,
    TIMES,
    assert_stored,
    named,
    site_file,
    text_of,
)
from tests.servers import until

IMAGES, _ = scans.decays((12, 10, 3))
AFFINE = scans.affine_of()
NEVER_QUIET = 3600


def counted(images=IMAGES, **tags):
    return scans.one_series(images, AFFINE, ImagesInAcquisition=12, **tags)


def expected(images=IMAGES):
    return scanside.fit_t1rho(images, scans.TSL_MS).t1rho_ms


@pytest.mark.parametrize("syntax", [scans.ExplicitVRLittleEndian, ImplicitVRLittleEndian])
def test_a_counted_series_starts_at_once_and_leaves_nothing(node, console, spool, syntax):
    console.listen(syntax)
    series = counted()
    for image in series:
        image.file_meta.TransferSyntaxUID = syntax
    with node(quiet_s=NEVER_QUIET):
        assert console.send(series[::-1]) == [0] * 12
        spool.wait_until_empty()
    assert_stored(named(console.received, "t1rho_ms"), expected())
    assert {(str(item.PatientName), item.StudyInstanceUID) for item in console.received} == {
        (scans.PATIENT, scans.STUDY)
    }
    assert not named(console.received, "error")


def test_interleaved_patients_with_one_series_per_time(node, console, spool):
    console.listen()
    stacks = {"A": IMAGES, "B": IMAGES[::-1]}
    # Even their UIDs of study and series are the same, as after a careless anonymiser.
    sets = [scans.series_per_time(images, AFFINE, PatientID=name) for name, images in stacks.items()]
    with node(rules=[T1RHO_RULE + TIMES + "slices = 3"], quiet_s=NEVER_QUIET):
        console.send([image for pair in zip(*sets, strict=True) for image in pair])
        spool.wait_until_empty()
    for name, images in stacks.items():
        own = [item for item in console.received if item.PatientID == name]
        assert_stored(named(own, "t1rho_ms"), expected(images))


def test_repeats_and_our_own_output_start_nothing_new(node, console, spool):
    console.listen()
    series = counted()
    with node(rules=['match = { Modality = "MR" }\njob = "t1rho"']):
        assert not any(console.send(series[:5] + series))
        spool.wait_until_empty()
        first = list(console.received)
        assert not any(console.send(first + series[:6]))
        spool.wait_until_empty()
        assert len(console.received) == len(first)
        console.send(series)
        spool.wait_until_empty()
    uids = [item.SOPInstanceUID for item in console.received]
    assert uids[len(first) :] == uids[: len(first)]
    assert not named(console.received, "error")


def test_a_missing_time_is_shown_and_the_rest_completes_it(node, console, spool, capsys):
    console.listen()
    series = scans.one_series(IMAGES, AFFINE)
    with node():
        console.send(series[:9])
        spool.wait_for_note()
        (error,) = console.received
        assert "record 1, 10, 30 ms" in text_of([error]) and error.pixel_array.max() == 255
        assert error.StudyInstanceUID == scans.STUDY
        assert main(["spool"]) == 0
        assert "refused      t1rho of series 7, 9 images" in capsys.readouterr().out
        console.send([error, *series[9:]])
        spool.wait_until_empty()
    assert_stored(named(console.received, "t1rho_ms"), expected())


@pytest.mark.parametrize(("end", "cause"), [("abort", "transfer broke off"), ("release", "List the times")])
def test_an_uncounted_series_is_not_fitted_from_its_first_times(node, console, spool, end, cause):
    console.listen()
    series = scans.one_series(IMAGES, AFFINE)
    with node(rules=[T1RHO_RULE]):
        console.send(series[:9], end=end)
        spool.wait_for_note()
        assert cause in text_of(console.received) and len(console.received) == 1
    with node():
        console.send(series)
        spool.wait_until_empty()
    assert_stored(named(console.received, "t1rho_ms"), expected())


def test_refused_images_expire(node, console, spool):
    console.listen()
    with node(keep_hours=1e-5):
        console.send(counted()[:-1])
        spool.wait_until_empty()
    assert named(console.received, "error") == console.received != []


def test_a_shim_comes_back_with_the_digits_of_the_text_format(node, console, spool, tmp_path):
    console.listen()
    series, _ = scans.field_map(AFFINE, slices=2)
    np.save(tmp_path / "vops.npy", scans.sar_matrices(5))
    np.save(tmp_path / "mask.npy", mask := np.ones((12, 10, 2), bool))
    rule = SHIM_RULE + 'options = { mode = "slice" }\nfiles = { vops = "vops.npy", mask = "mask.npy" }'
    with node(rules=[rule], quiet_s=NEVER_QUIET) as service:
        console.send([image for pair in zip(series[:8], series[8:], strict=True) for image in pair])
        spool.wait_until_empty()
        false_starts = {"kind": "shim", "door": "dicom", "outcome": "bad_input"}
        assert not service.metrics.registry.get_sample_value("scanside_requests_total", false_starts)
        console.send(list(console.received))
        assert not spool.files("*/*")
    direct = scanside.design_shim(
        scans.folder_of(scans.uploads(series), tmp_path / "b1"),
        mask,
        vops=tmp_path / "vops.npy",
        mode="slice",
    )
    assert_stored(named(console.received, "predicted_b1"), direct.field)
    lines = b"".join(direct.encode("text").chunks).decode().splitlines()
    for page, line in zip(named(console.received, "weights")[:2], lines[:2], strict=True):
        rows = re.findall(r"^\d (\S+) (\S+)\r$", page.ImageComments, re.MULTILINE)
        assert [digits for row in rows for digits in row] == line.split()
        assert f"at {lines[2].removeprefix('# scale: ')} times" in page.ImageComments
    assert re.search(r"Local SAR ratio [\d.]+ 1 ", text_of(named(console.received, "weights")))


def test_work_outlasts_an_outage_a_refusal_and_a_restart(node, console, spool, capsys):
    with node():
        console.send(counted())
        spool.wait_for_note()
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [spool.folder, *spool.files("**/*")]} == {0}
    console.status = 0xA700
    console.listen()
    with node(retry_s=NEVER_QUIET):
        spool.wait_for_note()
        main(["spool", "list"])
        listed = capsys.readouterr().out
        assert "undelivered" in listed and "status A700" in listed and "Zzyzx" not in listed
        console.status = 0
        assert main(["spool", "retry", listed.split()[0]]) == 0
        spool.wait_until_empty()
    assert_stored(named(console.received, "t1rho_ms"), expected())


@pytest.mark.parametrize("from_the_end", [1, 5])
def test_a_refusal_late_in_the_result_keeps_the_images(node, console, spool, from_the_end):
    console.listen()
    series = counted()
    with node(retry_s=NEVER_QUIET):
        console.send(series)
        spool.wait_until_empty()
        whole = [image.SOPInstanceUID for image in console.received]
        console.received.clear()
        console.refused_uid = whole[-from_the_end]
        console.send(series)
        spool.wait_for_note()
    assert len(spool.files("*/*.dcm")) == 12
    assert {image.SOPInstanceUID for image in console.received} == set(whole[:-from_the_end])


def test_a_full_spool_refuses_until_room_is_made(node, console, spool):
    with node(spool_bytes=4000, quiet_s=NEVER_QUIET):
        statuses = console.send(counted())
        kept = spool.files("*/*.dcm")
        assert statuses == [0] * len(kept) + [0xA700] * (12 - len(kept))
        assert 0 < sum(path.stat().st_size for path in kept) <= 4000
        assert main(["spool", "drop"]) == main(["spool", "drop", "0" * 8]) == 2
        assert main(["spool", "drop", kept[0].parent.name[:8]]) == 0
        assert console.send(counted()[:1]) == [0]


def test_only_listed_callers_and_wanted_images_get_in(node, console, spool):
    damaged = copy.deepcopy(counted()[0])
    damaged.PixelData = damaged.PixelData[:10]
    with node(quiet_s=NEVER_QUIET):
        assert console.associate(calling="MR2").is_rejected
        assert console.associate(called="OTHER").is_rejected
        association = console.associate()
        assert association.send_c_echo().Status == 0
        association.release()
        assert console.send([counted(SeriesDescription="t2_tse")[0], damaged]) == [0, 0xC000]
        with socket.create_connection((LOOPBACK, console.node_port), 60) as connection:
            connection.sendall(struct.pack(">BxI", 1, 2**31))
            assert connection.recv(1) == b""
        assert not spool.files("*/*")
    with node(addresses=["192.0.2.0/24"]):
        assert not console.associate().is_established


def test_an_exam_that_cannot_be_looked_at_holds_up_no_other(node, console, spool, monkeypatch):
    def is_proven(rules, series):
        return True if series[0].number == 7 else 1 / 0

    monkeypatch.setattr("scanside.jobs.t1rho.scans.T1rhoScans.is_proven", is_proven)
    console.listen()
    with node(retry_s=NEVER_QUIET):
        console.send([counted(series=8, PatientID=str(patient))[0] for patient in range(8)] + counted())
        until(lambda: len(spool.files("*/*.dcm")) == len(spool.files("*/note.json")) == 8, timeout_s=120)
    assert all("stuck" in note.read_text() for note in spool.files("*/note.json"))
    assert_stored(named(console.received, "t1rho_ms"), expected())


def test_a_spool_is_one_services_own_and_of_this_version(node, serving, spool, tmp_path):
    with node(), pytest.raises(SetupError, match="another service"), node():
        pass
    (spool.folder / "spool.json").write_text('{"version": 2}')
    with pytest.raises(SetupError, match="version 2"), node():
        pass
    with pytest.raises(SetupError, match="holds other files"), node(spool="."):
        pass


@pytest.mark.external
def test_tls_both_ways(serving, console, spool, tmp_path):
    pem, key = tmp_path / "node.pem", tmp_path / "node.key"
    request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=node -addext subjectAltName=IP:{LOOPBACK}"
    subprocess.run(
        ["openssl", *request.split(), "-out", pem, "-keyout", key], check=True, capture_output=True
    )
    client, anonymous = ssl.create_default_context(cafile=pem), ssl.create_default_context(cafile=pem)
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    for context in (client, server):
        context.load_cert_chain(pem, key)
    console.listen(tls=server)
    ports = console.node_port, console.port
    with serving(site_file(tmp_path, *ports, ca="node.pem"), tls_cert=pem, tls_key=key):
        assert not console.associate().is_established
        assert not console.associate(tls_args=(anonymous, LOOPBACK)).is_established
        console.send(counted(), tls_args=(client, LOOPBACK))
        until(lambda: any("certificate verify" in path.read_text() for path in spool.files("*/note.json")))
    with serving(site_file(tmp_path, *ports, send_to=', ca = "node.pem"')):
        spool.wait_until_empty()
    assert_stored(named(console.received, "t1rho_ms"), expected())
