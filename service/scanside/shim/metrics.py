"""How even a field is over a set of voxels."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import kernel
from scanside.shim.cost import NULL_LEVEL

NULL_FRACTION = 0.6


class Voxels(NamedTuple):
    offsets: NDArray[np.int64]
    places: NDArray[np.int64]
    """See `Maps.locate` for both."""
    weight: NDArray[np.float64]
    pattern: NDArray[np.float64]
    """The field wanted, at a weighted mean of 1."""


class Spread(NamedTuple):
    """All but `mean` are of `g`, the field over its mean, and `t`, the pattern. Means are weighted."""

    mean: float
    cov: float
    pattern_error: float
    lack: float
    """The mean of `max(NULL_LEVEL · t − g, 0)²`."""
    error_overlap: float
    """The mean of `(g − t) · t`."""
    pattern_energy: float
    null_voxels: int

    def rmse(self, scale: float, wanted_mean: float) -> float:
        mean = scale * self.mean
        offset = mean - wanted_mean
        square = (mean * self.pattern_error) ** 2 + offset * (
            2 * mean * self.error_overlap + offset * self.pattern_energy
        )
        return math.sqrt(max(square, 0))


def spread(field: NDArray[np.float64], voxels: Voxels, height: int) -> Spread:
    """`height` is the image's length along y."""
    return Spread(*_spread(field, voxels.weight, voxels.pattern, voxels.places, height + 1))


def count_nulls(low: NDArray[np.bool_]) -> int:
    """The voxels of an `(x, y, z)` mask that survive an in-plane opening with the 3×3 cross."""
    places = np.flatnonzero(np.pad(np.moveaxis(low, 2, 0), ((0, 0), (0, 1), (0, 1))))
    return _count_opened(places, len(places), low.shape[1] + 1)


@kernel
def _spread(field: Any, weight: Any, pattern: Any, places: Any, row_length: int) -> Any:
    summed = summed_weight = 0.0
    for voxel in range(len(field)):
        summed += weight[voxel] * field[voxel]
        summed_weight += weight[voxel]
    gain = summed_weight / summed if summed > 0 else 0.0
    variance = error = lack = overlap = energy = 0.0
    low, count = np.empty(len(field), np.int64), 0
    for voxel in range(len(field)):
        g, wanted, share = field[voxel] * gain, pattern[voxel], weight[voxel] * (1 / summed_weight)
        under = max(NULL_LEVEL * wanted - g, 0.0)
        variance += share * (g - 1) * (g - 1)
        error += share * (g - wanted) * (g - wanted)
        lack += share * under * under
        overlap += share * (g - wanted) * wanted
        energy += share * wanted * wanted
        low[count] = places[voxel]
        count += g < NULL_FRACTION * wanted
    nulls = _count_opened(low, count, row_length)
    return summed / summed_weight, math.sqrt(variance), math.sqrt(error), lack, overlap, energy, nulls


@kernel
def _count_opened(places: Any, count: int, row_length: int) -> int:
    """Of the first `count` places."""
    if count == 0:
        return 0
    first = last = places[0]
    for index in range(count):
        first, last = min(first, places[index]), max(last, places[index])
    origin = first - row_length
    marks = np.zeros(last + row_length + 1 - origin, np.uint8)
    for index in range(count):
        marks[places[index] - origin] = 1
    kept = 0
    for index in range(count):
        at = places[index] - origin
        if marks[at - 1] and marks[at + 1] and marks[at - row_length] and marks[at + row_length]:
            for place in (at - row_length, at - 1, at, at + 1, at + row_length):
                kept += marks[place] == 1
                marks[place] = 2
    return kept
