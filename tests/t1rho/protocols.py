"""Simulated protocols with known truth. `python -m tests.t1rho.protocols` prints how well they are fitted."""

import numpy as np
from scipy.optimize import least_squares

import scanside
from tests import measured
from tests.t1rho.reference import curve
from tests.t1rho.studies import fitted

MAPSS = {"tsl_ms": [0, 10, 40, 80, 0, 0, 0], "t2_prep_ms": [0, 0, 0, 0, 12.8, 25.7, 51.4]}
DISPERSION = {"tsl_ms": [0, *[10, 30, 60] * 3], "spin_lock_hz": [0, *np.repeat([500, 100, 300], 3)]}
BOTH = {
    "tsl_ms": [2, 40, 10, 60, 0, 0],
    "t2_prep_ms": [0, 0, 0, 5, 20, 45],
    "spin_lock_hz": [100, 100, 500, 500, 0, 0],
}
OFFSET = {"tsl_ms": [0, 10, 20, 40, 80, 120], "model": "mono-offset"}
CASES = {
    "mapss": (MAPSS, {"t1rho_ms": 42, "t2_ms": 30}),
    "dispersion": (DISPERSION, {"t1rho_100hz_ms": 34, "t1rho_300hz_ms": 40, "t1rho_500hz_ms": 46}),
    "both": (BOTH, {"t1rho_100hz_ms": 34, "t1rho_500hz_ms": 46, "t2_ms": 30}),
    "offset": (OFFSET, {"t1rho_ms": 40, "offset": 50}),
    "negative offset": (OFFSET, {"t1rho_ms": 40, "offset": -80}),
}


def signal_of(given, values):
    """Written out image by image, so that it shares nothing with the models."""
    signal = []
    for at, tsl in enumerate(given["tsl_ms"]):
        name = f"t1rho_{given['spin_lock_hz'][at]}hz_ms" if "spin_lock_hz" in given else "t1rho_ms"
        exponent = tsl / values[name] if tsl else 0
        exponent += given["t2_prep_ms"][at] / values["t2_ms"] if "t2_prep_ms" in given else 0
        signal.append(values["amplitude"] * np.exp(-exponent) + values.get("offset", 0))
    return np.array(signal)


def noisy(given, truth, shape=(60, 60), sigma=10, seed=0):
    clean = signal_of(given, truth | {"amplitude": 1000})
    return (clean + np.random.default_rng(seed).normal(0, sigma, (*shape, len(clean)))).astype(np.float32)


def fit(images, **options):
    return scanside.fit_t1rho(images, **{"motion": "none", "uncertainty": True} | options)


def share_at_scipys_minimum(given, truth, count):
    """Each voxel's values are half to twice the case's, at SNR 50."""
    rng = np.random.default_rng(1)
    truths = [{name: value * 2 ** rng.uniform(-1, 1) for name, value in truth.items()} for _ in range(count)]
    signals = np.array([noisy(given, each, (), 20, seed) for seed, each in enumerate(truths)], float)
    maps, names, reached = fit(signals[None], **given).maps, ["amplitude", *truth], []
    low, high = np.array([(1, 3000) if name.endswith("_ms") else (-np.inf, np.inf) for name in names]).T
    for voxel, (signal, each) in enumerate(zip(signals, truths, strict=True)):

        def residuals(values, signal=signal):
            return signal_of(given, dict(zip(names, values, strict=True))) - signal

        best = 2 * least_squares(residuals, [1000, *each.values()], bounds=(low, high), x_scale="jac").cost
        ours = np.sum(residuals([float(maps[name][0, voxel]) for name in names]) ** 2)
        reached.append(ours <= 1.01 * best + 1e-6 * signal @ signal)
    return np.mean(reached)


def published_cartilage(**options):
    times = np.array([2.0, 4, 6, 8, 10, 15, 25, 35, 45, 55])
    images = curve("biexp", times, 1, 50, 8, 0.6) + np.random.default_rng(0).normal(0, 0.01, (100, 100, 10))
    return fitted(images, times, model="biexp", **options)


def main():
    print("At SNR 50: error of the median and coverage per map; then the share of 500 at SciPy's minimum")
    for case, (given, truth) in CASES.items():
        maps = fit(noisy(given, truth, (200, 200), 20), **given).maps
        for name, value in truth.items():
            covered = np.mean(np.abs(maps[name] - value) < 1.96 * maps[f"{name}_se"])
            print(case, name, f"{np.median(maps[name]) / value - 1:+.2%}", f"{covered:.1%}", sep=" | ")
        print(case, f"{share_at_scipys_minimum(given, truth, 500):.1%}", sep=" | ")
    for bounds in (None, "paper"):
        maps = published_cartilage(bounds=bounds).maps
        print(f"8 and 50 ms, bounds {bounds}:", *(np.median(maps[name]) for name in ("short_ms", "long_ms")))
    if measured.DATA.is_dir():
        images, times, _ = measured.prostate()
        for model in ("mono", "auto"):
            status = fitted(images, times, model=model).maps["status"]
            print(f"Prostate, {model}: {np.mean(status == 5):.1%} undetermined")


if __name__ == "__main__":
    main()
