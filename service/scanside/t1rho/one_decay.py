"""Refuses a series that mixes several decays, such as T1ρ and T2, which one fit would quietly average.

The mean signal of any tissues under one preparation is a smooth, falling curve: a sum of decays with positive
weights. Images from several preparations zigzag about every such curve. The best one is found by
non-negative least squares, and one image may be at fault without the series being so.
"""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.wording import listed

_FEWEST_IMAGES = 5
_STRIDE = 2_654_435_761
"""A large prime, whose multiples scatter over any grid without a repeat."""
_SAMPLED_VOXELS, _FEWEST_VOXELS = 2000, 16
_TISSUE_PERCENTILE, _BRIGHT_SHARE = 98, 0.25
# The RMS of the relative residuals that is refused, and its least size in standard errors of the mean.
_MOST_SCATTER, _STANDARD_ERRORS = 0.03, 4
# Of the peak: a fainter image's residual is taken relative to this.
_FAINT = 0.15
_RATES = np.geomspace(0.01, 100, 40)
"""Per span of the times."""


def refuse_mixed_decays(
    images: NDArray[Any], inside: NDArray[np.bool_] | None, tsl_ms: NDArray[np.float64]
) -> None:
    """Raises `InputError` if the bright tissue of `images`, `(*grid, n)`, follows no one curve."""
    if len(tsl_ms) < _FEWEST_IMAGES or len(signals := _bright_signals(images, inside)) < _FEWEST_VOXELS:
        return
    mean, span = np.ones(len(signals)) @ signals / len(signals), max(tsl_ms) - min(tsl_ms)
    times, scale = (tsl_ms - min(tsl_ms)) / span, np.maximum(np.abs(mean), _FAINT * max(np.abs(mean)))
    if min(mean) > 0:  # Most series pass here, which saves loading SciPy.
        powers = times[:, None] ** np.arange(3)
        off = (np.exp(powers @ np.linalg.lstsq(powers, np.log(mean))[0]) - mean) / scale
        if off @ off < len(off) * _MOST_SCATTER**2:
            return
    # Tissues differ along the first two principal components, and the rest is noise.
    rest = np.linalg.svd(signals - mean, compute_uv=False)[2:]
    variance = rest @ rest / ((len(signals) - 3) * (len(tsl_ms) - 3))
    error = math.sqrt(variance / len(signals) * np.mean(scale**-2))
    allowed = max(_MOST_SCATTER, _STANDARD_ERRORS * error)
    if (scatter := _scatter(times, mean, scale)) > allowed:
        raise InputError(
            f"images: are not one decay: at {listed(tsl_ms)}, the tissue's mean signal strays {scatter:.0%} "
            "from the nearest falling curve. If some images have a T2 preparation, as in MAPSS, give "
            "t2_prep_ms for each; if the spin-lock frequency varies, give spin_lock_hz for each. Else check "
            "the order of tsl_ms, leave faulty images out with skip, or fit them anyway with t2_prep_ms=0."
        )


def _bright_signals(images: NDArray[Any], inside: NDArray[np.bool_] | None) -> NDArray[np.float64]:
    """`(voxels, n)`: a sample of the bright voxels, each over its mean. Complex ones as magnitudes."""
    grid = images.shape[:-1]
    voxels = math.prod(grid) if inside is None else int(np.count_nonzero(inside))
    count = min(math.prod(grid), _SAMPLED_VOXELS * math.prod(grid) // max(voxels, 1))
    if inside is not None and count > voxels:
        chosen = np.flatnonzero(inside)[:: 1 + voxels // _SAMPLED_VOXELS]
    else:
        chosen = np.arange(count) * _STRIDE % math.prod(grid)
    index = np.unravel_index(chosen, grid)
    signals = images[index] if inside is None else images[index][inside[index]]
    signals = (np.abs(signals) if images.dtype.kind == "c" else signals).astype(np.float64)
    signals = signals[(np.abs(signals) < np.finfo(np.float32).max).all(axis=1)]
    level = signals.sum(axis=1) / images.shape[-1]
    if not len(levels := np.sort(np.abs(level[level != 0]))):
        return np.empty((0, images.shape[-1]))
    typical = levels[(len(levels) - 1) * _TISSUE_PERCENTILE // 100]
    # Each voxel counts the same, so that a few wild ones cannot decide.
    bright = np.abs(level) > _BRIGHT_SHARE * typical
    return np.asarray(signals[bright] / level[bright, None])


def _scatter(times: NDArray[np.float64], mean: NDArray[np.float64], scale: NDArray[np.float64]) -> float:
    """The least RMS of residual / `scale`, without the worst image."""
    from scipy.optimize import nnls

    # Exponentials or, for decays that start flat, slow Gaussians. Mixing the two could follow a zigzag.
    families = np.exp(-np.outer(times, _RATES)), np.exp(-(np.outer(times, _RATES[_RATES < 5]) ** 2))
    offsets, target, norms = np.tile([1, -1], (len(times), 1)), mean / scale, []
    for family, left_out in itertools.product(families, range(len(times))):
        curves = np.hstack([family, offsets]) / scale[:, None]
        norms.append(nnls(np.delete(curves, left_out, 0), np.delete(target, left_out), maxiter=10_000)[1])
    return float(min(norms)) / math.sqrt(len(times) - 1)
