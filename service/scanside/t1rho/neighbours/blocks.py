"""Cuts a stack into blocks, and finds the parts of a block that are worth the network's time.

Every cut lies on a grid of `CELL` voxels from the slice's corner, and the network also sees a halo around
each part. So a voxel's weights do not depend on where the cuts fall.
"""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CELL = 8
SIDE = 256
"""The most voxels along a block's side."""
_VOXELS = 32768
# What one more run of the network costs, in voxels.
_RUN_COST = 600


class Box(NamedTuple):
    """A rectangle in a slice: `left:right` along its first axis and `low:high` along its second."""

    left: int
    right: int
    low: int
    high: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """The box as an index."""
        return slice(self.left, self.right), slice(self.low, self.high)

    @property
    def area(self) -> int:
        """Its count of voxels."""
        return (self.right - self.left) * (self.high - self.low)

    def grown(self, halo: int, shape: tuple[int, ...]) -> "Box":
        """The box with `halo` more voxels on each side, as far as a slice of this shape has them."""
        right, high = min(self.right + halo, shape[0]), min(self.high + halo, shape[1])
        return Box(max(self.left - halo, 0), right, max(self.low - halo, 0), high)

    def within(self, outer: "Box") -> "Box":
        """The same voxels, counted from the corner of `outer`."""
        return Box(
            self.left - outer.left, self.right - outer.left, self.low - outer.low, self.high - outer.low
        )


def blocks(shape: tuple[int, ...]) -> list[tuple[slice, Box]]:
    """Covers a grid `(slices, x, y)` with boxes in one slice or, where slices are small, in several."""
    count, *lengths = shape
    sides = [CELL * -(-length // (CELL * -(-length // SIDE))) for length in lengths]
    xs, ys = ([*range(0, length, side), length] for length, side in zip(lengths, sides, strict=True))
    boxes = [Box(*x, *y) for x in itertools.pairwise(xs) for y in itertools.pairwise(ys)]
    step = max(_VOXELS // max(boxes[0].area, 4), 1)
    return [(slice(z, min(z + step, count)), box) for z in range(0, count, step) for box in boxes]


def cover(cells: NDArray[np.bool_], box: Box, halo: int, shape: tuple[int, ...]) -> list[Box]:
    """Returns boxes that hold all the marked `cells` in `box`, halved wherever that saves area with halos.

    `cells` has an entry for each `CELL` × `CELL` voxels of a slice of this `shape`.
    """
    x, y = np.nonzero(cells[box.left // CELL : -(-box.right // CELL), box.low // CELL : -(-box.high // CELL)])
    if not len(x):
        return []
    left, right = (box.left + CELL * int(end) for end in (x.min(), x.max() + 1))
    low, high = (box.low + CELL * int(end) for end in (y.min(), y.max() + 1))
    whole = Box(left, min(right, box.right), low, min(high, box.high))
    if 4 * len(x) * CELL**2 > 3 * whole.area or whole.area <= (2 * halo) ** 2:
        return [whole]
    if right - left > high - low:
        middle = (left + right) // (2 * CELL) * CELL
        halves = whole._replace(right=middle), whole._replace(left=middle)
    else:
        middle = (low + high) // (2 * CELL) * CELL
        halves = whole._replace(high=middle), whole._replace(low=middle)
    parts = [part for half in halves for part in cover(cells, half, halo, shape)]
    return min([whole], parts, key=lambda boxes: sum(b.grown(halo, shape).area + _RUN_COST for b in boxes))
