import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.special import gammaln, hyp1f1

from scanside.errors import InputError
from scanside.t1rho.kernels.floor import floor_table, mean_magnitude
from tests.t1rho import noise_studies as studies
from tests.t1rho.noise_studies import SHAPE
from tests.t1rho.noisy import TSL_MS, decays, disc, scanned, threefold
from tests.t1rho.studies import fitted

TISSUE = disc(SHAPE)
CLEAN = decays(30.0 * TISSUE, 40)


def chi_mean(signal, coils):
    return np.sqrt(2) * np.exp(gammaln(coils + 0.5) - gammaln(coils)) * hyp1f1(-0.5, coils, -(signal**2) / 2)


@pytest.mark.parametrize("coils", [1, 1.5, 4.2, 32])
def test_the_floors_curve_is_the_noncentral_chi_mean(coils):
    signal = np.linspace(0, 60, 6001)
    mean, slope = mean_magnitude(3 * signal, 9.0, floor_table(coils))
    np.testing.assert_allclose(mean / 3, chi_mean(signal, coils), atol=1e-4)
    np.testing.assert_allclose(slope[1:-1], np.gradient(chi_mean(signal, coils), signal)[1:-1], atol=1e-3)


def test_the_fit_above_a_floor_is_scipys():
    images = scanned(decays(np.full((1, 20), 30.0), np.linspace(20, 80, 20)), 1, 8)
    maps = fitted(images, TSL_MS, noise_coils=8, noise_sigma=1).maps
    for signal, found in zip(images[0], maps["t1rho_ms"][0], strict=True):
        best = least_squares(lambda x, y=signal: chi_mean(x[0] * np.exp(-TSL_MS / x[1]), 8) - y, (30, 40))
        assert found == pytest.approx(best.x[1], rel=2e-3)


@pytest.mark.parametrize("t1rho_ms", [20, 40, 80])
@pytest.mark.parametrize("coils", [1, 4, 15, 32])
def test_the_floor_is_measured_and_removed_by_default(coils, t1rho_ms):
    error, _, summary = studies.floor_errors(coils, t1rho_ms)
    assert abs(error) < 0.015
    assert summary["noise"]["floor"] == "measured"
    assert summary["noise"]["coils"] == pytest.approx(coils, rel=0.06)
    assert summary["noise"]["floor_level"] == pytest.approx(np.sqrt(2 * coils), rel=0.02)
    assert summary["status_counts"]["converged"] == pytest.approx(TISSUE.sum(), rel=0.003)
    assert summary["warnings"] == []


@pytest.mark.parametrize("options", [{}, {"noise_coils": 32}], ids=["measured", "given"])
def test_a_high_floor_does_not_pass_for_noise_where_neighbours_differ(options):
    truth = np.random.default_rng(0).uniform(20, 80, SHAPE)
    result = fitted(scanned(decays(30.0 * TISSUE, truth), 1, 32), TSL_MS, **options)
    assert result.summary["noise_sigma"] == pytest.approx(1, rel=0.04)
    assert np.median((result.maps["t1rho_ms"] / truth)[TISSUE]) == pytest.approx(1, rel=0.02)


def test_faint_tissue_is_not_taken_for_air():
    times = fitted(scanned(CLEAN / 3, 1, 8), TSL_MS).maps["t1rho_ms"]
    assert np.median(times[TISSUE]) == pytest.approx(40, rel=0.02)


def test_the_floor_follows_noise_that_varies_and_is_zero_filled():
    sigma = threefold(SHAPE, "bump") / 3
    times = fitted(scanned(CLEAN, sigma, 8, zero_fill=2), TSL_MS).maps["t1rho_ms"]
    for part in (sigma < 0.5, sigma > 0.8):
        assert np.median(times[TISSUE & part]) == pytest.approx(40, rel=0.02)


def test_air_outside_the_mask_counts():
    result = fitted(scanned(CLEAN, 1, 8), TSL_MS, mask=disc(SHAPE, 0.3), labels=disc(SHAPE, 0.3))
    assert np.nanmedian(result.maps["t1rho_ms"]) == pytest.approx(40, rel=0.015)
    (region,) = result.summary["regions"]
    assert region["mean_signal_fit"]["t1rho_ms"] == pytest.approx(40, rel=0.015)
    assert region["fitted_signal"] == pytest.approx(region["mean_signal"], abs=0.1)


@pytest.mark.parametrize(
    ("images", "finding"),
    [
        (scanned(CLEAN, 1, 8) * TISSUE[..., None], "no_air"),
        (np.where(TISSUE[..., None], scanned(CLEAN, 1, 8), np.nan), "no_air"),
        (scanned(CLEAN, 1, 8)[25:70, 25:70], "no_air"),
        (scanned(np.where(TISSUE[..., None], CLEAN, decays(8, 150)), 1, 1), "no_air"),
        (scanned(np.where(TISSUE[..., None], CLEAN, 10.0), 1, 1), "implausible"),
        (scanned(CLEAN), "not_magnitude"),
        (scanned(CLEAN) + 1j * scanned(0 * CLEAN, seed=1), "not_magnitude"),
    ],
    ids=["masked", "masked with NaN", "cropped", "in dim marrow", "in dim fluid", "signed", "complex"],
)
def test_without_a_floor_in_sight_the_maps_are_gaussians(images, finding):
    auto, plain = fitted(images, TSL_MS), fitted(images, TSL_MS, noise="gaussian")
    assert (auto.summary["noise"]["floor"], auto.summary["noise"]["coils"]) == (finding, None)
    assert plain.summary["noise"]["floor"] == "ignored"
    for name, values in plain.maps.items():
        np.testing.assert_array_equal(auto.maps[name], values)


@pytest.mark.parametrize("coils", [1, 8])
@pytest.mark.parametrize("kind", [kind for kind in studies.SPOILT if kind != "smoothed"])
def test_spoilt_air_is_never_worse_than_no_correction(kind, coils):
    for strength in studies.SPOILT[kind]:
        auto, plain, _ = studies.spoilt_air(kind, strength, coils)
        assert abs(auto) <= abs(plain), strength


def test_noise_coils_serves_images_without_air():
    result = fitted(scanned(CLEAN, 1, 8)[25:70, 25:70], TSL_MS, noise_coils=8)
    assert np.median(result.maps["t1rho_ms"]) == pytest.approx(40, rel=0.015)
    assert (result.summary["noise"]["floor"], result.summary["noise"]["coils"]) == ("given", 8)


def test_two_images_need_noise_sigma_and_the_network_cannot_remove_a_floor():
    images = scanned(CLEAN, 1, 8)
    two = fitted(images[..., ::2], TSL_MS[::2], noise_sigma=1)
    assert np.median(two.maps["t1rho_ms"][TISSUE]) == pytest.approx(40, rel=0.02)
    for result in (fitted(images[..., ::2], TSL_MS[::2]), fitted(images, TSL_MS, method="dl")):
        assert result.summary["noise"]["floor"] == "not_removable"
        assert any("cannot remove the images' noise floor" in each for each in result.summary["warnings"])


@pytest.mark.parametrize(
    ("images", "options", "words"),
    [
        (CLEAN, {"noise_coils": 0.5}, "noise_coils"),
        (CLEAN, {"noise_coils": 8, "noise": "gaussian"}, "noise_coils: noise=gaussian"),
        (CLEAN, {"noise_coils": 8, "noise": "rician"}, "noise_coils: noise=rician"),
        (CLEAN, {"noise_coils": 8, "method": "dl"}, "noise_coils: the network alone"),
        (CLEAN + 0j, {"noise_coils": 8}, "noise_coils: only magnitude"),
        (scanned(CLEAN), {"noise_coils": 8}, "noise_coils: .* negative values"),
        (CLEAN[..., :2], {"noise_coils": 8}, "noise_sigma: noise_coils=8"),
    ],
    ids=range(7),
)
def test_a_floor_that_cannot_be_is_refused(images, options, words):
    with pytest.raises(InputError, match=words):
        fitted(images, TSL_MS[: images.shape[-1]], **options)


@pytest.mark.parametrize(
    ("snr", "options", "warns"), [(30, {}, True), (30, {"noise": "gaussian"}, False), (150, {}, False)]
)
def test_a_floor_that_may_matter_and_cannot_be_measured_gets_a_warning(snr, options, warns):
    cropped = scanned(decays(np.full((45, 45, 3), snr), 40), 1, 8)
    warnings = fitted(cropped, TSL_MS, **options).summary["warnings"]
    assert any("noise floor could not be measured" in warning for warning in warnings) == warns


@pytest.mark.parametrize("coils", [1, 8])
def test_air_is_undetermined_even_where_no_image_is_spare(coils):
    result = fitted(scanned(decays(30.0 * TISSUE, 40, TSL_MS[:3:2]), 1, coils), TSL_MS[:3:2])
    assert result.summary["noise_sigma"] is None
    assert np.mean(result.maps["status"][~TISSUE] == 5) > 0.995
    assert np.mean(result.maps["status"][TISSUE] == 0) > 0.995
