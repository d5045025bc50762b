"""Every voxel keeps its place in the patient, through each reader and writer."""

import subprocess

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import loadmat
from scipy.ndimage import affine_transform
from scipy.spatial.transform import Rotation

import scanside
from scanside.volume import resample
from tests.formats import scans
from tests.formats.reading import b1_input, fit, positions, refused, t1rho_input
from tests.formats.scans import AXES, TSL_MS, affine_of, enhanced, field_map, nifti, one_series, uploads

every_stack = pytest.mark.parametrize(
    "affine",
    [affine_of(name, reverse) for name in AXES for reverse in (False, True)],
    ids=[f"{name}{way}" for name in AXES for way in ("", ", reversed")],
)
# Each voxel's amplitude is its own number, so every voxel is a marker.
MARKERS = 1000 + 50 * np.random.default_rng(0).permutation(600).reshape(12, 10, 5)
MARKED = np.rint(MARKERS[..., None] * np.exp(-(np.array(TSL_MS) - 1) / 50)).astype(np.uint16)


def assert_in_place(values, affine, true_affine, truth=MARKERS):
    np.testing.assert_allclose(positions(values, affine), positions(truth, true_affine), atol=2e-3)


def assert_nifti_in_place(path, true_affine):
    image = nibabel.load(path)
    assert_in_place(image.get_fdata(), image.get_sform(), true_affine)
    assert_in_place(image.get_fdata(), image.get_qform(), true_affine)


@every_stack
def test_markers_keep_their_place(affine, tmp_path):
    series = one_series(MARKED, affine)
    sources = [nifti(MARKED, affine), scans.mat(images=MARKED, affine=affine), uploads([enhanced(series)])]
    for source in (*sources, uploads(series)):
        result = fit(source, TSL_MS)
        for name in ("maps.nii.gz", "maps.npz", "maps.mat"):
            result.save(tmp_path / name, force=True)
        assert_nifti_in_place(tmp_path / "maps_amplitude.nii.gz", affine)
        for saved in (np.load(tmp_path / "maps.npz"), loadmat(tmp_path / "maps.mat")):
            assert_in_place(saved["amplitude"], saved["affine"], affine)
    result.save(tmp_path / "derived", format="dicom")
    as_mask = t1rho_input(sources[0], tsl_ms=TSL_MS, mask=tmp_path / "derived" / "amplitude").mask
    np.testing.assert_allclose(as_mask, MARKERS * np.exp(1 / 50), atol=3)


@every_stack
def test_the_predicted_field_keeps_its_place(affine, tmp_path):
    b1 = MARKERS[..., None] * np.array([1, 1j], np.complex64)
    scanside.design_shim(nifti(b1, affine), np.ones(MARKERS.shape), weights=[1, 1]).save(
        tmp_path / "field.nii"
    )
    assert_nifti_in_place(tmp_path / "field.nii", affine)


def dcm2niix(folder):
    subprocess.run(["dcm2niix", "-f", "out_%e", "-o", folder, folder], check=True, capture_output=True)
    return sorted(folder.glob("out*.nii"))


@pytest.mark.external
@every_stack
def test_dcm2niix_agrees_on_our_reading_and_our_writing(affine, tmp_path):
    files = uploads(one_series(MARKED, affine))
    converted = dcm2niix(scans.folder_of(files, tmp_path / "source"))
    judge = nibabel.load(converted[0])
    for ours in (t1rho_input(files), t1rho_input(converted)):
        assert_in_place(ours.values[..., 0], ours.affine, judge.affine, judge.get_fdata())
        assert ours.tsl_ms == TSL_MS
    fit(files).save(tmp_path / "derived", format="dicom")
    assert_nifti_in_place(dcm2niix(tmp_path / "derived" / "amplitude")[0], affine)
    times = nibabel.load(dcm2niix(tmp_path / "derived" / "t1rho_ms")[0]).get_fdata()
    np.testing.assert_allclose(times, 50, atol=0.15)


@pytest.mark.external
@pytest.mark.parametrize("slices", [1, 3, 4, 6])
@pytest.mark.parametrize("orientation", AXES)
@pytest.mark.parametrize("numbering", [None, "reversed"])
def test_a_field_map_through_dcm2niix(numbering, orientation, slices, tmp_path):
    # By default Siemens counts towards the left.
    affine = affine_of(orientation, reverse=(orientation == "sagittal") != bool(numbering))
    datasets, field = field_map(affine, slices)
    converted = dcm2niix(scans.folder_of(uploads(datasets), tmp_path))
    found = b1_input(converted, slice_numbering=numbering)
    np.testing.assert_allclose(found.values[:, ::-1], field, atol=1e-4)
    flipped = affine @ [[1, 0, 0, 0], [0, -1, 0, 9], [0, 0, 1, 0], [0, 0, 0, 1]]
    np.testing.assert_allclose(found.affine[:, [0, 1, 3]], flipped[:, [0, 1, 3]], atol=1e-3)
    assert slices == 1 or np.allclose(found.affine, flipped, atol=1e-3)
    if numbering and slices > 1:
        refused("^slice_numbering", scanside.design_shim, converted, nifti(np.ones(field.shape[:3]), affine))


@every_stack
def test_a_field_map_keeps_the_scanners_order_of_slices(affine):
    datasets, field = field_map(affine)
    found = b1_input(uploads(datasets))
    np.testing.assert_allclose(found.values, field, atol=1e-4)
    np.testing.assert_allclose(found.affine, affine, atol=1e-3)


@pytest.mark.external
@pytest.mark.parametrize("layout", [list, lambda series: [enhanced(series)]], ids=["classic", "enhanced"])
def test_dciodvfy_finds_no_error(layout, images, affine, tmp_path):
    files = uploads(layout(one_series(images, affine, SeriesDescription="T2")))
    fit(files, model="auto", uncertainty=True, spin_lock_hz=500).save(tmp_path, format="dicom")
    written = list(tmp_path.glob("*/0001.dcm"))
    assert len(written) > 10
    for path in written:
        report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, check=True).stderr
        assert "MRImage" in report
        assert "Error" not in report


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.booleans())
def test_resampling_agrees_with_scipy(seed, parallel):
    rng = np.random.default_rng(seed)
    turn = np.eye(3)[rng.permutation(3)] if parallel else Rotation.random(random_state=rng).as_matrix()
    step = np.eye(4)
    step[:3, :3] = turn * rng.uniform(0.4, 2, 3) * rng.choice([-1, 1], 3)
    step[:3, 3] = [6, 5, 2] - step[:3, :3] @ [3, 4, 4] + rng.uniform(-1, 1, 3)
    source = affine_of("oblique")
    ours = resample(MARKERS, source, source @ step, (7, 8, 9))
    theirs = affine_transform(
        MARKERS,
        step + 1e-3 * np.outer([1, 1, 1, 0], [0, 0, 0, 1]),
        0,
        (7, 8, 9),
        order=0,
        mode="grid-constant",
    )
    assert ours.any()
    np.testing.assert_array_equal(ours, theirs)


def test_a_mask_on_another_grid_is_placed(images, affine):
    labels = (MARKERS % 7).astype(np.uint8)
    stack = nifti(images, affine)
    turned = nibabel.Nifti1Image(labels, affine).as_reoriented([[2, -1], [0, 1], [1, -1]])
    mirrored = nibabel.Nifti1Image(labels, affine).slicer[::-1]
    finer = affine @ [[1 / 3, 0, 0, -1 / 3], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    for mask in (turned, mirrored, nifti(labels.repeat(3, axis=0), finer)):
        found = t1rho_input(stack, tsl_ms=TSL_MS, mask=mask)
        np.testing.assert_array_equal(found.mask, labels)
        assert found.warnings == []


def test_a_mask_that_cannot_be_placed_is_refused(images, affine):
    def read(mask):
        return t1rho_input(nifti(images, affine), tsl_ms=TSL_MS, mask=mask)

    mask = np.ones(images.shape[:3], np.uint8)
    refused("outside the images", read, nifti(mask, affine + 500 * np.eye(4, k=3)))
    refused("no position", read, nifti(mask, None))
    refused("identity", read, nifti(mask, np.eye(4)))
    refused("order of its axes", read, nifti(mask.T, affine))
    refused(r"mask: has shape \(11, 10, 5\)", read, mask[1:])
    half_off = affine @ (np.eye(4) + 6 * np.eye(4, k=3))
    assert "only 50% of mask" in read(nifti(mask, half_off)).warnings[0]


def test_a_degenerate_affine_gives_no_position(images, affine, tmp_path):
    content = bytearray(nifti(images, affine).content)
    np.frombuffer(content, np.float32, 12, 280)[2::4] = 0
    result = fit(bytes(content), TSL_MS)
    assert result.affine is None
    result.save(tmp_path / "map.nii")
    header = nibabel.load(tmp_path / "map.nii").header
    assert (header["sform_code"], header["qform_code"], header.get_zooms()) == (0, 0, (1.5, 2, 4))
