"""Series that would fit to plausible wrong maps, and sound ones that look like them."""

import numpy as np
import pytest
from scipy import ndimage

from scanside import fit_t1rho, samples
from tests.formats.reading import fit, refused

TSL_MS = np.array([0.0, 10, 30, 60])
X, Y, Z = np.mgrid[:40, :40, :3]
TRUTH = 30.0 + X
AMPLITUDE = 800.0 + 10 * Y + Z
IMAGES = AMPLITUDE[..., None] * np.exp(-TSL_MS / TRUTH[..., None])


def noise(sigma, seed=0):
    return np.random.default_rng(seed).normal(0, sigma, (*IMAGES.shape, 2)).view(complex)[..., 0]


def assert_right_where_fitted(result, fitted):
    assert np.array_equal(np.isfinite(result.t1rho_ms), fitted)
    np.testing.assert_allclose(result.t1rho_ms[fitted], TRUTH[fitted], rtol=2e-3)


@pytest.mark.parametrize(
    "turns_rad",
    [0.15 * np.arange(4), np.pi * np.arange(4), (X[..., None] - 20) * TSL_MS / 1000],
    ids=["drift", "cycled", "off resonance"],
)
def test_a_phase_that_changes_between_images_is_not_taken_for_decay(turns_rad):
    result = fit(IMAGES * np.exp(1j * (Y[..., None] / 9 + turns_rad)) + noise(10), TSL_MS)
    assert np.mean(result.t1rho_ms / TRUTH) == pytest.approx(1, abs=0.003)
    assert "magnitudes were fitted" in result.warnings[0]


@pytest.mark.parametrize("sigma", [0, 20, 150, 600])
@pytest.mark.parametrize("blur", [0, 0.8])
def test_a_steady_phase_is_fitted_as_complex_in_any_noise(sigma, blur):
    grain = ndimage.gaussian_filter(noise(sigma), blur, axes=(0, 1))
    assert "phase_deg" in fit(IMAGES * np.exp(1j * Y[..., None] / 9) + grain, TSL_MS).maps


@pytest.mark.parametrize("image", range(4))
@pytest.mark.parametrize("place", [np.s_[:, :, 1], np.s_[-2:, :, :]], ids=["slice", "padding"])
def test_zeros_in_one_image_are_not_fitted_as_signal(place, image):
    images = IMAGES.copy()
    images[(*place, image)] = 0
    result = fit(images, TSL_MS)
    assert_right_where_fitted(result, images.all(axis=-1))
    assert f"in the image at {TSL_MS[image]:g} ms they are 0" in result.warnings[0]
    assert_right_where_fitted(fit(images, TSL_MS, mask=Y > 5), images.all(axis=-1) & (Y > 5))
    assert_right_where_fitted(fit(images, TSL_MS, skip=TSL_MS[image]), X >= 0)


def test_a_threshold_or_a_masked_array_leaves_out_the_voxels_that_it_cuts():
    whole = IMAGES.min(axis=-1) > 400
    assert_right_where_fitted(fit(np.where(IMAGES > 400, IMAGES, 0), TSL_MS), whole)
    assert_right_where_fitted(fit(np.ma.masked_less_equal(IMAGES, 400), TSL_MS), whole)


def test_a_series_with_no_finite_signal_is_fitted_as_such():
    images = np.zeros(IMAGES.shape)
    images[:20, ..., 0] = np.inf
    assert fit(images, TSL_MS).status_counts.failed == X.size // 2


def test_clipped_voxels_are_not_fitted():
    images = np.minimum(np.rint(4 * IMAGES), 4095).astype(np.uint16)
    assert_right_where_fitted(fit(images, TSL_MS), images[..., 0] < 4095)


@pytest.mark.parametrize("sigma", [0, 20, 50, 100])
def test_signal_that_has_decayed_to_zero_is_fitted(sigma):
    images = AMPLITUDE[..., None] * np.exp(-TSL_MS / (2 + X[..., None])) + noise(sigma).real
    result = fit(np.maximum(images, 0).astype(np.uint16), TSL_MS)
    assert result.status_counts.not_fitted == 0


def test_a_blank_or_duplicated_image_is_named():
    refused("at 60 ms are 0", fit, IMAGES * [1, 1, 1, 0], TSL_MS)
    refused("at 10, 30 ms are the same image", fit, IMAGES[..., [0, 1, 1, 3]], TSL_MS)
    assert_right_where_fitted(fit(IMAGES[..., [0, 1, 1, 3]], TSL_MS[[0, 1, 1, 3]]), X >= 0)


@pytest.mark.parametrize(
    "saved",
    [
        lambda mask: np.where(mask, 1, np.nan),
        lambda mask: np.where(mask, 0.97, 0.02),
        lambda mask: ndimage.shift(1.0 * mask, (0.3, 0.2, 0)),
        lambda mask: 255.0 * mask + 1e-6,
        lambda mask: 0.3 * mask,
        lambda mask: mask * AMPLITUDE / 7,
    ],
    ids=["NaN", "probability", "spline", "rescaled", "constant", "masked image"],
)
def test_a_mask_of_floats_marks_the_same_voxels(saved):
    mask = (abs(X - 20) < 8) & (abs(Y - 20) < 8)
    result = fit(IMAGES, TSL_MS, mask=saved(mask), format="csv")
    assert_right_where_fitted(result, mask)
    assert result.regions[0].voxels == mask.sum()


def test_labels_survive_a_rescale():
    result = fit(IMAGES, TSL_MS, labels=(Z + 1) * 0.99998)
    assert [(region.label, region.voxels) for region in result.regions] == [(1, 1600), (2, 1600), (3, 1600)]


@pytest.mark.parametrize("lost", [np.s_[36:60, :], np.s_[:, 40:56], np.s_[60:, :], np.s_[70:, :]])
def test_false_zeros_are_left_out_where_motion_correction_moves_them(lost):
    knee = samples.knee((96, 96, 1), (0, 10, 30, 60), noise=0.002)
    images = knee.images.copy()
    images[..., 2] = np.roll(images[..., 2], 4, axis=0)
    sound = fit_t1rho(images, knee.tsl_ms)
    images[(*lost, 0, 2)] = 0
    result = fit_t1rho(images, knee.tsl_ms)
    fitted = (knee.labels > 0) & np.isfinite(result.t1rho_ms)
    assert result.motion.corrected == [2] and fitted.sum() > 2000
    assert np.mean(np.abs(result.t1rho_ms[fitted] / sound.t1rho_ms[fitted] - 1) > 0.1) < 0.005


@pytest.mark.parametrize(
    ("tsl_ms", "te_ms", "t2_share"), [([0, 20, 60], [30], 0.7), ([0, 10, 40, 80], [13, 26, 52], 0.88)]
)
def test_a_second_run_of_times_must_lie_on_the_firsts_curve(tsl_ms, te_ms, t2_share):
    times = np.array(tsl_ms + te_ms)
    is_t2 = np.arange(len(times)) >= len(tsl_ms)
    mixed, plain = (
        AMPLITUDE[..., None] * np.exp(-times / TRUTH[..., None] / np.where(is_t2, share, 1))
        for share in (t2_share, 1)
    )
    refused("not one decay.*t2_prep_ms", fit, mixed, times)
    assert_right_where_fitted(fit(plain, times), TRUTH > 0)
    assert_right_where_fitted(fit(mixed, times * ~is_t2, t2_prep_ms=times * is_t2), TRUTH > 0)


def test_a_repeat_of_the_times_may_have_its_own_gain():
    result = fit(np.concatenate([IMAGES, 0.95 * IMAGES], axis=-1), np.tile(TSL_MS, 2))
    assert_right_where_fitted(result, TRUTH > 0)
