"""Derived DICOM as viewers show it, and maps under BIDS names."""

import io
import json
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread
from pydicom.pixels import apply_modality_lut, apply_windowing

from scanside.formats.t1rho.quantise import scale_of, stored
from tests.formats import scans
from tests.formats.reading import fit

TSL_MS = (1, 4, 8, 15, 25, 40, 60, 80)
TISSUE = np.zeros((48, 48), bool)
TISSUE[12:36, 12:36] = True


@pytest.fixture(scope="module", params=["mono", "stretched", "biexp", "auto"])
def result(request):
    """Tissue in a quarter of the image, and noise in the rest."""
    rng, times = np.random.default_rng(0), np.array(TSL_MS)
    long_ms, share = (
        rng.uniform(35, 70, (48, 48, 1, 1)),
        np.linspace(-0.3, 0.7, 48).clip(0)[:, None, None, None],
    )
    signal = rng.uniform(1500, 3000, share.shape) * (
        (1 - share) * np.exp(-times / long_ms) + share * np.exp(-times / 3)
    )
    noisy = np.abs(signal * TISSUE[..., None, None] + rng.normal(0, 15, (*signal.shape, 2)) @ [1, 1j])
    files = scans.uploads(scans.one_series(noisy.astype(np.uint16), scans.affine_of(), TSL_MS))
    return fit(files, model=request.param, uncertainty=True)


def by_pydicom(content, folder):
    dataset = dcmread(io.BytesIO(content))
    shown = apply_windowing(apply_modality_lut(dataset.pixel_array, dataset), dataset)
    black, white = apply_windowing(np.array([-1e9, 1e9]), dataset)
    return np.rint(255 * (shown - black) / (white - black))


def by_dcmtk(content, folder):
    (folder / "in").write_bytes(content)
    subprocess.run(
        ["dcm2pnm", "+Wi", "1", folder / "in", folder / "out.pgm"], check=True, capture_output=True
    )
    return np.asarray(Image.open(folder / "out.pgm"))


@pytest.mark.parametrize("render", [by_pydicom, pytest.param(by_dcmtk, marks=pytest.mark.external)])
def test_every_derived_series_shows_its_tissue_in_many_greys(render, result, tmp_path):
    for file in result.files("dicom"):
        name = file.filename.partition("/")[0]
        values, greys = result.maps[name][..., 0], render(b"".join(file.chunks), tmp_path).T
        if values.dtype.kind != "f":
            assert len(np.unique(greys)) == len(np.unique(values)), name
            continue
        greys = greys[TISSUE & np.isfinite(values) & (result.status[..., 0] == 0)]
        assert len(np.unique(greys)) >= min(20, len(greys) // 3), name
        assert np.mean((greys == 0) | (greys == 255)) < 0.3, name


@pytest.mark.parametrize("most", [4095, 65535])
@pytest.mark.parametrize("name", ["offset", "offset_ratio", "dispersion_per_s"])
def test_a_signed_map_keeps_its_sign(name, most):
    values = np.float32([-3.2, -0.01, 0, 0.5, 3.27])
    step, offset = scale_of(name, values, most)
    assert step <= 0.01
    np.testing.assert_allclose(stored(values, step, offset, most) * step + offset, values, atol=step * 0.6)


def test_under_a_bids_name_every_time_is_in_seconds(result, tmp_path):
    folder = tmp_path / "sub-01/ses-2/anat"
    result.save(folder / "sub-01_ses-2_T1rho.nii")
    main = json.loads((folder / "sub-01_ses-2_T1rho.json").read_text())
    assert main["Summary"] == result.summary
    saved = {json.loads(path.read_text())["Description"]: path for path in folder.glob("*.json")}
    assert len(saved) == len(result.maps)
    for name, values in result.maps.items():
        path = saved[name.replace("_ms", "")]
        assert (json.loads(path.read_text())["Units"] == "s") == ("_ms" in name)
        expected = values / 1e3 if "_ms" in name else values
        np.testing.assert_allclose(nibabel.load(path.with_suffix(".nii")).dataobj, expected, rtol=1e-6)
    assert json.loads((tmp_path / "dataset_description.json").read_text())["DatasetType"] == "derivative"


def test_force_under_a_bids_name_replaces_its_own_maps_alone(result, tmp_path):
    plain = fit(scans.decays()[0], scans.TSL_MS)
    for folder in "used", "fresh":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "dataset_description.json").write_text("mine")
        plain.save(tmp_path / folder / "sub-1/anat/sub-1_desc-t1rho_T1rho.nii")
    result.save(tmp_path / "used/sub-1/anat/sub-1_T1rho.nii", force=True)
    for folder in "used", "fresh":
        plain.save(tmp_path / folder / "sub-1/anat/sub-1_T1rho.nii", force=True)
    used, fresh = ({path.name for path in (tmp_path / folder).rglob("*.*")} for folder in ("used", "fresh"))
    assert used == fresh
    assert (tmp_path / "used/dataset_description.json").read_text() == "mine"


@pytest.mark.external
def test_the_bids_validator_passes_a_derivative_data_set(result, tmp_path):
    for name in (
        "sub-01/anat/sub-01_T1rho",
        "sub-02/anat/sub-02_acq-a_desc-b_T1rho",
        "sub-03/anat/sub-03_T2map",
    ):
        result.save(tmp_path / f"{name}.nii.gz")
    validator = Path(sys.executable).with_name("bids-validator-deno")
    done = subprocess.run([validator, "--json", tmp_path], capture_output=True, text=True)
    report = json.loads(done.stdout)
    assert [issue for issue in report["issues"]["issues"] if issue["severity"] == "error"] == []
    assert report["summary"]["totalFiles"] == 6 * len(result.maps) + 1
