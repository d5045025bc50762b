"""Simulated voxels with known truth, and SciPy's fit of them. Shares no arithmetic with scanside."""

import numpy as np
from scipy.optimize import least_squares

PAPER_TSL_MS = np.array([0.05, 0.6, 1.6, 6, 16, 36])
BOUNDS = {
    "mono": {"t1rho_ms": (1, 3000)},
    "stretched": {"t1rho_ms": (1, 3000), "beta": (0.1, 1)},
    "biexp": {"long_ms": (5, 3000), "short_ms": (0.5, 4), "long_fraction": (0.01, 0.99)},
}
TISSUE = {
    "mono": {"t1rho_ms": (10, 120)},
    "stretched": {"t1rho_ms": (10, 120), "beta": (0.5, 1)},
    "biexp": {"long_ms": (20, 120), "short_ms": (0.5, 4), "long_fraction": (0.3, 0.9)},
}
USUAL_START = {"mono": (40,), "stretched": (40, 0.8), "biexp": (40, 2, 0.7)}


def curve(model, tsl_ms, amplitude, *values):
    if model == "mono":
        return amplitude * np.exp(-tsl_ms / values[0])
    if model == "stretched":
        return amplitude * np.exp(-((tsl_ms / values[0]) ** values[1]))
    long, short, fraction = values
    return amplitude * (fraction * np.exp(-tsl_ms / long) + (1 - fraction) * np.exp(-tsl_ms / short))


def jacobian(model, tsl_ms, amplitude, *values):
    if model == "mono":
        decay = np.exp(-tsl_ms / values[0])
        return np.stack([decay, amplitude * decay * tsl_ms / values[0] ** 2], axis=1)
    if model == "stretched":
        time, beta = values
        power = (tsl_ms / time) ** beta
        decay = np.exp(-power)
        slope = amplitude * decay * power
        return np.stack(
            [decay, slope * beta / time, -slope * np.log(np.maximum(tsl_ms, 1e-300) / time)], axis=1
        )
    long, short, fraction = values
    slow, fast = np.exp(-tsl_ms / long), np.exp(-tsl_ms / short)
    by_long, by_short = fraction * slow * tsl_ms / long**2, (1 - fraction) * fast * tsl_ms / short**2
    decay = fraction * slow + (1 - fraction) * fast
    return np.stack([decay, amplitude * by_long, amplitude * by_short, amplitude * (slow - fast)], axis=1)


def signals_of(model, tsl_ms, maps):
    """`(..., times)` from maps that include `amplitude`."""
    columns = (np.asarray(maps[name], float)[..., None] for name in ("amplitude", *BOUNDS[model]))
    return curve(model, np.asarray(tsl_ms, float), *columns)


def simulate(model, shape, tsl_ms=PAPER_TSL_MS, noise=0.02, seed=0, **ranges):
    """Float32 images of amplitude 1 with Gaussian noise, and their true maps, drawn uniformly."""
    rng = np.random.default_rng(seed)
    truth = {name: rng.uniform(*ends, shape) for name, ends in (TISSUE[model] | ranges).items()}
    truth["amplitude"] = np.ones(shape)
    clean = signals_of(model, tsl_ms, truth)
    return (clean + noise * rng.standard_normal(clean.shape)).astype(np.float32), truth


def scipy_fit(model, tsl_ms, signal, start=None, bounds=None, **tolerances):
    """One voxel by trust-region reflective least squares: its values, amplitude first, and its cost."""
    peak = np.abs(signal).max()
    low, high = zip((0, np.inf), *(bounds or BOUNDS[model]).values(), strict=True)
    found = least_squares(
        lambda values: curve(model, tsl_ms, *values) - signal / peak,
        np.clip((1, *(USUAL_START[model] if start is None else start)), low, high),
        lambda values: jacobian(model, tsl_ms, *values),
        bounds=(low, high),
        **tolerances,
    )
    return (found.x[0] * peak, *found.x[1:]), 2 * found.cost * peak**2


def share_at_minimum(model, tsl_ms, signals, maps, reference_costs):
    """The share of voxels whose cost is within 1% of the reference, plus 1e-6 of their squared signal."""
    signals = np.asarray(signals, float)
    costs = np.sum((signals_of(model, tsl_ms, maps) - signals) ** 2, axis=-1)
    return np.mean(costs <= 1.01 * reference_costs + 1e-6 * np.sum(signals**2, axis=-1))


def mnad(values, truth):
    return np.median(np.abs(values - truth) / ((values + truth) / 2))
