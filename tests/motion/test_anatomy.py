"""A mask and labels follow the scan on which they were drawn."""

import nibabel
import numpy as np
import pytest

from scanside import InputError, fit_t1rho
from tests.motion.subjects import KNEE_3D, SimulatedKnee, other_contrast

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

KNEE = SimulatedKnee((160, 160, 24), [0, 15, 50])
OTHER = SimulatedKnee((176, 176, 40))
MOVE = np.array([3, -3, 2.5, 3, -2, 3.0])


def saved(path, values, affine):
    nibabel.save(nibabel.Nifti1Image(values, affine), path)
    return path


def drawn_on(folder, points, subject=OTHER, affine=None):
    """`anatomy` and `labels` as files, with the tissue from `points`."""
    scan = subject.paint(points, other_contrast)
    scan += np.random.default_rng(1).normal(0, 0.02, scan.shape).astype(np.float32)
    parts = {"anatomy": scan, "labels": subject.layers(points)}
    affine = subject.affine if affine is None else affine
    return {name: saved(folder / f"{name}.nii", values, affine) for name, values in parts.items()}


def medians_ms(result):
    return [region["maps"]["t1rho_ms"]["median"] for region in result.summary["regions"]]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("knee") / "images.nii", np.abs(KNEE.series()), KNEE.affine)


def fitted(images, **parts):
    return fit_t1rho(images, KNEE.tsl_ms, motion="none", **parts)


def test_labels_and_mask_follow_a_scan_of_another_contrast_grid_and_place(images, tmp_path):
    parts = drawn_on(tmp_path, OTHER.before(MOVE))
    true, by_header = (fitted(images, labels=labels) for labels in (KNEE.layers(), parts["labels"]))
    result = fitted(images, mask=parts["labels"], **parts)
    assert medians_ms(result) == pytest.approx(medians_ms(true), rel=0.03)
    assert medians_ms(by_header) != pytest.approx(medians_ms(true), rel=0.1)
    assert np.mean(result.status[KNEE.layers() > 0] != 1) > 0.8
    found = result.summary["motion"]["anatomy"]
    assert found["shift"] + found["rotation_deg"] == pytest.approx(MOVE, abs=0.2)
    assert result.summary["input"]["parts"] == ["mask", "labels", "anatomy"]
    assert not any("anatomy" in warning for warning in result.warnings + true.warnings)
    assert any("send that scan as anatomy" in warning for warning in by_header.warnings)


def test_labels_follow_each_bone_of_another_visit(tmp_path):
    knee = SimulatedKnee((256, 256, 1), KNEE.tsl_ms)
    images = saved(tmp_path / "images.nii", np.abs(knee.series()), knee.affine)
    elsewhere = knee.affine + np.outer([45, -60, 0, 0], [0, 0, 0, 1])
    parts = drawn_on(tmp_path, knee.bent(np.zeros(6), np.array([3, 1.5, 0, 0, 0, 3.0])), knee, elsewhere)
    result = fitted(images, **parts)
    assert result.summary["motion"]["anatomy"]["kind"] == "bones"
    assert medians_ms(result) == pytest.approx(medians_ms(fitted(images, labels=knee.layers())), rel=0.04)


@pytest.mark.parametrize(
    "spoil", [np.flipud, np.zeros_like, lambda scan: np.random.default_rng(0).random(scan.shape)]
)
def test_a_scan_that_does_not_match_is_refused(spoil):
    knee = SimulatedKnee((128, 128, 1), KNEE.tsl_ms)
    scan = spoil(knee.paint(knee.points_mm, other_contrast).swapaxes(0, 1))
    with pytest.raises(InputError, match="anatomy: no position of it clearly matches"):
        fitted(np.abs(knee.series()), anatomy=scan, labels=knee.layers())


def test_plain_arrays_follow_a_plain_scan_of_their_shape():
    knee = SimulatedKnee((128, 128, 1), KNEE.tsl_ms)
    series, scan = np.abs(knee.series()), np.roll(knee.paint(knee.points_mm, other_contrast), 4, 0)
    result = fitted(series, anatomy=scan, mask=np.roll(knee.cartilage(), 4, 0))
    assert np.array_equal(result.status != 1, knee.cartilage())
    with pytest.raises(InputError, match="anatomy: has shape"):
        fitted(series, anatomy=scan[:100], mask=knee.cartilage()[:100])


def test_labels_drawn_on_the_maps_stay_there(images, tmp_path):
    anatomy = drawn_on(tmp_path, OTHER.before(MOVE))["anatomy"]
    result = fitted(images, anatomy=anatomy, labels=KNEE.layers())
    assert medians_ms(result) == medians_ms(fitted(images, labels=KNEE.layers()))
    assert any("did not follow anatomy" in warning for warning in result.warnings)


@pytest.mark.external
def test_the_measured_knees_labels_follow_its_dess_scan(knee_3d):
    parts = {"anatomy": KNEE_3D / "dess.nii.gz", "labels": KNEE_3D / "labels_on_dess.nii.gz"}
    result = fit_t1rho(KNEE_3D / "images.nii.gz", mask=parts["labels"], **parts)
    assert 1.2 < result.summary["motion"]["anatomy"]["displacement"] < 2
    placed, known = result.status != 1, knee_3d.labels > 0
    assert 2 * np.sum(placed & known) / (placed.sum() + known.sum()) > 0.9
