"""How alike the noise is in neighbouring voxels, and what that does to a mean over many.

Scanners zero-fill and filter k-space, so along each axis the noise's spectrum is taken as a band with a
Gaussian taper: S(f) = exp(−taper · (2f / band)²) for |f| < band / 2, in cycles per voxel. The correlation
ρ(d) is its cosine transform. The variogram is then σ² (1 − ρ(d)), plus about m·d² from smooth misfit.
"""

import math
from functools import cache, reduce

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import inline, kernel
from scanside.runtime.simd.lanes import keep_loops_plain
from scanside.t1rho.noise.variogram import LAGS

Array = NDArray[np.float64]

REACH = 8
"""Voxels further apart than this along an axis count as independent."""
WHITE: NDArray[np.float64] = np.eye(REACH + 1)[0]
"""ρ at 0 to `REACH` voxels, of noise with no correlation."""

_BANDS, _TAPERS = np.linspace(1, 0.2, 33), (0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 9)
# Noise whose correlation is still over this at four voxels could not be told from misfit.
_MOST_AT_FOUR = 0.3
# A correlation counts from this many standard errors on, and from this value on.
_SIGNIFICANT, _LEAST = 3.5, 0.04
_NEGLIGIBLE = 0.003
_SAMPLED_VOXELS = 400


@cache
def _candidates() -> NDArray[np.float64]:
    """`(spectra, REACH + 1)`: ρ for each band and taper, the white one first."""
    across = (np.arange(32) + 0.5) / 32
    waves = np.cos(np.pi * _BANDS[:, None, None] * np.arange(REACH + 1)[:, None] * across)
    spectra = np.exp(-np.outer(np.square(across), _TAPERS))
    curves: NDArray[np.float64] = np.moveaxis(waves @ (spectra / spectra.sum(axis=0)), 1, 2)
    curves = curves.reshape(-1, REACH + 1)
    return np.ascontiguousarray(curves[curves[:, 4] < _MOST_AT_FOUR])


def fit_correlation(
    squares: NDArray[np.floating], freedom: NDArray[np.floating], *, in_sigmas: bool = False
) -> NDArray[np.float64]:
    """ρ at 0 to `REACH` voxels along one axis, from the sums of its variogram at `LAGS`.

    With `in_sigmas` the squares are in units of σ², so that even one lag tells the correlation.
    """
    if not (freedom[0] > 0 and squares[0] > 0) or np.count_nonzero(freedom) < (1 if in_sigmas else 4):
        return WHITE
    measured = squares / np.where(freedom > 0, freedom, 1)
    # Each lag counts by its relative error.
    weights = np.sqrt(freedom) / np.maximum(measured, measured[0])
    misfit = LAGS**2 * weights
    arrays = _candidates(), weights, measured * weights, misfit / math.sqrt(misfit @ misfit)
    best: NDArray[np.float64] = _candidates()[_best_spectrum(*arrays, in_sigmas)]
    return best if best[1] > max(_LEAST, _SIGNIFICANT * math.sqrt(4 / freedom[0])) else WHITE


@kernel
def _best_spectrum(curves: Array, weights: Array, target: Array, misfit: Array, in_sigmas: bool) -> int:
    """The curve whose weighted variogram, with some positive share of the unit vector `misfit`, fits best."""
    keep_loops_plain()
    best, lowest, noise = 0, math.inf, np.empty(len(target))
    target_energy, target_misfit = _dot(target, target), _dot(target, misfit)
    for number in range(len(curves)):
        for at in range(len(noise)):
            noise[at] = (1 - curves[number, 1 + at]) * weights[at]
        energy, overlap, noise_misfit = _dot(noise, noise), _dot(noise, target), _dot(noise, misfit)
        level = 1.0
        if not in_sigmas:
            # The level that suits the spectrum, with misfit if that comes out positive and else without.
            level = (overlap - noise_misfit * target_misfit) / (energy - noise_misfit**2)
            level = max(level if target_misfit > level * noise_misfit else overlap / energy, 0.0)
        left = target_energy - 2 * level * overlap + level * level * energy
        # Of spectra that fit alike, as all do with a single lag, take the one that misfit helps least.
        cost = left - max(target_misfit - level * noise_misfit, 0.0) ** 2 + 1e-3 * in_sigmas * left
        if cost < lowest:
            best, lowest = number, cost
    return best


@inline
def _dot(first: Array, second: Array) -> float:
    summed = 0.0
    for at in range(len(first)):
        summed += first[at] * second[at]
    return summed


def independent_lags(correlation: NDArray[np.float64]) -> NDArray[np.intp]:
    """The places in `LAGS` of the two shortest distances at which the noise is nearly independent."""
    return (correlation[LAGS] < _MOST_AT_FOUR).nonzero()[0][:2]


def variance_inflation(index: tuple[NDArray[np.intp], ...], correlation: NDArray[np.float64]) -> float:
    """The variance of the mean over the voxels at `index`, over what independent noise would give.

    That is the mean over voxels v of Σ_w ρ(v − w), here over a sample of v. `correlation` is
    `(axes, REACH + 1)`, and ρ is the product of the axes'.
    """
    if not correlation[:, 1].any() or len(index[0]) < 2:
        return 1.0
    reach = np.arange(-REACH, REACH + 1)
    weights = reduce(np.multiply.outer, correlation[:, np.abs(reach)])
    # Half of the offsets serve, since ρ is even.
    near = np.argwhere(np.abs(weights) > _NEGLIGIBLE)
    near = near[len(near) // 2 + 1 :]
    # In a box with a margin, no offset wraps round to another line.
    places = [axis - axis.min() for axis in index]
    is_member = np.zeros([int(axis.max()) + REACH + 1 for axis in places], bool)
    strides = np.array(is_member.strides)
    members = np.sort(strides @ places)
    is_member.ravel()[members] = True
    count = min(len(members), _SAMPLED_VOXELS)
    sample = members[np.random.default_rng(0).choice(len(members), count, replace=False)]
    found = is_member.take(((near - REACH) @ strides)[:, None] + sample, mode="clip")
    return max(1 + 2 * float(weights[tuple(near.T)] @ found.sum(axis=1)) / count, 1.0)
