import numpy as np
import pytest

from tests.t1rho import studies
from tests.t1rho.reference import BOUNDS, PAPER_TSL_MS, jacobian, mnad, signals_of, simulate
from tests.t1rho.studies import KNEE_TSL_MS, fitted


def magnitude(clean, sigma):
    noise = sigma * np.random.default_rng(2).standard_normal((2, *clean.shape))
    return np.hypot(clean + noise[0], noise[1])


@pytest.mark.parametrize("model", BOUNDS)
def test_sigma_comes_from_the_residuals(model):
    assert fitted(simulate(model, (150, 150))[0], model=model).summary["noise_sigma"] == pytest.approx(
        0.02, rel=0.04
    )


@pytest.mark.parametrize("air", ["noise", "quiet noise", "zeros", "NaN"])
@pytest.mark.parametrize("side", [250, 30])
def test_air_has_no_say_in_sigma_and_is_never_converged(air, side):
    images = (
        magnitude(np.zeros((400, 400, 6)), 0.02)
        * {"noise": 1, "quiet noise": 0.1, "zeros": 0, "NaN": np.nan}[air]
    )
    tissue = np.zeros((400, 400), bool)
    tissue[:side, :side] = True
    images[tissue] = simulate("mono", side * side)[0]
    result = fitted(images)
    assert result.summary["noise_sigma"] == pytest.approx(0.02, rel=0.06)
    assert np.mean(result.maps["status"][~tissue] == 0) < 0.01
    assert np.mean(result.maps["status"][tissue] == 0) > 0.999
    assert fitted(images, mask=tissue).summary["noise_sigma"] == pytest.approx(0.02, rel=0.06)


def test_a_wild_voxel_does_not_set_sigma():
    images, _ = simulate("mono", (50, 50))
    images[0, 0] *= 1e9
    assert fitted(images).summary["noise_sigma"] == pytest.approx(0.02, rel=0.05)


@pytest.mark.parametrize("tsl_ms", [PAPER_TSL_MS, KNEE_TSL_MS], ids=len)
@pytest.mark.parametrize("model", ["mono", "stretched"])
def test_standard_errors_cover_the_truth(model, tsl_ms):
    for name, shares in studies.coverage(model, tsl_ms).items():
        assert 0.92 <= min(shares) <= max(shares) <= 0.98, name


@pytest.mark.parametrize("model", BOUNDS)
def test_standard_errors_are_those_of_the_full_jacobian(model):
    images, _ = simulate(model, (1, 40), noise=0.002)
    maps = fitted(500 * images, model=model, uncertainty=True, noise_sigma=1).maps
    names = ("amplitude", *BOUNDS[model])
    for voxel in range(40):
        slopes = jacobian(model, PAPER_TSL_MS, *(float(maps[name][0, voxel]) for name in names))
        expected = np.sqrt(np.diag(np.linalg.inv(slopes.T @ slopes)))
        np.testing.assert_allclose([maps[f"{name}_se"][0, voxel] for name in names], expected, rtol=0.03)


def test_status_5_is_a_standard_error_over_half_the_time():
    maps = fitted(simulate("stretched", (80, 80), noise=0.08)[0], model="stretched", uncertainty=True).maps
    undetermined = maps["status"] == 5
    assert 0.1 < undetermined.mean() < 0.9
    np.testing.assert_array_equal(undetermined, maps["t1rho_ms_se"] > 0.5 * maps["t1rho_ms"])


def test_with_no_spare_time_the_noise_is_unknown():
    images, truth = simulate("mono", (10, 10), [0, 30], noise=0)
    result = fitted(images, [0, 30], uncertainty=True)
    np.testing.assert_allclose(result.maps["t1rho_ms"], truth["t1rho_ms"], rtol=1e-4)
    assert result.summary["noise_sigma"] is None
    assert np.isnan(result.maps["t1rho_ms_se"]).all()
    assert any("noise cannot be estimated" in warning for warning in result.summary["warnings"])


@pytest.mark.parametrize("tsl_ms", [PAPER_TSL_MS, KNEE_TSL_MS], ids=len)
def test_rician_removes_the_floors_bias(tsl_ms):
    assert studies.floor_bias(tsl_ms) > 0.1
    assert abs(studies.floor_bias(tsl_ms, noise="rician", noise_sigma=1)) < 0.01
    assert abs(studies.floor_bias(tsl_ms, noise="rician")) < 0.01


@pytest.mark.parametrize("method", ["hybrid", "rnls"])
@pytest.mark.parametrize(
    "truth",
    [{"t1rho_ms": 9, "beta": 0.8}, {"long_ms": 12, "short_ms": 1.5, "long_fraction": 0.6}],
    ids=["stretched", "biexp"],
)
def test_rician_serves_the_other_models(truth, method):
    model, tsl_ms = "stretched" if "beta" in truth else "biexp", np.geomspace(0.1, 80, 12)
    clean = signals_of(model, tsl_ms, truth | {"amplitude": np.ones((80, 80))})
    floorless = clean + np.random.default_rng(2).normal(0, 0.04, clean.shape)

    def medians(images, noise):
        maps = fitted(images, tsl_ms, model=model, method=method, noise=noise, bounds="paper").maps
        return [np.median(maps[name]) for name in truth]

    assert medians(magnitude(clean, 0.04), "rician") == pytest.approx(
        medians(floorless, "gaussian"), rel=0.02
    )
    assert medians(magnitude(clean, 0.04), "gaussian") != pytest.approx(
        medians(floorless, "gaussian"), rel=0.04
    )


@pytest.mark.parametrize("options", [{"model": model} for model in BOUNDS] + [{"method": "rnls"}], ids=str)
def test_complex_images_give_the_phase_and_the_real_fit(options):
    model = options.get("model", "mono")
    clean, truth = simulate(model, (80, 80), noise=0)
    rng = np.random.default_rng(3)
    phase, noise = rng.uniform(-np.pi, np.pi, (80, 80)), rng.normal(0, 0.02, (2, *clean.shape))
    images = (clean + noise[0] + 1j * noise[1]) * np.exp(1j * phase)[..., None]
    result, real = fitted(images, uncertainty=True, **options), fitted(clean + noise[0], **options)
    assert result.summary["noise_sigma"] == pytest.approx(0.02, rel=0.03)
    for name in truth:
        assert mnad(result.maps[name], truth[name]) < 1.03 * mnad(real.maps[name], truth[name])
    error_deg = np.angle(np.exp(1j * (np.radians(result.maps["phase_deg"]) - phase)), deg=True)
    assert np.mean(np.abs(error_deg) < 1.96 * result.maps["phase_deg_se"]) == pytest.approx(0.95, abs=0.015)


def test_complex_images_have_no_noise_floor():
    noise = np.random.default_rng(0).standard_normal((2, 200, 200, 6))
    images = 10j * np.exp(-PAPER_TSL_MS / 12) + noise[0] + 1j * noise[1]
    assert np.median(fitted(images).maps["t1rho_ms"]) == pytest.approx(12, rel=0.01)
