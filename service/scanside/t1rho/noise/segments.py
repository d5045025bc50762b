"""Samples a grid in short straight segments, and compares the residuals along each.

Misfit repeats from one voxel to the next and noise does not, so the difference of two residuals a few voxels
apart holds the noise alone. Half its mean square, as a function of their distance, is the variogram.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LENGTH = 12
"""Voxels in a segment."""
LAGS = np.arange(1, 7)
"""The distances, in voxels, at which residuals are compared."""

# Multiples of these, modulo 1, fill a cube evenly and never repeat: powers of the root of x⁴ = x + 1.
_STRIDES = 1.2207440846057596 ** -np.arange(1.0, 4.0)
# Under this share of the grid, listing a mask's voxels is quicker than trying points until they hit it.
_SPARSE = 0.02
# Of five segments, two run along each of the grid's two longest axes and one along the third.
_AXIS_RANKS = np.array([0, 1, 0, 1, 2])
# In standard deviations.
_JUMP = 3.8

Index = tuple[NDArray[np.intp], ...]


class Segments(NamedTuple):
    """Straight lines of voxels, each along one axis of the grid."""

    grid_index: Index
    """Per axis, `(LENGTH, segments)`."""
    on_grid: NDArray[np.bool_]
    """`(LENGTH, segments)`. Where an axis is shorter than a segment, its last voxel repeats, and is False."""
    axes: NDArray[np.intp]
    """The axis that each segment runs along."""


class Variogram(NamedTuple):
    """Sums over each segment's pairs of tissue voxels. The last axis of every field is the segments."""

    squares: NDArray[np.float32]
    """`(LAGS, segments)`: the squared differences of the residuals, over all images."""
    freedom: NDArray[np.float32]
    """`(LAGS, segments)`: their degrees of freedom. Independent noise makes `squares` σ² times this."""
    power: NDArray[np.float32]
    """`(images, segments)`: the tissue's mean squared signal."""
    repeating: NDArray[np.float32]
    """The squared length of the tissue's mean residual: its misfit, and a little noise."""
    centres: NDArray[np.float64]
    """`(axes of the grid, segments)`: the tissue's mean position, in voxels."""
    axes: NDArray[np.intp]

    def paired(self) -> "Variogram":
        """The segments that have two tissue voxels side by side."""
        kept = self.freedom[0] > 0
        return Variogram(**{name: field.compress(kept, axis=-1) for name, field in self._asdict().items()})


def in_plane(shape: tuple[int, ...]) -> list[int]:
    """The axes along which neighbours are taken to hold like tissue: the two longest, if long enough."""
    return [axis for axis in _by_length(shape)[:2] if shape[axis] >= min(LENGTH, max(shape))]


def draw(shape: tuple[int, ...], mask: NDArray[np.bool_] | None, count: int, batch: int = 0) -> Segments:
    """Up to `count` segments centred on voxels of `mask`, evenly spread. Each `batch` gives other ones.

    They depend on the grid and the mask alone, not on the memory order.
    """
    share = 1.0 if mask is None else np.count_nonzero(mask) / mask.size
    if mask is not None and share < _SPARSE:
        listed = np.nonzero(mask)
        (chosen,) = _spread((len(listed[0]),), count, batch)
        centres = tuple(axis[chosen] for axis in listed)
    else:
        centres = _spread(shape, math.ceil(count / share), batch)
        if mask is not None:
            hits = mask[centres]
            centres = tuple(axis[hits] for axis in centres)
    by_length = np.array([axis for axis in _by_length(shape) if shape[axis] > 1] or [0])
    pattern = by_length[_AXIS_RANKS[len(by_length) > _AXIS_RANKS]]
    axes = pattern[np.arange(len(centres[0])) % len(pattern)]
    steps, index = np.arange(LENGTH)[:, None], []
    for axis, (centre, size) in enumerate(zip(centres, shape, strict=True)):
        along = axes == axis
        start = np.maximum(np.minimum(centre - LENGTH // 2, size - LENGTH), 0)
        index.append(line := np.minimum(steps, size - 1) * along.astype(np.intp))
        line += np.where(along, start, centre)
    return Segments(tuple(index), steps < np.array(shape)[axes], axes)


def _by_length(shape: tuple[int, ...]) -> list[int]:
    return sorted(range(len(shape)), key=shape.__getitem__, reverse=True)


def _spread(shape: tuple[int, ...], count: int, batch: int) -> Index:
    numbers = np.arange(batch * count, (batch + 1) * count) + 0.5
    turns = (numbers * stride for stride in _STRIDES)
    return tuple(
        ((turn - np.floor(turn)) * size).astype(np.intp) for turn, size in zip(turns, shape, strict=False)
    )


def variogram(
    segments: Segments,
    signals: NDArray[np.float32],
    residuals: NDArray[np.float32],
    spare: NDArray[np.float32],
    tissue: NDArray[np.bool_],
    lags: NDArray[np.intp] = LAGS,
) -> Variogram:
    """`signals` and `residuals` are finite, `(images, LENGTH, segments)`; the others lack the first axis.

    `spare` is each voxel's degrees of freedom: its values less its free parameters.
    """
    counted, squares, freedom = tissue.astype(np.float32), [], []
    for lag in lags:
        pairs = counted[lag:] * counted[:-lag]
        gaps = residuals[:, lag:] - residuals[:, :-lag]
        gaps *= pairs
        squares.append(np.einsum("ils,ils->s", gaps, gaps))
        freedom.append(np.einsum("ls,ls->s", pairs, spare[lag:] + spare[:-lag]))
    weights = counted / np.maximum(counted.sum(axis=0), 1)
    power = np.einsum("ils,ils->is", signals * weights, signals)
    repeating = np.square(np.einsum("ils,ls->is", residuals, weights)).sum(axis=0)
    centres = (np.array(segments.grid_index, np.float64) * weights).sum(axis=1)
    return Variogram(np.array(squares), np.array(freedom), power, repeating, centres, segments.axes)


def crosses_an_edge(
    residuals: NDArray[np.float32], spare: float, tissue: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """For each segment, whether its residuals jump between two voxels by far more than between the others.

    That happens at the rim of a fault. The test takes no notice of scale, so it does not bias σ.
    """
    pairs = tissue[1:] & tissue[:-1]
    gaps = np.diff(residuals, axis=1)
    jumps = np.einsum("ils,ils->ls", gaps, gaps) * pairs
    largest, spread = jumps.max(axis=0), math.sqrt(2 / (9 * spare))
    # A χ² over its mean, by Wilson and Hilferty's approximation.
    limit = (1 - spread * spread + _JUMP * spread) ** 3
    return np.asarray(largest * (pairs.sum(axis=0) - 1) > limit * (jumps.sum(axis=0) - largest))


def joined(parts: list[Variogram]) -> Variogram:
    """The segments of all the parts as one variogram."""
    return Variogram(*(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))
