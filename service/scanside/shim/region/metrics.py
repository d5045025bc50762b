"""How even a field is over a set of voxels."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import Reals
from scanside.runtime.kernels import inline, kernel, next_tile
from scanside.runtime.run import Run, Turn
from scanside.shim.region.blocks import Mask
from scanside.shim.region.subject import Voxels
from scanside.shim.sqp.cost import NULL_LEVEL

NULL_FRACTION = 0.6


class Moments(NamedTuple):
    """Each holds a weighted mean per region. `g` is the field over its mean, and `t` the pattern."""

    mean: Reals
    """Of the field itself."""
    cov: Reals
    pattern_error: Reals
    """The root of the mean of `(g − t)²`."""
    lack: Reals
    """The mean of `max(NULL_LEVEL · t − g, 0)²`."""
    error_overlap: Reals
    """The mean of `(g − t) · t`."""
    pattern_energy: Reals
    """The mean of `t²`."""
    least: Reals
    """The lowest `g / t`."""
    nulls: Reals
    """How many voxels are nulls, against this mean."""

    def squared_error(self, scale: Reals, wanted_mean: Reals | float) -> Reals:
        """Returns the mean squared difference of `scale` times the field and the pattern at that mean."""
        mean = scale * self.mean
        offset = mean - wanted_mean
        square = (mean * self.pattern_error) ** 2 + offset * (
            2 * mean * self.error_overlap + offset * self.pattern_energy
        )
        return np.maximum(square, 0)


def moments(field: Reals, voxels: Voxels, among: Mask, run: Run) -> Moments:
    """Returns the moments of a field that has one value per voxel. They are 1 outside the regions `among`."""
    table, (regions,) = np.ones((len(Moments._fields), len(among))), among.nonzero()
    given = (voxels.bounds, field, voxels.weight, voxels.pattern, voxels.places, voxels.row_length)
    run.share(_moments_of_each, len(regions), regions, *given, table)
    return Moments(*table)


def null_voxels(field: Reals, voxels: Voxels, of: Moments, means: Reals, run: Run) -> NDArray[np.int64]:
    """Counts each region's voxels under `NULL_FRACTION` of the pattern at its mean, after `null_mask`."""
    levels, counts = NULL_FRACTION * means, np.zeros(len(means), np.int64)
    (regions,) = (of.least * of.mean < levels).nonzero()
    given = (voxels.bounds, field, voxels.pattern, levels, voxels.places, voxels.row_length)
    run.share(_count_nulls, len(regions), regions, *given, counts)
    return counts


def null_mask(low: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Returns the voxels of an `(x, y, z)` mask that survive an in-plane opening with the 3×3 cross."""
    planes = np.ascontiguousarray(np.pad(np.moveaxis(low, 2, 0), ((0, 0), (0, 1), (0, 1))))
    places, nulls = np.flatnonzero(planes), np.zeros_like(planes)
    nulls.flat[_nulls(np.zeros(len(places)), np.ones(len(places)), 1.0, places, planes.shape[2])] = True
    return np.moveaxis(nulls[:, :-1, :-1], 0, 2)


@kernel
def _moments_of_each(
    turn: Turn,
    regions: NDArray[np.intp],
    bounds: NDArray[np.int64],
    field: Reals,
    weight: Reals,
    pattern: Reals,
    places: NDArray[np.int64],
    row_length: int,
    table: Reals,
) -> None:
    while True:
        tile = next_tile(turn)
        if tile < 0:
            return
        own, column = slice(bounds[regions[tile]], bounds[regions[tile] + 1]), table[:, regions[tile]]
        found = _moments(field[own], weight[own], pattern[own])
        for row, moment in enumerate(found):
            column[row] = moment
        level, has_lows = NULL_FRACTION * found[0], found[-1] < NULL_FRACTION
        column[-1] = len(_nulls(field[own], pattern[own], level, places[own], row_length)) if has_lows else 0


@kernel
def _count_nulls(
    turn: Turn,
    regions: NDArray[np.intp],
    bounds: NDArray[np.int64],
    field: Reals,
    pattern: Reals,
    levels: Reals,
    places: NDArray[np.int64],
    row_length: int,
    counts: NDArray[np.int64],
) -> None:
    while True:
        tile = next_tile(turn)
        if tile < 0:
            return
        region = regions[tile]
        own = slice(bounds[region], bounds[region + 1])
        counts[region] = len(_nulls(field[own], pattern[own], levels[region], places[own], row_length))


@inline
def _moments(field: Reals, weight: Reals, pattern: Reals) -> tuple[float, ...]:
    summed = summed_weight = 0.0
    for voxel in range(len(field)):
        summed += weight[voxel] * field[voxel]
        summed_weight += weight[voxel]
    gain = summed_weight / summed if summed > 0 else 0.0
    variance = error = lack = overlap = energy = 0.0
    least = math.inf
    for voxel in range(len(field)):
        g, wanted, share = field[voxel] * gain, pattern[voxel], weight[voxel] * (1 / summed_weight)
        under = max(NULL_LEVEL * wanted - g, 0.0)
        variance += share * (g - 1) * (g - 1)
        error += share * (g - wanted) * (g - wanted)
        lack += share * under * under
        overlap += share * (g - wanted) * wanted
        energy += share * wanted * wanted
        if g < least * wanted:
            least = g / wanted
    return summed / summed_weight, math.sqrt(variance), math.sqrt(error), lack, overlap, energy, least


@kernel
def _nulls(
    field: Reals,
    pattern: Reals,
    level: float,
    places: NDArray[np.int64],
    row_length: int,
) -> NDArray[np.int64]:
    """Returns those of the rising `places` that are nulls."""
    low, count = np.empty(len(field), np.int64), 0
    for voxel in range(len(field)):
        low[count] = places[voxel]
        count += field[voxel] < level * pattern[voxel]
    if count == 0:
        return low[:0]
    origin = low[0] - row_length
    marks = np.zeros(low[count - 1] + row_length + 1 - origin, np.uint8)
    for index in range(count):
        marks[low[index] - origin] = 1
    for index in range(count):
        at = low[index] - origin
        if marks[at - 1] and marks[at + 1] and marks[at - row_length] and marks[at + row_length]:
            for place in (at - row_length, at - 1, at, at + 1, at + row_length):
                marks[place] = 2
    kept = 0
    for index in range(count):
        low[kept] = low[index]
        kept += marks[low[index] - origin] == 2
    return low[:kept]
