"""What must work once `bent` is listed. `test_added_model.py` runs this in a process of its own."""

import csv
import io
import json
import zipfile
from typing import get_args

import httpx
import ismrmrd
import nibabel
import numpy as np
import pydicom
import pytest
import scipy.io
from fastapi.testclient import TestClient

import scanside
from scanside.api.app import create_app
from scanside.cli import main
from scanside.jobs.t1rho import T1RHO
from tests.formats import scans
from tests.gateways.conftest import console, node, serving, spool  # noqa: F401
from tests.gateways.mrd_client import exchange, images_of, map_named
from tests.gateways.peers import T1RHO_RULE, named
from tests.servers import free_port, until

INITIAL_MS = np.random.default_rng(0).uniform(49, 51, (12, 10, 3))
_ELAPSED = np.array(scans.TSL_MS) / INITIAL_MS[..., None]
IMAGES = np.rint(4000 * np.exp(-_ELAPSED - 0.4 * _ELAPSED**2)).astype(np.uint16)
SERIES = scans.one_series(IMAGES, scans.affine_of(), ImagesInAcquisition=12)
SUFFIXES = {"nifti": "zip", "dicom": "zip"}
FORMATS = get_args(T1RHO.options.model_fields["format"].annotation)
COMMON = {"noise_sigma": "1", "uncertainty": "true", "valid_ms": "0:100", "motion": "none"}
each_model = pytest.mark.parametrize("model", ["bent", "auto"])


@pytest.fixture(scope="module")
def http():
    with TestClient(create_app(), base_url="http://localhost") as client:
        until(lambda: client.get("/health/ready").status_code == 200)
        yield client


def stored(datasets):
    return np.stack([each.pixel_array * float(each.RescaleSlope) for each in named(datasets, "initial_ms")]).T


def assert_holds_the_map(format, content):
    file = io.BytesIO(content)
    if format == "json":
        found = json.load(file)["regions"][0]["maps"]["initial_ms"]["median"]
    elif format == "csv":
        found = float(next(csv.DictReader(io.TextIOWrapper(file, "utf-8-sig")))["initial_ms_median"])
    elif format == "nifti":
        archive = zipfile.ZipFile(file)
        assert json.loads(archive.read("rate_per_s.json"))["Units"] == "/s"
        (name,) = (name for name in archive.namelist() if name.startswith("initial_ms.nii"))
        found = nibabel.Nifti1Image.from_stream(
            nibabel.openers.Opener(archive.extract(name)).fobj
        ).get_fdata()
    elif format == "dicom":
        archive = zipfile.ZipFile(file)
        found = stored([pydicom.dcmread(archive.open(n)) for n in archive.namelist() if n.endswith(".dcm")])
    elif format in ("npz", "mat"):
        found = (np.load if format == "npz" else scipy.io.loadmat)(file)["initial_ms"]
    else:
        assert b"Initial time (ms)" in content if format == "html" else content.startswith(b"\x89PNG")
        return
    np.testing.assert_allclose(found, INITIAL_MS if np.ndim(found) else np.median(INITIAL_MS), rtol=5e-3)


@each_model
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("door", ["python", "cli", "http"])
def test_every_format_through_the_doors_for_files(door, format, model, http, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, output = tmp_path / "scan.zip", tmp_path / f"out.{SUFFIXES.get(format, format)}"
    source.write_bytes(scans.zipped(scans.uploads(SERIES)).content)
    options = COMMON | {"model": model, "format": format}
    if door == "python":
        scanside.fit_t1rho(source, **options).save(output)
    elif door == "cli":
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        assert main(["t1rho", str(source), *flags, "-o", str(output)]) == 0
    else:
        output.write_bytes(
            http.post("/v1/t1rho", files={"images": source.read_bytes()}, data=options).content
        )
    assert_holds_the_map(format, output.read_bytes())


@each_model
def test_the_python_client(model, http, monkeypatch):
    monkeypatch.setattr(httpx, "Client", lambda **_: TestClient(http.app, base_url="http://localhost"))
    result = scanside.Client("http://localhost").fit_t1rho(IMAGES, scans.TSL_MS, model=model, **COMMON)
    np.testing.assert_allclose(result.initial_ms, INITIAL_MS, rtol=5e-3)


@each_model
def test_the_dicom_node(model, node, console, spool):  # noqa: F811
    console.listen()
    rule = f'{T1RHO_RULE}options = {{ model = "{model}", noise_sigma = 1, uncertainty = true }}\n'
    with node(rules=[rule]):
        console.send(SERIES)
        spool.wait_until_empty()
    np.testing.assert_allclose(stored(console.received), INITIAL_MS, rtol=5e-3)


@each_model
def test_the_mrd_server(model, serving, tmp_path):  # noqa: F811
    (tmp_path / "site.toml").write_text(f"[mrd]\nport = {(port := free_port())}")
    config = ismrmrd.ConfigText(json.dumps({"parameters": COMMON | {"tsl_ms": "1,10,30,60", "model": model}}))
    with serving(tmp_path / "site.toml"):
        images, _ = exchange(port, [config, *images_of(IMAGES)])
    np.testing.assert_allclose(map_named(images, "initial_ms"), INITIAL_MS, rtol=5e-3)


def test_auto_numbers_it_and_repeats_its_main_time():
    result = scanside.fit_t1rho(IMAGES, scans.TSL_MS, model="auto", **COMMON)
    assert (result.model_choice == 4).all()
    np.testing.assert_array_equal(result.t1rho_ms, result.initial_ms)
    np.testing.assert_allclose(result.rate_per_s, 1000 / result.initial_ms, rtol=1e-5)
    np.testing.assert_allclose(
        result.rate_per_s_se / result.rate_per_s, result.initial_ms_se / result.initial_ms, rtol=1e-3
    )


def test_the_page_gets_its_titles_and_curve(http):
    style = http.get("/console/style.json").json()
    assert (style["titles"]["bend"], style["choices"][3]) == ("Bend", "bent")
    elapsed = ["/", "tsl_ms", "initial_ms"]
    assert style["decays"]["bent"] == ["exp", ["-", ["neg", elapsed], ["*", ["*", "bend", elapsed], elapsed]]]
