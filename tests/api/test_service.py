"""`scanside serve` with the real jobs: what it reports, its limits, and damaged input."""

import gzip
import io
import random
import struct
import zipfile

import h5py
import numpy as np
import psutil
import pytest
import scipy.io

from scanside import samples
from scanside.cli import main
from scanside.runtime.cards import SHIPPED_MODELS
from tests.api.wire import detail, metric
from tests.formats import scans
from tests.servers import npy, running, until

IMAGES, T1RHO_MS = scans.decays((12, 10, 2))
TIMES = {"tsl_ms": "1,10,30,60"}
HEAD = samples.head((16, 16, 1))
DICOM = scans.uploads(scans.one_series(IMAGES, scans.affine_of()))
MUTATIONS = 25


def test_the_models_and_the_metrics_tell_what_ran(api):
    before = metric(api, "scanside_fit_status_total", status="converged")
    reply = api.post("/v1/t1rho", files=[("images", file.content) for file in DICOM], data=TIMES)
    maps = np.load(io.BytesIO(reply.content))
    np.testing.assert_allclose(maps["t1rho_ms"], T1RHO_MS, rtol=2e-3)
    assert reply.headers["content-disposition"].endswith('.npz"')

    until(lambda: metric(api, "scanside_fit_status_total", status="converged") == before + T1RHO_MS.size)
    assert metric(api, "scanside_stage_seconds_count", kind="t1rho", stage="fit") >= 1
    models = {model["name"]: model for model in api.get("/v1/models").json()["models"]}
    assert set(models) == {folder.name for folder in SHIPPED_MODELS.iterdir()}
    assert models["t1rho-mono"]["identity"] in str(maps["summary"])
    assert metric(api, "scanside_model_info", identity=models["t1rho-mono"]["identity"]) == 1


def test_inspect_recognises_a_series(api):
    reply = api.post("/v1/t1rho/inspect", files=[("images", file.content) for file in DICOM], data=TIMES)
    assert reply.json()["recognised"]["shape"] == [12, 10, 2, 4]


def claiming(shape, dtype="<f4"):
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    return scans.written(np.lib.format.write_array_header_1_0, header)


def archive_of_zeros(name, mib):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(name, claiming((mib, 256, 256, 4)) + bytes(mib * 2**20))
    return stream.getvalue()


def huge_nifti():
    content = bytearray(scans.nifti(IMAGES, scans.affine_of()).content)
    struct.pack_into("<3h", content, 42, 30_000, 30_000, 30_000)
    return gzip.compress(content)


PAST_A_LIMIT = {
    "npy header": lambda: ("t1rho", {"images": claiming((10**5, 10**5, 100, 4))}),
    "nifti header": lambda: ("t1rho", {"images": huge_nifti()}),
    "npz that expands": lambda: ("t1rho", {"images": archive_of_zeros("images.npy", 80)}),
    "files in a form": lambda: ("t1rho", [("images", DICOM[0].content)] * 101),
    "files in a zip": lambda: (
        "t1rho",
        {"images": scans.zipped(scans.uploads([scans.image(IMAGES[..., 0, 0], np.eye(4), 0)] * 101)).content},
    ),
    "vops": lambda: (
        "shim",
        {"b1": npy(HEAD.b1), "vops": npy(np.tile(np.eye(8, dtype=complex), (51, 1, 1)))},
    ),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_before_it_takes_memory(api, service, case):
    job, files = PAST_A_LIMIT[case]()
    process = psutil.Process(service.process.pid)
    before = process.memory_info().rss
    reply = api.post(f"/v1/{job}", files=files, data=TIMES if job == "t1rho" else {})
    assert "SCANSIDE_MAX_" in detail(reply, 413)
    assert process.memory_info().rss - before < 40 * 2**20


def matlab_hdf5():
    stream = io.BytesIO()
    with h5py.File(stream, "w", userblock_size=512) as file:
        file.create_dataset("images", data=IMAGES.T).attrs["MATLAB_class"] = np.bytes_("uint16")
    return b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + stream.getvalue()[128:]


VALID = {
    "npy": lambda: ("shim", [npy(HEAD.b1)]),
    "npz": lambda: ("shim", [scans.written(np.savez_compressed, b1=HEAD.b1, mask=HEAD.mask)]),
    "mat": lambda: ("shim", [scans.written(scipy.io.savemat, {"b1": HEAD.b1})]),
    "tfl_rfmap": lambda: ("shim", [file.content for file in scans.uploads(scans.field_map(np.eye(4), 2)[0])]),
    "mat 7.3": lambda: ("t1rho", [matlab_hdf5()]),
    "nii": lambda: ("t1rho", [scans.nifti(IMAGES, scans.affine_of()).content]),
    "nii.gz": lambda: ("t1rho", [gzip.compress(scans.nifti(IMAGES, scans.affine_of()).content, mtime=0)]),
    "dicom": lambda: ("t1rho", [file.content for file in DICOM]),
    "dicom zip": lambda: ("t1rho", [scans.zipped(DICOM).content]),
}


def mutated(content, rng):
    """Cut short, or with a few bytes changed, mostly in the headers at the front."""
    if rng.random() < 0.2:
        return content[: rng.randrange(len(content))]
    damaged = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        damaged[int(len(content) * rng.random() ** 3)] = rng.choice([0, 255, rng.randrange(256)])
    return bytes(damaged)


@pytest.mark.parametrize("kind", VALID)
def test_a_damaged_file_is_solved_or_refused_and_names_no_patient(api, service, kind):
    job, (first, *others) = VALID[kind]()

    def send(content):
        files = [("b1" if job == "shim" else "images", ("Zzyzx", file)) for file in (content, *others)]
        files += [("mask", npy(np.ones((12, 10, 2), bool)))] if kind == "tfl_rfmap" else []
        return api.post(f"/v1/{job}", files=files, data=TIMES if job == "t1rho" else {})

    assert send(first).status_code == 200
    rng = random.Random(kind)
    # Each MATLAB file is decoded in a process of its own.
    replies = [send(mutated(first, rng)) for _ in range(MUTATIONS // (5 if "mat" in kind else 1))]
    assert {reply.status_code for reply in replies} <= {200, 413, 422}
    assert not any("Zzyzx" in reply.text for reply in replies if reply.is_error)
    assert "Zzyzx" not in service.output()


def test_a_bad_site_model_stops_the_start_with_its_cause(tmp_path):
    (tmp_path / "t1rho-mono").mkdir()
    (tmp_path / "t1rho-mono" / "card.json").write_text('{"format_version": 99}')
    with running(wait=False, models=tmp_path) as server:
        assert server.process.wait(120) == 1
        assert "format_version" in server.output().splitlines()[-1]


@pytest.mark.parametrize("convention", [{}, {"conjugate_weights": "true", "channel_order": "3,1,4,2"}])
def test_the_doctor_passes_a_sound_installation(capsys, site, convention):
    site(**convention)
    assert main(["doctor"]) == 0
    assert capsys.readouterr().out.count("finds the known") == 3


def test_the_doctor_reads_the_site_file(capsys, site, tmp_path):
    (tmp_path / "site.toml").write_text("[mrd]\nprot = 9002")
    site(site=tmp_path / "site.toml")
    assert main(["doctor"]) == 1
    assert "FAILED  site" in capsys.readouterr().out


def test_the_doctor_fails_an_installation_that_is_slightly_wrong(capsys, monkeypatch):
    knee = samples.knee((48, 48, 2), noise=0)
    off = samples.KneeSample(knee.images, knee.tsl_ms, knee.labels, 1.01 * knee.t1rho_ms)
    monkeypatch.setattr(samples, "knee", lambda *_, **__: off)
    assert main(["doctor"]) == 1
    assert "FAILED  t1rho    misses the known T1rho by 0.99%" in capsys.readouterr().out
