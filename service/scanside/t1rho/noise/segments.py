"""Samples a grid in short straight segments, evenly spread."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import inline, kernel
from scanside.runtime.simd.lanes import keep_loops_plain
from scanside.t1rho.tiles import Stack

LENGTH = 12
"""Voxels in a segment."""
SIDE_BY_SIDE = 8
"""Segments come in multiples of this, so that their voxels make whole vectors."""

# Multiples of these, modulo 1, fill a cube evenly and never repeat: powers of the root of x⁴ = x + 1.
_STRIDES = 1.2207440846057596 ** -np.arange(1.0, 4.0)
# Under this share of the grid, listing a mask's voxels is quicker than trying points until they hit it.
_SPARSE = 0.02
# Of five segments, two run along each of the grid's two longest axes and one along the third.
_AXIS_RANKS = (0, 1, 0, 1, 2)

Integers = NDArray[np.intp]


class Segments(NamedTuple):
    """Straight lines of voxels, each along one axis of the grid."""

    grid_index: Integers
    """`(axes of the grid, LENGTH, segments)`."""
    positions: Integers
    """`(LENGTH, segments)`, in the stack."""
    on_grid: NDArray[np.bool_]
    """`(LENGTH, segments)`. False in the padding, and where an axis is shorter than a segment."""
    axes: Integers
    """The axis that each segment runs along."""
    drawn: int
    """The count of segments before the padding."""


def in_plane(shape: tuple[int, ...]) -> list[int]:
    """The axes along which neighbours are taken to hold like tissue: the two longest, if long enough."""
    least = min(LENGTH, max(shape))
    return [axis for axis in _by_length(shape)[:2] if shape[axis] >= least]


def _by_length(shape: tuple[int, ...]) -> list[int]:
    return sorted(range(len(shape)), key=shape.__getitem__, reverse=True)


class Sampler:
    """Draws segments that depend on the grid and the candidates alone, not on the memory order."""

    def __init__(self, stack: Stack, candidates: NDArray[np.bool_] | None) -> None:
        """Segments are centred on the `candidates`, a flat mask in the stack's order, or else anywhere."""
        shape = stack.shape
        self.voxels = stack.size if candidates is None else int(np.count_nonzero(candidates))
        """The count of candidates."""
        self._share = self.voxels / stack.size
        listed = np.empty((len(shape), 0), np.intp)
        if candidates is not None and self._share < _SPARSE:
            in_grid_order = np.sort(np.ravel_multi_index(stack.index(np.flatnonzero(candidates)), shape))
            listed, self._share = np.array(np.unravel_index(in_grid_order, shape)), 1
        axes = [axis for axis in _by_length(shape) if shape[axis] > 1] or [0]
        pattern = np.array([axes[rank] for rank in _AXIS_RANKS if rank < len(axes)])
        inside = np.empty(0, np.bool_) if candidates is None else candidates
        self._arguments = np.array(shape), stack.steps, pattern, inside, listed

    def draw(self, count: int, batch: int = 0) -> Segments:
        """About `count` segments. Each `batch` gives other ones."""
        tries = math.ceil(count / self._share)
        return Segments(*_draw(*self._arguments, batch * tries, tries))


@inline
def _spread(number: int, axis: int, size: int) -> int:
    turn = (number + 0.5) * _STRIDES[axis]
    return int((turn - math.floor(turn)) * size)


@kernel
def _draw(
    shape: Integers,
    steps: Integers,
    pattern: Integers,
    inside: NDArray[np.bool_],
    listed: Integers,
    first: int,
    tries: int,
) -> tuple[Integers, Integers, NDArray[np.bool_], Integers, int]:
    keep_loops_plain()
    centres, drawn = np.empty((tries, len(shape)), np.intp), 0
    for number in range(first, first + tries):
        position = 0
        for axis in range(len(shape)):
            if listed.shape[1]:
                centres[drawn, axis] = listed[axis, _spread(number, 0, listed.shape[1])]
            else:
                centres[drawn, axis] = _spread(number, axis, shape[axis])
            position += centres[drawn, axis] * steps[axis]
        if len(inside) == 0 or inside[position]:
            drawn += 1
    count = -(-drawn // SIDE_BY_SIDE) * SIDE_BY_SIDE
    index, positions = np.empty((len(shape), LENGTH, count), np.intp), np.empty((LENGTH, count), np.intp)
    on_grid, axes = np.empty((LENGTH, count), np.bool_), np.empty(count, np.intp)
    for segment in range(count):
        centre, along = centres[min(segment, drawn - 1)], pattern[segment % len(pattern)]
        start = max(min(centre[along] - LENGTH // 2, shape[along] - LENGTH), 0)
        axes[segment] = along
        for step in range(LENGTH):
            position = 0
            for axis in range(len(shape)):
                place = start + min(step, shape[along] - 1) if axis == along else centre[axis]
                index[axis, step, segment] = place
                position += place * steps[axis]
            positions[step, segment] = position
            on_grid[step, segment] = (segment < drawn) & (step < shape[along])
    return index, positions, on_grid, axes, drawn
