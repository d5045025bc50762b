"""Real scanners' files."""

import nibabel
import numpy as np
import pytest

import scanside
from tests.formats.reading import b1_input, t1rho_input
from tests.measured import b1_set, knee


def assert_same_field(found, reference, clipped):
    """The references keep voxels whose flip angle is clipped at 180°."""
    dropped = reference.any(axis=-1) & ~found.values.any(axis=-1)
    np.testing.assert_allclose(found.values[~dropped], reference[~dropped], atol=2e-5)
    np.testing.assert_allclose(np.abs(reference[dropped]).max(axis=-1), np.abs(reference).max(), rtol=1e-6)
    assert dropped.sum() == clipped
    assert f"{clipped} voxels were left out" in found.warnings[-1]


def test_the_head_from_dicom(measured):
    assert_same_field(
        b1_input(measured / "b1/head-7t/tfl_rfmap_dicom.zip"), b1_set("head-7t")[0], clipped=258
    )


@pytest.mark.parametrize(("orientation", "clipped"), [("axial", 16), ("sagittal", 24)])
def test_the_spine_from_dcm2niix(orientation, clipped, measured):
    found = b1_input(measured / f"b1/spine-coil/{orientation}_TB1TFL.nii.gz")
    reference = nibabel.load(measured / f"b1/spine-coil/{orientation}_uncombined.nii.gz")
    assert_same_field(found, np.asarray(reference.dataobj), clipped)
    np.testing.assert_allclose(found.affine, reference.affine, atol=1e-4)


def test_the_spine_with_its_mask_and_sar_file(measured, site):
    site(siemens_vops="stored")
    folder = measured / "b1/spine-coil"
    files = {"mask": folder / "axial_mask.nii.gz", "vops": folder / "SarDataUser.mat"}
    b1, mask, vops = b1_set("spine-coil")
    expected = scanside.design_shim(b1, mask, vops=vops).weights
    np.testing.assert_allclose(
        scanside.design_shim(folder / "axial_uncombined.nii.gz", **files).weights, expected, atol=1e-6
    )


def test_the_scanners_default_shim_applies_unconjugated(measured):
    result = scanside.design_shim(measured / "b1/siemens-adj-phantom")
    assert result.overall_baseline.cov == pytest.approx(0.32, abs=0.005)
    np.testing.assert_array_equal(result.mask[:, :, 0], b1_set("siemens-adj-phantom")[1])


@pytest.mark.parametrize(
    ("name", "b1", "mask", "vops"),
    [("cardiac", "b1_data.mat", "mask=M", "VOPs.mat"), ("head-9t4-16ch", "maps.npz", None, "vops.mat")],
)
def test_matlab_files_as_their_authors_saved_them(name, b1, mask, vops, measured):
    folder = measured / "b1" / name
    maps, region, matrices = b1_set(name)
    result = scanside.design_shim(folder / b1, vops=folder / vops, variables=mask)
    np.testing.assert_allclose(
        result.weights, scanside.design_shim(maps, region, vops=matrices).weights, atol=1e-6
    )


def test_the_knee_from_dicom(measured):
    folder = measured / "t1rho/knee"
    np.testing.assert_array_equal(t1rho_input(folder / "dicom.zip").values, knee()[0])
    ours, theirs = (scanside.fit_t1rho(folder / name) for name in ("dicom.zip", "stack.npz"))
    np.testing.assert_equal(ours.maps, theirs.maps)


@pytest.mark.parametrize("vendor", ["ge", "philips"])
def test_the_phantoms_from_dicom(vendor, measured):
    folder = measured / "t1rho/phantom-t2"
    spheres = folder / f"{vendor}_spheres.npz"
    result = scanside.fit_t1rho(folder / f"{vendor}_dicom.zip", labels=spheres, skip="first")
    published = np.load(spheres)["published_ms"]
    fitted = np.array([region.mean_signal_fit.t1rho_ms for region in result.regions])
    assert fitted == pytest.approx(published, rel=0.03)
    # The published values come from a Rician model whose noise is at most 20.
    options = {"skip": "first", "noise": "rician", "noise_sigma": 20}
    like_theirs = scanside.fit_t1rho(folder / f"{vendor}_dicom.zip", labels=spheres, **options)
    fitted = np.array([region.mean_signal_fit.t1rho_ms for region in like_theirs.regions])
    assert fitted[published <= 1000] == pytest.approx(published[published <= 1000], rel=0.028)
