"""Finds air in magnitude images, and from it the number of channels that make their noise floor.

In a root sum of squares over n channels, air's squared magnitude is Gamma distributed with shape n and mean
2nσ². Each image's share of a voxel's summed squares is then Dirichlet distributed, whatever σ is, and over N
images the shares' squares sum to (n + 1) / (Nn + 1) on average. So n comes out right even where σ varies or
neighbours' noise is correlated. Ghosts that decay and blanked values both lower it, which is the safe side.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.t1rho.noise.level import typical
from scanside.t1rho.noise.segments import LENGTH
from scanside.t1rho.options import MOST_COILS

# Under this, the values scatter more than any magnitude of noise does.
_FEWEST_COILS = 0.75
_FEWEST_SEGMENTS = 8
# In standard errors of one segment: how much it may decay, and how much the median of them all may.
_FLAT_SEGMENT, _FLAT_MEDIAN = 3.0, 0.6
# Air is the dimmest of what is flat: up to this many times the power of the dimmest tenth.
_DIM = 2.0
# No voxel of a segment of air is brighter than its mean by this many SDs.
_EVEN = 3.5


class Air(NamedTuple):
    """What the air of a series shows."""

    coils: float
    """The effective number of channels, 1 or more."""
    variance: float
    """σ² there, per real component of one channel, in the signals' unit."""


def flat_segments(signals: NDArray[np.float32], elapsed_ms: NDArray[np.float64]) -> NDArray[np.float32]:
    """Of the segments that could be air, `(4, segments)`: their power, scatter, decay and peak.

    `signals` is `(images, LENGTH, segments)`. The scatter is N Σ share² − 1, which is (N − 1) / (Nn + 1) for
    air. The decay is in standard errors. The peak is the brightest voxel's power over the mean.
    """
    images = len(signals)
    # Squares of squares must fit float32, and a voxel this far from the tissue's level is not air.
    power = np.square(signals.clip(-1e4, 1e4))
    sums = power.sum(axis=0)
    usable = (signals.min(axis=(0, 1)) >= 0) & (sums.min(axis=0) > 1e-15)
    shares = np.divide(power, np.fmax(sums, 1e-15), out=power)
    scatter = images * np.einsum("ils,ils->s", shares, shares) / LENGTH - 1
    order = np.sign(np.median(elapsed_ms) - elapsed_ms)
    contrast = (order - order.mean()).astype(np.float32)
    # Each share's variance is the excess scatter over N², and they sum to 1.
    error = np.sqrt(np.maximum(scatter, 1e-12) * (contrast @ contrast) / (images * (images - 1) * LENGTH))
    decay = contrast @ shares.sum(axis=1) / (LENGTH * error)
    flat = usable & (np.abs(decay) < _FLAT_SEGMENT) & (scatter > (images - 1) / (2 * images * MOST_COILS))
    mean = np.fmax(sums.sum(axis=0) / LENGTH, 1e-15)
    return np.array([mean / images, scatter, decay, sums.max(axis=0) / mean]).compress(flat, axis=1)


def measure_air(flat: NDArray[np.float32], images: int) -> Air | None:
    """The air among the columns of `flat_segments`, or None if they do not behave as air does."""
    if flat.shape[1] < _FEWEST_SEGMENTS:
        return None
    dim = flat[0] <= _DIM * np.sort(flat[0])[flat.shape[1] // 10]
    # A segment that ends in tissue can still be dim and flat. A voxel's power has this relative SD in air.
    spread = np.sqrt(np.median(flat[1, dim]) / (images - 1))
    power, scatter, decay, _ = flat[:, dim & (flat[3] < 1 + _EVEN * spread)].astype(np.float64)
    if len(power) < _FEWEST_SEGMENTS:
        return None
    coils = ((images - 1) / typical(scatter, np.ones(len(scatter))) - 1) / images
    if not _FEWEST_COILS < coils < MOST_COILS:
        return None
    if abs(np.median(decay)) > _FLAT_MEDIAN + 2 / np.sqrt(len(decay)):
        return None
    coils = max(coils, 1.0)
    return Air(coils, float(power.mean()) / (2 * coils))
