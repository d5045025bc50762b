"""A smooth map of the noise's variance, from rough estimates at scattered places.

The map is built from coarse to fine. Each step smooths what the map so far leaves unexplained, and keeps as
much of that as stands out from the estimates' own scatter (a Wiener filter). So the map has the detail that
the data support, and no more.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import inline, kernel
from scanside.runtime.simd.lanes import keep_loops_plain
from scanside.t1rho.ranks import weighted_median

Array = NDArray[np.float64]

# Cells along an axis in the plane and across it: while the map is built, and as the fit reads it.
_CELLS, _FINE_CELLS = (32, 8), (128, 12)
_LOCAL_CELLS = (5, 2)
# The SD of each step's Gaussian, in the plane and across it, as a share of the tissue's extent.
_WIDTHS = ((1 / 4, 9), (1 / 8, 9), (9, 1 / 8), (1 / 8, 1 / 4), (1 / 16, 9), (1 / 16, 1 / 5), (1 / 32, 9))
_STEPS_PER_WIDTH = 2
# The partitions in which the noise is tested for being the same everywhere.
_PARTITIONS = ((2, 1), (3, 3), (7, 1))
# In standard errors: variation counts from here on.
_SIGNIFICANT = 4.0
# An estimate this many SDs above the map straddles an edge of some misfit, and is left out.
_OUTLYING = 4.0
# As a natural logarithm of variance: no estimate pulls the map by more than this in one step.
_LARGEST_PULL = 1.2


class Estimates(NamedTuple):
    """One positive, unbiased estimate of σ² per place."""

    variances: Array
    freedom: Array
    """Their degrees of freedom, were the noise independent."""
    places: Array
    """`(axes, estimates)`, in voxels."""
    overlap: float
    """How many estimates share a voxel's noise, on average: 1 or more."""


class Field(NamedTuple):
    """Values on a coarse grid over the images' own."""

    values: NDArray[np.float32]
    cells: tuple[NDArray[np.intp], ...]
    """Per axis, the cell of each voxel along it."""

    def at(self, index: NDArray[np.intp]) -> NDArray[np.float32]:
        """The values at an index into the images' grid, `(axes, ...)`."""
        return np.asarray(self.values[*map(np.ndarray.take, self.cells, index)])


def typical(variances: Array, freedom: Array) -> float:
    """The mean of estimates of one variance, without those that are too high to be chance."""
    level = weighted_median(variances, freedom)
    # A χ²'s cube root is nearly normal (Wilson and Hilferty). Correlation widens it, so measure its SD.
    scores = (np.cbrt(variances / level) - 1) * np.sqrt(freedom)
    kept = scores <= _OUTLYING * 1.4826 * weighted_median(np.abs(scores), freedom)
    return float(variances[kept] @ freedom[kept] / freedom[kept].sum())


def varies(estimates: Estimates, plane: list[int]) -> bool:
    """Whether parts of the tissue differ in noise by more than chance: an analysis of variance."""
    weights = estimates.freedom
    pulls = _pulls(np.log(estimates.variances), weights)
    total, box, weighted = weights @ np.square(pulls), _box(estimates.places), weights * pulls
    for partition in _PARTITIONS:
        sizes = [partition[axis not in plane] for axis in range(len(estimates.places))]
        cells = _cells_of(estimates.places, *box, np.array(sizes))
        sums, counts = np.bincount(cells, weighted), np.bincount(cells, weights)
        sums, counts = sums[counts > 0], counts[counts > 0]
        groups, between = counts.size, sums @ (sums / counts)
        if 1 < groups < len(pulls) / 8:
            chance = estimates.overlap * (total - between) * (groups - 1) / (len(pulls) - groups)
            spread = 2 / (9 * (groups - 1))
            if between > chance * (1 - spread + _SIGNIFICANT * math.sqrt(spread)) ** 3:
                return True
    return False


def local_means(estimates: Estimates, places: Array, plane: list[int]) -> Array:
    """A quick, coarse σ² at `places`, `(axes, n)`: the geometric mean of the estimates around, rescaled."""
    sizes = [_LOCAL_CELLS[axis not in plane] for axis in range(len(places))]
    places, count = np.concatenate([estimates.places, places], axis=1), estimates.freedom.size
    cells = _cells_of(places, *_box(places), np.array(sizes))
    own, wanted = cells[:count], cells[count:]
    logs, weights = np.log(estimates.variances), estimates.freedom
    sums, counts = (np.bincount(own, each, math.prod(sizes)) for each in (weights * logs, weights))
    # One average estimate more in each cell fills those that have none.
    means = np.exp((sums + weights @ logs / count) / (counts + weights.sum() / count))
    return np.asarray(means[wanted] * typical(estimates.variances / means[own], weights))


def variance_map(estimates: Estimates, shape: tuple[int, ...], plane: list[int]) -> Field:
    """σ² over a grid of this `shape`. Beyond the estimates' bounding box, it stays as at its faces."""
    places, weights, logs = estimates.places, estimates.freedom, np.log(estimates.variances)
    low, extent = _box(places)
    across = [axis not in plane for axis in range(len(shape))]
    sizes = [min(_CELLS[kind], round(span)) for kind, span in zip(across, extent, strict=True)]
    cells, count, summed = _cells_of(places, low, extent, np.array(sizes)), math.prod(sizes), weights.sum()
    mass, field = np.bincount(cells, weights, count), np.zeros(count)
    for widths in _WIDTHS:
        kernels = [_gaussian(size, widths[kind]) for size, kind in zip(sizes, across, strict=True)]
        # The added weight lets a correction fade where there is no tissue.
        support = _along_axes(mass, kernels) + summed / weights.size
        uncertainty = _along_axes(mass, [kernel * kernel for kernel in kernels]) / np.square(support)
        for _ in range(_STEPS_PER_WIDTH):
            pulls = _pulls(logs - field[cells], weights)
            chance = estimates.overlap * (weights @ np.square(pulls)) / pulls.size * uncertainty + 1e-12
            correction = _along_axes(np.bincount(cells, weights * pulls, count), kernels) / support
            real = max((np.square(correction) - chance) @ mass / summed, 0.0)
            # A lone peak can be real where the rest is flat.
            real_here = np.maximum(np.square(correction) - _SIGNIFICANT**2 / 2 * chance, real)
            field += correction * real_here / (real_here + chance)
    field += math.log(typical(np.exp(logs - field[cells]), weights))

    fine = [min(_FINE_CELLS[kind], round(span)) for kind, span in zip(across, extent, strict=True)]
    values = np.exp(_along_axes(field, list(map(_interpolation, fine, sizes))), dtype=np.float32)
    spots = zip(shape, low[:, None], extent[:, None], np.array(fine)[:, None], strict=True)
    lines = [_cells_of(np.arange(float(length))[None], *box) for length, *box in spots]
    return Field(values.reshape(fine), tuple(lines))


@kernel
def _pulls(logs: Array, weights: Array) -> Array:
    """Logarithms about their mean, limited so that a few wild ones do not count (Huber's estimate)."""
    keep_loops_plain()
    centre, pulls = 0.0, np.empty(len(logs))
    for limit in (math.inf, _LARGEST_PULL, _LARGEST_PULL):
        pull, weight = 0.0, 0.0
        for at in range(len(logs)):
            pull, weight = pull + weights[at] * _clip(logs[at] - centre, -limit, limit), weight + weights[at]
        centre += pull / weight
    for at in range(len(logs)):
        pulls[at] = _clip(logs[at] - centre, -_LARGEST_PULL, _LARGEST_PULL)
    return pulls


@inline
def _clip(number: float, low: float, high: float) -> float:
    number = number if number > low else low
    return number if number < high else high


def _box(places: Array) -> tuple[Array, Array]:
    """The low corner and the extent of the box around the places, in voxels."""
    low = places.min(axis=1) - 0.5
    return low, places.max(axis=1) + 0.5 - low


@kernel
def _cells_of(places: Array, low: Array, extent: Array, sizes: NDArray[np.intp]) -> NDArray[np.intp]:
    """Each place's cell, as a flat index into a grid of these sizes over a box. Outside it, the nearest."""
    keep_loops_plain()
    cells = np.zeros(places.shape[1], np.intp)
    for axis in range(len(sizes)):
        size, per_voxel = sizes[axis], sizes[axis] / extent[axis]
        for at in range(len(cells)):
            cells[at] = cells[at] * size + int(
                _clip((places[axis, at] - low[axis]) * per_voxel, 0.0, size - 1.0)
            )
    return cells


@lru_cache(maxsize=64)
def _gaussian(size: int, share: float) -> Array:
    """`(size, size)`: smoothing with an SD that is this share of the size."""
    gaps = np.subtract.outer(np.arange(size), np.arange(size))
    return np.exp(-0.5 * np.square(gaps / (share * size)))


def _interpolation(fine: int, coarse: int) -> Array:
    """`(fine, coarse)`: linear interpolation between the centres of cells that span the same length."""
    centres = np.clip((np.arange(fine) + 0.5) * coarse / fine - 0.5, 0, coarse - 1)
    gaps: Array = np.abs(np.subtract.outer(centres, np.arange(coarse)))
    return (1 - gaps).clip(0)


def _along_axes(values: NDArray[np.number], matrices: list[Array]) -> Array:
    """Applies one matrix along each axis of a grid, which is flat before and after."""
    for matrix in matrices:
        values = values.reshape(matrix.shape[1], -1).T @ matrix.T
    return np.asarray(values.ravel(), np.float64)
