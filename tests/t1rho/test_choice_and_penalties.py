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
