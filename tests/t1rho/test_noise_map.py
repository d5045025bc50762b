import numpy as np
import pytest

from scanside.t1rho.noise.correlation import REACH, variance_inflation
from tests.t1rho import noise_studies as studies
from tests.t1rho.noise_studies import SHAPE
from tests.t1rho.noisy import TSL_MS, decays, disc, scanned, threefold, unit_noise
from tests.t1rho.studies import fitted

TISSUE = disc(SHAPE)


@pytest.mark.parametrize(
    ("kind", "zero_fill", "coils"),
    [("bump", 1, 0), ("bump", 2, 0), ("step", 1, 0), ("slices", 2, 0), ("ramp", 2, 4)],
)
def test_intervals_cover_the_truth_in_each_part_of_uneven_noise(kind, zero_fill, coils):
    voxels, *means = studies.coverage(kind, zero_fill, coils)
    assert 0.92 <= voxels.min() <= voxels.max() <= 0.98
    # One image has too few regions to judge each part by.
    assert np.mean(means, axis=1) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize("zero_fill", [1, 2])
def test_uneven_noise_does_not_sway_the_choice_of_model(zero_fill):
    assert min(studies.called_mono(zero_fill)) > 0.96


@pytest.mark.parametrize("zero_fill", [1, 1.5, 2, 3])
def test_even_noise_gets_one_sigma_and_its_correlation(zero_fill):
    summary = fitted(scanned(decays(50.0 * TISSUE, 40), 1, 0, zero_fill), TSL_MS).summary
    assert summary["noise"]["sigma_range"] == [summary["noise_sigma"]] * 2
    assert summary["noise_sigma"] == pytest.approx(1, rel=0.04)
    assert summary["noise"]["correlation"] == pytest.approx([np.sinc(1 / zero_fill)] * 2 + [0], abs=0.05)


def test_correlation_between_few_slices_is_found():
    noise = unit_noise(np.random.default_rng(0), (64, 64, 18, 4), 2, axes=(2,))[:, :, :4]
    summary = fitted(decays(50, 40) + noise, TSL_MS).summary
    assert summary["noise"]["correlation"] == pytest.approx([0, 0, 2 / np.pi], abs=0.05)


def test_misfit_does_not_count_as_noise():
    """Tissue of two pools at a high SNR, with residuals many times the noise, and a thin, dim layer."""
    clean = (decays(500.0 * TISSUE, 60) + decays(60.0 * TISSUE, 6)) * np.linspace(0.7, 1.3, 96)[:, None, None]
    layer = np.zeros(SHAPE, bool)
    layer[30:60, 40:43] = True
    clean[layer] = decays(15, 25)
    result = fitted(scanned(clean), TSL_MS)
    assert result.summary["noise_sigma"] == pytest.approx(1, rel=0.1)
    assert result.summary["noise"]["correlation"] == [0, 0, 0]
    assert np.mean(result.maps["status"][layer] == 0) > 0.97


@pytest.mark.parametrize("masked", [False, True])
def test_the_noise_map_does_not_depend_on_the_memory_order(masked):
    images = scanned(decays(40.0 * TISSUE, 40), threefold(SHAPE, "ramp"), 2, zero_fill=2)
    images[20:50, 20:50, :, 1] /= 2
    options = {"mask": TISSUE if masked else None, "labels": TISSUE, "uncertainty": True}
    first, second = (fitted(each, TSL_MS, **options) for each in (images, np.asfortranarray(images)))
    assert first.summary["noise"]["sigma_range"][1] > 1.4 * first.summary["noise"]["sigma_range"][0]
    for name, values in first.maps.items():
        np.testing.assert_array_equal(second.maps[name], values)
    fits = [each.summary["regions"][0]["mean_signal_fit"] for each in (first, second)]
    assert fits[0] == pytest.approx(fits[1], rel=1e-5)


def test_a_means_variance_is_the_double_sum_over_its_voxels():
    index = np.nonzero(np.random.default_rng(0).random((9, 12, 3)) < 0.6)
    correlation = np.sinc(np.arange(REACH + 1) / np.array([[2], [3], [1.5]]))
    gaps = [np.abs(np.subtract.outer(axis, axis)) for axis in index]
    pairs = np.prod([np.pad(rho, (0, 9))[gap] for rho, gap in zip(correlation, gaps, strict=True)], axis=0)
    assert variance_inflation(index, correlation) == pytest.approx(pairs.sum() / len(pairs), rel=0.02)
