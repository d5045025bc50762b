"""Finds air in magnitude images, and from it the number of channels that make their noise floor.

In a root sum of squares over n channels, air's squared magnitude is Gamma distributed with shape n and mean
2nσ². Each image's share of a voxel's summed squares is then Dirichlet distributed, whatever σ is, and over N
images the shares' squares sum to (n + 1) / (Nn + 1) on average. So n comes out right even where σ varies or
neighbours' noise is correlated. Ghosts that decay and blanked values both lower it, which is the safe side.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.simd.algebra import Vector
from scanside.runtime.simd.cpu import Floats, compiled, table
from scanside.runtime.simd.language import (
    Number,
    Rows,
    at_least,
    at_most,
    clip,
    dot,
    entry,
    read,
    sqrt,
    sum_over_rows,
    total,
    where,
    write,
)
from scanside.t1rho.noise.level import typical
from scanside.t1rho.noise.segments import LENGTH, SIDE_BY_SIDE
from scanside.t1rho.options import MOST_COILS
from scanside.t1rho.ranks import median

# Under this, the values scatter more than any magnitude of noise does.
_FEWEST_COILS = 0.75
_FEWEST_SEGMENTS = 8
# In standard errors of one segment: how much it may decay, and how much the median of them all may.
_FLAT_SEGMENT, _FLAT_MEDIAN = 3.0, 0.6
# Air is the dimmest of what is flat: up to this many times the power of the dimmest tenth.
_DIM = 2.0
# No voxel of a segment of air is brighter than its mean by this many SDs.
_EVEN = 3.5
_FAINTEST = 1e-15


class Air(NamedTuple):
    """What the air of a series shows."""

    coils: float
    """The effective number of channels, 1 or more."""
    variance: float
    """σ² there, per real component of one channel, in the signals' unit."""


def flat_segments(signals: Floats, unit: float, elapsed_ms: NDArray[np.float64]) -> Floats:
    """`(4, segments)`: their power in `unit`², scatter, decay and peak. The power is 0 if they cannot be air.

    `signals` is `(images, LENGTH × segments)`. The scatter is N Σ share² − 1, which is (N − 1) / (Nn + 1) for
    air. The decay is in standard errors. The peak is the brightest voxel's power over the mean.
    """
    images, order = len(signals), np.sign(median(elapsed_ms) - elapsed_ms)
    contrast = order - order.sum() / images
    found = np.empty((4, signals.shape[1] // LENGTH), np.float32)
    if found.size:
        shared = table(unit, images, contrast @ contrast)
        compiled(_describe, SIDE_BY_SIDE)(
            found, signals.reshape(images * LENGTH, -1), table(*contrast), shared
        )
    return found


def _describe(out: Rows, signals: Rows, contrast: Rows, shared: Rows) -> None:
    """The program of `flat_segments` for one segment. `contrast` weighs early images against late ones."""
    unit, images, contrast_energy = read(shared, (0, 0, 0))

    def terms(image: Number) -> tuple[Vector, ...]:
        # Squares of squares must fit float32, and a voxel this far from the tissue's level is not air.
        values = [clip(entry(signals, image, at, LENGTH) / unit, -1e4, 1e4) for at in range(LENGTH)]
        powers = [value * value for value in values]
        negative = total(where(value < 0, 1.0, 0.0) for value in values)
        return (negative,), *((power, power * power, contrast[image] * power) for power in powers)

    (negative,), *voxels = sum_over_rows(contrast, terms, ((0.0,), *[(0.0,) * 3] * LENGTH))
    sums, squares, falls = zip(*voxels, strict=True)
    inverses = [1 / at_least(each, _FAINTEST) for each in sums]
    scatter = images / LENGTH * dot(squares, (each * each for each in inverses)) - 1
    # Each share's variance is the excess scatter over N², and they sum to 1.
    error = sqrt(at_least(scatter, 1e-12) * contrast_energy / (images * (images - 1) * LENGTH))
    decay, mean = dot(falls, inverses) / (LENGTH * error), total(sums) / LENGTH
    usable = (negative < 1) & (reduce(at_most, sums) > _FAINTEST)
    flat = usable & (abs(decay) < _FLAT_SEGMENT) & (scatter > (images - 1) / (2 * MOST_COILS * images))
    write(out, (where(flat, mean / images, 0.0), scatter, decay, reduce(at_least, sums) / mean))


def measure_air(flat: NDArray[np.float32], images: int) -> Air | None:
    """The air among the flat ones of `flat_segments`, or None if they do not behave as air does."""
    if flat.shape[1] < _FEWEST_SEGMENTS:
        return None
    dim = flat[0] <= _DIM * np.sort(flat[0])[flat.shape[1] // 10]
    # A segment that ends in tissue can still be dim and flat. A voxel's power has this relative SD in air.
    spread = np.sqrt(median(flat[1][dim]) / (images - 1))
    power, scatter, decay, _ = flat.compress(dim & (flat[3] < 1 + _EVEN * spread), 1).astype(np.float64)
    if len(power) < _FEWEST_SEGMENTS:
        return None
    coils = ((images - 1) / typical(scatter, np.ones(len(scatter))) - 1) / images
    if not _FEWEST_COILS < coils < MOST_COILS:
        return None
    if abs(median(decay)) > _FLAT_MEDIAN + 2 / np.sqrt(len(decay)):
        return None
    coils = max(coils, 1.0)
    return Air(coils, float(power.mean()) / (2 * coils))
