"""The accuracy studies. The tests hold them to their limits; `python -m tests.t1rho.studies` prints them."""

import numpy as np

from scanside.runtime.run import Run
from scanside.t1rho.fit import fit
from scanside.t1rho.options import T1rhoOptions
from tests import measured
from tests.t1rho.reference import (
    BOUNDS,
    PAPER_TSL_MS,
    TISSUE,
    mnad,
    scipy_fit,
    share_at_minimum,
    signals_of,
    simulate,
)

KNEE_TSL_MS = np.array([1.0, 10, 30, 60])
TIME_LISTS = {
    "the paper's": PAPER_TSL_MS,
    "1, 10, 30, 60": KNEE_TSL_MS,
    "2 to 55": np.array([2.0, 10, 25, 35, 45, 55]),
    "unsorted, from 0": np.array([40.0, 0, 80, 2, 10, 2, 20]),
    "32 times": np.geomspace(0.2, 100, 32),
}
# Amplitude, long_ms, short_ms and long_fraction of the background, then of the structures.
CONTRASTS = {
    "all maps differ": [(1, 35, 1, 0.6), (1, 60, 3, 0.75)],
    "short_ms 2.5 and 1.5": [(1, 45, 2.5, 0.7), (1, 45, 1.5, 0.7)],
    "faint": [(1, 40, 2, 0.7), (1, 50, 2.6, 0.65)],
}


def fitted(images, tsl_ms=PAPER_TSL_MS, *, mask=None, labels=None, run=None, **options):
    options = T1rhoOptions.parse({"motion": "none"} | options)
    return fit(images, tsl_ms, options, run or Run(), mask=mask, labels=labels)


def share_at_scipy_minimum(model, tsl_ms, signals, truth=None):
    """For `hybrid` and `nls`. SciPy starts from typical values and from the truth, and keeps the better."""
    starts = [
        [None] * len(signals),
        *([zip(*(truth[n] for n in BOUNDS[model]), strict=True)] if truth else []),
    ]
    results = [fitted(signals[None], tsl_ms, model=model, method=method) for method in ("hybrid", "nls")]
    bounds = results[0].summary["bounds"]
    costs = [
        [scipy_fit(model, tsl_ms, s.astype(float), x, bounds)[1] for s, x in zip(signals, each, strict=True)]
        for each in starts
    ]
    found = (result.maps for result in results)
    return [share_at_minimum(model, tsl_ms, signals[None], maps, np.min(costs, axis=0)) for maps in found]


def knee_tissue(count):
    images, tsl_ms = measured.knee()
    return np.random.default_rng(0).choice(images[images[..., 0] > 300], count, replace=False), tsl_ms


def knee_shares(model):
    """The shares of tissue and of air, the corners of the field of view, that have status 0."""
    images, tsl_ms = measured.knee()
    converged = fitted(images, tsl_ms, model=model).maps["status"] == 0
    return converged[images[..., 0] > 300].mean(), converged[images[..., 0] < 100].mean()


def prostate_errors():
    """Relative, in the brightest 30% of the voxels."""
    images, times_ms, reference_ms = measured.prostate()
    tissue = (images[..., 0] > np.percentile(images[..., 0], 70)) & (reference_ms > 1) & (reference_ms < 3000)
    return np.abs(fitted(images, times_ms).maps["t1rho_ms"][tissue] / reference_ms[tissue] - 1)


def coverage(model, tsl_ms):
    """Per map and third of the main time's range, the share of status 0 within 1.96 standard errors."""
    images, truth = simulate(model, (200, 200), tsl_ms)
    maps = fitted(images, tsl_ms, model=model, uncertainty=True).maps
    main = truth[next(iter(BOUNDS[model]))]
    thirds = np.digitize(main, np.linspace(main.min(), main.max(), 4)[1:3])
    covered = {name: np.abs(maps[name] - truth[name]) <= 1.96 * maps[f"{name}_se"] for name in truth}
    return {
        name: [hit[(maps["status"] == 0) & (thirds == at)].mean() for at in range(3)]
        for name, hit in covered.items()
    }


def choices(model, noise):
    """The shares of this model's voxels that `auto` calls mono, stretched and biexp."""
    fraction = {"long_fraction": (0.7, 0.7)} if model == "biexp" else {}
    chosen = fitted(simulate(model, (100, 200), noise=noise, **fraction)[0], model="auto").maps[
        "model_choice"
    ]
    return np.bincount(chosen.ravel(), minlength=4)[1:] / chosen.size


def thin_structures(shape, contrast):
    """How much `rnls` lowers short_ms's MNAD; the worst error of a structure's mean; and least squares'."""
    x, y = np.mgrid[:96, :96]
    inside = {"stripes": x % 6, "rings": np.hypot(x - 47.5, y - 47.5) % 10}[shape] < 3
    values = np.moveaxis(np.array(CONTRASTS[contrast])[inside.astype(int)], -1, 0)
    truth = dict(zip(("amplitude", *BOUNDS["biexp"]), values, strict=True))
    images = signals_of("biexp", PAPER_TSL_MS, truth) + np.random.default_rng(1).normal(0, 0.02, (96, 96, 6))
    plain, smooth = (fitted(images, model="biexp", method=method).maps for method in ("hybrid", "rnls"))
    gain = 1 - mnad(smooth["short_ms"], truth["short_ms"]) / mnad(plain["short_ms"], truth["short_ms"])
    errors = [
        [maps[name][part].mean() / truth[name][part].mean() - 1 for maps in (smooth, plain)]
        for name in truth
        for part in (inside, ~inside)
    ]
    return gain, *np.abs(errors).max(axis=0)


def pooled_coverage(model):
    """Per map, the share of a uniform slice that `rnls` puts within 1.96 standard errors of the truth."""
    images, truth = simulate(
        model, (100, 100), **{name: (np.mean(ends),) * 2 for name, ends in TISSUE[model].items()}
    )
    maps = fitted(images, model=model, method="rnls", uncertainty=True).maps
    return [np.mean(np.abs(maps[name] - truth[name]) <= 1.96 * maps[f"{name}_se"]) for name in BOUNDS[model]]


def floor_bias(tsl_ms, **options):
    """The median's relative error on 40,000 magnitude voxels of 12 ms, whose amplitude is 10 σ."""
    noise = np.random.default_rng(0).standard_normal((2, 200, 200, len(tsl_ms)))
    images = np.hypot(10 * np.exp(-tsl_ms / 12) + noise[0], noise[1])
    return np.median(fitted(images, tsl_ms, **options).maps["t1rho_ms"]) / 12 - 1


def main():
    def show(*what, shares):
        print(*what, " ".join(f"{share:.2%}" for share in shares), sep=" | ", flush=True)

    print("At SciPy's minimum, of 1,000 voxels: hybrid, nls")
    for model in BOUNDS:
        for name, tsl_ms in TIME_LISTS.items():
            show(model, name, shares=share_at_scipy_minimum(model, tsl_ms, *simulate(model, 1000, tsl_ms)))
    print("\nCoverage, by third of the main time's range")
    for model, name in [
        *((m, n) for m in ("mono", "stretched") for n in list(TIME_LISTS)[:2]),
        ("biexp", "the paper's"),
    ]:
        for parameter, shares in coverage(model, TIME_LISTS[name]).items():
            show(model, name, parameter, shares=shares)
    print("\nauto calls them mono, stretched, biexp")
    for noise in (0.02, 0.01):
        for model in BOUNDS:
            show(f"{noise:.0%} noise", model, shares=choices(model, noise))
    print("\nSpatial rnls: fall in short_ms's MNAD, worst error of a mean")
    for shape in ("stripes", "rings"):
        for contrast in CONTRASTS:
            show(shape, contrast, shares=thin_structures(shape, contrast))
    for model in BOUNDS:
        show(model, "coverage of each map", shares=pooled_coverage(model))
    print("\nBias at the noise floor: gaussian, rician with noise_sigma, rician without")
    for name in list(TIME_LISTS)[:2]:
        variants = ({}, {"noise": "rician", "noise_sigma": 1}, {"noise": "rician"})
        show(name, shares=[floor_bias(TIME_LISTS[name], **options) for options in variants])
    if measured.DATA.is_dir():
        print("\nThe knee: at SciPy's minimum (hybrid, nls), status 0 in tissue and in air")
        signals, tsl_ms = knee_tissue(2000)
        for model in ("mono", "stretched"):
            show(model, shares=[*share_at_scipy_minimum(model, tsl_ms, signals), *knee_shares(model)])
        errors = prostate_errors()
        print(f"\nThe prostate against its reference: median error {np.median(errors):.1e}")
        show("within 0.5%", shares=[np.mean(errors < 0.005)])


if __name__ == "__main__":
    main()
