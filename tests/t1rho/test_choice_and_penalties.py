import numpy as np
import pytest
from scipy.optimize import least_squares

from tests.t1rho import studies
from tests.t1rho.reference import BOUNDS, PAPER_TSL_MS, curve, simulate
from tests.t1rho.studies import fitted


@pytest.mark.parametrize(("noise", "biexp_found"), [(0.02, 0.62), (0.01, 0.9)])
def test_auto_takes_the_simplest_model_that_the_data_support(noise, biexp_found):
    mono, stretched, biexp = (studies.choices(model, noise) for model in BOUNDS)
    assert mono[0] >= 0.95
    assert stretched[2] <= 0.1
    assert biexp[0] <= 0.01
    assert biexp[2] >= biexp_found


def test_autos_maps_are_those_of_the_chosen_model():
    images = np.concatenate([simulate(model, (20, 40))[0] for model in BOUNDS])
    mask = np.arange(60 * 40).reshape(60, 40) > 0
    auto = fitted(images, mask=mask, model="auto", noise_sigma=0.02).maps
    assert auto["model_choice"][0, 0] == 0
    for number, model in enumerate(BOUNDS, 1):
        chosen, alone = auto["model_choice"] == number, fitted(images, model=model, noise_sigma=0.02).maps
        assert chosen.sum() > 100
        alone.setdefault("t1rho_ms", alone.get("long_ms"))
        # Whether a voxel is misfit also depends on its neighbours' fits.
        assert np.mean(auto["status"][chosen] == alone["status"][chosen]) > 0.98
        for name in auto.keys() - {"model_choice", "status"}:
            expected = alone[name][chosen] if name in alone else np.nan
            np.testing.assert_allclose(auto[name][chosen], expected, rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("contrast", studies.CONTRASTS)
@pytest.mark.parametrize("shape", ["stripes", "rings"])
def test_the_spatial_penalty_lowers_noise_and_keeps_thin_structures(shape, contrast):
    gain, worst_mean = studies.thin_structures(shape, contrast)
    assert gain >= 0.4
    assert worst_mean <= 0.03


def test_the_spatial_penalty_sees_nothing_outside_the_mask():
    images, _ = simulate("mono", (30, 30), t1rho_ms=(40, 40))
    mask = np.zeros((30, 30), bool)
    mask[5:20, 8:] = True
    changed = np.where(mask[..., None], images, 1.02 * images)
    first, second = (fitted(each, mask=mask, method="rnls").maps["t1rho_ms"] for each in (images, changed))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("model", BOUNDS)
def test_standard_errors_allow_for_the_pooling(model):
    assert all(0.87 < share < 0.97 for share in studies.pooled_coverage(model))


def test_pooling_does_not_make_air_look_determined():
    air = np.hypot(*np.random.default_rng(0).standard_normal((2, 100, 100, 6)))
    assert np.mean(fitted(air, method="rnls", noise_sigma=1).maps["status"] == 5) > 0.98


def test_the_prior_reaches_the_minimum_of_its_documented_cost():
    images, _ = simulate("stretched", (1, 30), noise=0.05)
    options = {"method": "rnls", "spatial_weight": 0, "prior_weight": 4, "noise_sigma": 0.05}
    maps = fitted(images, model="stretched", **options).maps
    low, high = np.array([0, 0.1]), np.array([np.log(3000), 1])
    for voxel, signal in enumerate(images[0]):

        def residuals(x, signal=signal):
            data = (curve("stretched", PAPER_TSL_MS, x[0], np.exp(x[1]), x[2]) - signal) / 0.05
            return [*data, *(np.sqrt(4) * (x[1:] - (low + high) / 2) / ((high - low) / 2))]

        x = least_squares(residuals, (1, 4, 0.7), bounds=((0, *low), (9, *high))).x
        found = [maps[name][0, voxel] for name in ("amplitude", "t1rho_ms", "beta")]
        np.testing.assert_allclose(found, (x[0], np.exp(x[1]), x[2]), rtol=5e-3)


def test_bands_join_without_a_seam():
    images, _ = simulate("mono", (400, 300, 2), t1rho_ms=(38, 42))
    whole, middle = (fitted(part, method="rnls", noise_sigma=0.02).maps for part in (images, images[100:190]))
    for name, values in middle.items():
        np.testing.assert_array_equal(whole[name][107:183], values[7:-7], err_msg=name)
