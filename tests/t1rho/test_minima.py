import numpy as np
import pytest

from tests.t1rho import studies
from tests.t1rho.reference import BOUNDS, PAPER_TSL_MS, mnad, signals_of, simulate
from tests.t1rho.studies import TIME_LISTS, fitted


@pytest.mark.parametrize("times", TIME_LISTS)
@pytest.mark.parametrize("model", BOUNDS)
def test_reaches_the_trust_region_minimum(model, times):
    tsl_ms, count = TIME_LISTS[times], 60 if model == "biexp" else 200
    assert min(studies.share_at_scipy_minimum(model, tsl_ms, *simulate(model, count, tsl_ms))) >= 0.995


@pytest.mark.parametrize("model", ["mono", "stretched"])
def test_knee_tissue_converges_and_air_does_not(measured, model):
    signals, tsl_ms = studies.knee_tissue(400)
    assert min(studies.share_at_scipy_minimum(model, tsl_ms, signals)) >= 0.995
    tissue, air = studies.knee_shares(model)
    assert tissue >= 0.8
    assert air < 0.01


def test_prostate_matches_its_authors_map(measured):
    assert np.mean(studies.prostate_errors() < 0.005) > 0.999


@pytest.mark.parametrize("method", ["hybrid", "nls", "rnls"])
@pytest.mark.parametrize("model", BOUNDS)
def test_noise_free_data_give_the_truth(model, method):
    images, truth = simulate(model, (30, 30), noise=0)
    result = fitted(images, model=model, method=method)
    for name, values in truth.items():
        np.testing.assert_allclose(result.maps[name], values, rtol=2e-3, err_msg=name)
    assert np.mean(result.maps["status"] == 0) > 0.995
    assert result.summary["noise_sigma"] < 1e-5
    assert result.summary["warnings"] == []


@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1e6, 1e30])
@pytest.mark.parametrize("model", BOUNDS)
def test_intensity_only_scales_the_amplitude(model, scale):
    images, _ = simulate(model, (40, 40))
    plain, scaled = fitted(images, model=model), fitted(images * np.float32(scale), model=model)
    for name in ("amplitude", "nrmsr", *BOUNDS[model]):
        ratio = scaled.maps[name] / plain.maps[name] / (scale if name == "amplitude" else 1)
        assert np.mean(np.abs(ratio - 1) < 1e-3) > 0.99, name
    assert scaled.summary["noise_sigma"] == pytest.approx(scale * plain.summary["noise_sigma"], rel=1e-3)
    assert np.mean(scaled.maps["status"] == plain.maps["status"]) > 0.995


@pytest.mark.parametrize("method", ["hybrid", "dl", "nls", "rnls"])
@pytest.mark.parametrize("model", BOUNDS)
def test_nrmsr_is_that_of_the_maps(model, method):
    images, _ = simulate(model, (40, 40))
    maps = fitted(images, model=model, method=method, noise="gaussian").maps
    residual = np.linalg.norm(signals_of(model, PAPER_TSL_MS, maps) - images, axis=-1)
    np.testing.assert_allclose(
        maps["nrmsr"], residual / np.linalg.norm(images, axis=-1), rtol=0.01, atol=3e-5
    )


def test_dl_is_unrefined_and_says_so():
    images, truth = simulate("stretched", (60, 60))
    alone, refined = fitted(images, model="stretched", method="dl"), fitted(images, model="stretched")
    assert set(np.unique(alone.maps["status"])) <= {3, 5}
    assert np.mean(alone.maps["nrmsr"] > refined.maps["nrmsr"]) > 0.95
    assert mnad(alone.maps["beta"], truth["beta"]) < 1.2 * mnad(refined.maps["beta"], truth["beta"])
    assert alone.summary["noise_sigma"] == refined.summary["noise_sigma"]


def test_the_iteration_cap_shows_as_status_3():
    tsl_ms = 26.4 + 13.2 * np.arange(10)
    images, _ = simulate("stretched", (60, 60), tsl_ms)
    fast, slow = (
        fitted(images, tsl_ms, model="stretched", method="nls", preset=preset, noise_sigma=1e-5).maps
        for preset in ("ultrafast", "relaxed")
    )
    stopped = fast["status"] == 3
    assert stopped.any()
    assert not (slow["status"] == 3).any()
    np.testing.assert_array_equal(fast["beta"][fast["status"] == 0], slow["beta"][fast["status"] == 0])


def test_bounds_hold_exactly_and_show_as_status_2():
    images = np.exp(-PAPER_TSL_MS / np.array([[[5.0], [40], [400]]]))
    maps = fitted(images, bounds="t1rho_ms=10:100", noise_sigma=1e-3).maps
    assert maps["t1rho_ms"].tolist() == [[10, pytest.approx(40, rel=1e-5), 100]]
    assert maps["status"].tolist() == [[2, 0, 2]]
    assert fitted(images, bounds="paper", noise_sigma=1e-3).maps["t1rho_ms"][0, 2] == 300


def test_a_beta_of_one_is_no_bound_but_a_lower_limit_is():
    images = np.exp(-((PAPER_TSL_MS / 30) ** 1.1))[None, None]
    free, capped = (fitted(images, model="stretched", bounds=b).maps for b in (None, "beta=0.3:0.9"))
    assert (free["beta"], free["status"]) == (1, 0)
    assert (capped["beta"], capped["status"]) == (np.float32(0.9), 2)
