"""MAPSS, several frequencies and the offset model, against known truth and SciPy."""

import numpy as np
import pytest

import scanside
from scanside import InputError
from scanside.t1rho.curves import fitted_curves
from tests import measured as public
from tests.t1rho.protocols import CASES, MAPSS, fit, noisy, published_cartilage, share_at_scipys_minimum
from tests.t1rho.reference import PAPER_TSL_MS, curve, simulate
from tests.t1rho.studies import fitted

every_case = pytest.mark.parametrize(("given", "truth"), CASES.values(), ids=CASES)


@every_case
def test_the_maps_their_errors_and_the_regions_match_the_truth(given, truth):
    result = fit(noisy(given, truth), labels=np.ones((60, 60), int), **given)
    truth = truth | {"amplitude": 1000}
    if "spin_lock_hz" in given:
        truth["dispersion_per_s"] = 1000 / 34 - 1000 / 46
    (region,) = result.regions
    assert np.mean(result.status == 0) > 0.99
    for name, value in truth.items():
        assert np.median(result.maps[name]) == pytest.approx(value, rel=0.02), name
        assert 0.92 < np.mean(np.abs(result.maps[name] - value) < 1.96 * result.maps[f"{name}_se"]) < 0.98, (
            name
        )
        assert region["maps"][name]["median"] == pytest.approx(value, rel=0.02)
        assert region["mean_signal_fit"][name] == pytest.approx(value, rel=0.02)
    for drawn in fitted_curves(result.summary, region["mean_signal_fit"]):
        on_curve = np.interp(drawn.image_times_ms, drawn.times_ms, drawn.signal)
        np.testing.assert_allclose(on_curve, np.take(region["mean_signal"], drawn.images), atol=2)


@every_case
def test_reaches_the_trust_region_minimum(given, truth):
    assert share_at_scipys_minimum(given, truth, 60) == 1


def test_a_voxel_is_undetermined_if_any_of_its_times_is():
    images = noisy(MAPSS, {"t1rho_ms": 42, "t2_ms": 30})
    images[:10] = noisy(MAPSS, {"t1rho_ms": 42, "t2_ms": 1e5}, (10, 60))
    status = fit(images, **MAPSS).status
    assert np.mean(status[:10] == 5) > 0.8
    assert np.mean(status[10:] == 0) > 0.99


def test_bounds_skip_and_rnls_apply_to_a_protocol():
    given, truth = CASES["dispersion"]
    images = noisy(given, truth)
    result = fit(images, bounds="t1rho_ms=10:90,t1rho_500hz_ms=5:44", skip="30", **given)
    assert result.bounds == {
        "t1rho_100hz_ms": [10, 90],
        "t1rho_300hz_ms": [10, 90],
        "t1rho_500hz_ms": [5, 44],
    }
    assert result.summary["tsl_ms"] == [0, *[10, 60] * 3]
    assert result.summary["spin_lock_hz"] == [0, 500, 500, 100, 100, 300, 300]
    smooth = fit(images, method="rnls", **given).t1rho_300hz_ms
    assert np.median(smooth) == pytest.approx(40, rel=0.01)
    assert smooth.std() < 0.5 * result.t1rho_300hz_ms.std()


def test_lists_that_do_not_vary_change_nothing():
    images, _ = simulate("mono", (20, 20))
    plain = fit(images, tsl_ms=PAPER_TSL_MS)
    result = fit(images, tsl_ms=PAPER_TSL_MS, t2_prep_ms=[0] * 6, spin_lock_hz="500 Hz, " * 6)
    np.testing.assert_equal(result.maps, plain.maps)
    assert (result.t2_prep_ms, result.spin_lock_hz) == (None, 500)


@pytest.mark.parametrize("case", ["mapss", "dispersion"])
@pytest.mark.parametrize("sigma", [3, 50])
def test_a_mixed_series_is_refused_unless_something_says_why(case, sigma):
    given, truth = CASES[case]
    images, times = noisy(given, truth, sigma=sigma), np.add(given["tsl_ms"], given.get("t2_prep_ms", 0))
    with pytest.raises(InputError, match=r"not one decay.*t2_prep_ms.*spin_lock_hz.*skip"):
        fitted(images, times)
    assert "t1rho_ms" in fit(images, tsl_ms=times, t2_prep_ms=0).maps


@pytest.mark.parametrize("seed", range(40))
def test_one_decay_is_never_refused_whatever_its_shape_noise_or_one_bad_image(seed):
    rng = np.random.default_rng(seed)
    times = rng.permutation(np.sort(rng.uniform(0, 1, rng.integers(5, 12))) ** rng.uniform(1, 3) * 100)
    shapes = [
        curve("stretched", times, 1, rng.uniform(10, 200), rng.uniform(0.4, 1.4)),
        curve("biexp", times, 1, rng.uniform(30, 200), rng.uniform(1, 15), rng.uniform(0.2, 0.9)),
    ]
    gains = rng.normal(1, 0.015, len(times))
    gains[rng.integers(len(times))] = rng.uniform(0.3, 1.5)
    signal = (shapes[seed % 2] + rng.uniform(0, 0.1)) * gains
    noise = rng.normal(0, rng.uniform(0, 0.1), (2, *rng.integers(3, 30, 2), len(times)))
    assert fitted(np.hypot(signal + noise[0], noise[1]), times).maps["status"].size


def test_a_scanners_mapss_series_needs_no_option(measured):
    if not (path := measured.parent / "cases/mapss.zip").exists():
        pytest.skip("the case is absent")
    result = scanside.fit_t1rho(path)
    found = [np.median(values[result.status == 0]) for values in (result.t1rho_ms, result.t2_ms)]
    assert found == pytest.approx([42, 30], rel=0.02)
    with pytest.raises(InputError, match="t2_prep_ms: is one value"):
        scanside.fit_t1rho(path, t2_prep_ms=0)


@pytest.mark.parametrize("method", ["hybrid", "nls"])
def test_biexps_default_bounds_hold_published_cartilage(method):
    maps = published_cartilage(method=method).maps
    assert np.median(maps["short_ms"]) == pytest.approx(8, rel=0.1)
    assert np.median(maps["long_ms"]) == pytest.approx(50, rel=0.05)


@pytest.mark.parametrize(
    ("bounds", "short", "long"),
    [
        (None, [1, 14.8], [14.8, 3000]),
        ("paper", [0.5, 4], [5, 300]),
        ("short_ms=0.5:4", [0.5, 4], [5, 3000]),
        ("long_ms=10:100", [1, 10], [10, 100]),
    ],
)
def test_biexps_bounds_follow_the_times_and_give_way_to_the_users(bounds, short, long):
    used = published_cartilage(bounds=bounds).summary["bounds"]
    assert (used["short_ms"], used["long_ms"]) == (short, long)


def assert_auto_gives_up_only_where_every_model_does(images, times, sigma):
    open_ = [
        fitted(images, times, model=model, noise_sigma=sigma, noise="gaussian").maps["status"] == 5
        for model in ("auto", "mono", "stretched", "biexp")
    ]
    assert np.mean(open_[0] != np.all(open_[1:], axis=0)) < 1e-3
    return open_


def test_auto_never_takes_an_undetermined_model_over_a_determined_one():
    times = 26.4 + 13.2 * np.arange(10)
    images, _ = simulate("stretched", (60, 60), times, noise=0.01, t1rho_ms=(20, 60), beta=(0.4, 0.6))
    auto, _, stretched, _ = assert_auto_gives_up_only_where_every_model_does(images, times, 0.01)
    assert stretched.mean() > 0.3 > 0.01 > auto.mean()


def test_auto_determines_as_much_of_the_prostate_as_mono(measured):
    images, times, _ = public.prostate()
    auto, mono = (np.mean(fitted(images, times, model=m).maps["status"] == 5) for m in ("auto", "mono"))
    assert auto < mono + 0.02
