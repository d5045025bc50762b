"""Compares the residuals along each segment.

Misfit repeats from one voxel to the next and noise does not, so the difference of two residuals a few voxels
apart holds the noise alone. Half its mean square, as a function of their distance, is the variogram.
"""

import math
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
    dot,
    entry,
    read,
    sum_over_rows,
    total,
    where,
    write,
)
from scanside.t1rho.noise.segments import LENGTH, SIDE_BY_SIDE, Segments

LONGEST_LAG = 6
LAGS = np.arange(1, LONGEST_LAG + 1)
"""The distances, in voxels, at which residuals are compared."""

# In standard deviations.
_JUMP = 3.8


class Variogram(NamedTuple):
    """Sums over each segment's pairs of tissue voxels. The last axis of every field is the segments."""

    squares: Floats
    """`(LAGS, segments)`: the squared differences of the residuals, over all images."""
    freedom: Floats
    """`(LAGS, segments)`: their degrees of freedom. Independent noise makes `squares` σ² times this."""
    power: Floats
    """`(images, segments)`: the tissue's mean squared signal."""
    repeating: Floats
    """The squared length of the tissue's mean residual: its misfit, and a little noise."""
    centres: NDArray[np.float64]
    """`(axes of the grid, segments)`: the tissue's mean position, in voxels."""
    axes: NDArray[np.intp]

    def paired(self) -> "Variogram":
        """The segments that have two tissue voxels side by side."""
        kept = self.freedom[0] > 0
        return Variogram(*[field.compress(kept, axis=-1) for field in self])


def variogram(
    segments: Segments,
    signals: Floats,
    residuals: Floats,
    spare: Floats,
    tissue: NDArray[np.bool_],
    *,
    without_edges: bool = False,
) -> Variogram:
    """`signals` and `residuals` are finite, `(images, LENGTH, segments)`; the others lack the first axis.

    `spare` is each voxel's degrees of freedom: its values less its free parameters. `without_edges` leaves
    out the segments whose residuals jump between two voxels by far more than between the others, as at the
    rim of a fault. That test takes no notice of scale, so it does not bias σ.
    """
    (images, _, count), limit = signals.shape, math.inf
    if without_edges:
        # A χ² over its mean, by Wilson and Hilferty's approximation.
        spread = math.sqrt(2 * LENGTH * segments.drawn / (9 * spare[:, : segments.drawn].sum()))
        limit = (1 - spread * spread + _JUMP * spread) ** 3
    sums, power = np.empty((2 * LONGEST_LAG + 2, count), np.float32), np.empty((images, count), np.float32)
    by_row = signals.reshape(-1, count), residuals.reshape(-1, count)
    compiled(_compare, SIDE_BY_SIDE)(sums, power, *by_row, spare, tissue.astype(np.float32), table(limit))
    starts = segments.grid_index[:, 0]
    centres = starts + (segments.axes == np.arange(len(starts))[:, None]) * sums[-1]
    return Variogram(sums[:LONGEST_LAG], sums[LONGEST_LAG:-2], power, sums[-2], centres, segments.axes)


def joined(parts: list[Variogram]) -> Variogram:
    """The segments of all the parts as one variogram."""
    return Variogram(*[np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)])


def _compare(
    sums: Rows, power: Rows, signals: Rows, residuals: Rows, spare: Rows, tissue: Rows, limit: Rows
) -> None:
    """The program for one segment. `sums` gets the squares, the freedom, `repeating` and the mean place."""
    places, lags = range(LENGTH), range(1, LONGEST_LAG + 1)

    def along(array: Rows, image: Number) -> Vector:
        return tuple(entry(array, image, place, LENGTH) for place in places)

    def squared_gaps(values: Vector, lag: int) -> Vector:
        gaps = [later - earlier for earlier, later in zip(values, values[lag:], strict=False)]
        return tuple(gap * gap for gap in gaps)

    def pairs(counted: Vector, lag: int) -> list[Number]:
        return [earlier * later for earlier, later in zip(counted, counted[lag:], strict=False)]

    counted = read(tissue, tuple(places))
    gaps = sum_over_rows(power, lambda image: squared_gaps(along(residuals, image), 1), (0.0,) * (LENGTH - 1))
    jumps = [gap * pair for gap, pair in zip(gaps, pairs(counted, 1), strict=True)]
    largest = reduce(at_least, jumps)
    crosses_an_edge = largest * (total(pairs(counted, 1)) - 1) > limit[0] * (total(jumps) - largest)
    counted = where(crosses_an_edge, (0.0,) * LENGTH, counted)
    share = 1 / at_least(total(counted), 1.0)

    def terms(image: Number) -> Vector:
        left, signal = along(residuals, image), along(signals, image)
        power[image] = share * dot(counted, (value * value for value in signal))
        mean = share * dot(counted, left)
        return (*(dot(pairs(counted, lag), squared_gaps(left, lag)) for lag in lags), mean * mean)

    *squares, repeating = sum_over_rows(power, terms, (0.0,) * (LONGEST_LAG + 1))
    freedom = (
        dot(pairs(counted, lag), (spare[place] + spare[place + lag] for place in places[:-lag]))
        for lag in lags
    )
    write(sums, (*squares, *freedom, repeating, share * dot(counted, places)))
