"""The voxel grid, its pyramid of resolutions, and rigid moves on it.

A *move* is six numbers: a shift in mm along x, y and z, then a rotation vector in radians about the grid's
centre. It takes a point of the reference image to where that tissue lies in the moved image.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

Doubles = NDArray[np.float64]
Floats = NDArray[np.float32]
Integers = NDArray[np.intp]
Booleans = NDArray[np.bool_]
Lattice = tuple[Doubles, ...]
"""Positions in voxels along x, y and z. Its nodes are all their combinations."""

FEWEST_VOXELS = 10
"""Along a shorter axis, motion can be neither measured nor interpolated."""
_SLAB_VOXELS = 2**17
_COARSEST_VOXELS = 24
_FEWEST_COARSE_VOXELS = 12
# `_CROSS @ v` is the matrix of the cross product with `v`.
_CROSS = np.cross(np.eye(3)[:, None], -np.eye(3)[None])


@dataclass(frozen=True, eq=False)
class Grid:
    """The shape of a volume and the size of its voxels, each along x, y and z."""

    shape: Integers
    voxel_mm: Doubles

    @classmethod
    def of(cls, shape: Sequence[int], voxel_mm: Sequence[float] | None) -> tuple["Grid", str]:
        """The grid, and its unit of length: `mm`, or `voxel` where the sizes are missing or impossible."""
        sizes = np.array([*(() if voxel_mm is None else voxel_mm), 1.0, 1.0, 1.0][:3])
        if voxel_mm is None or not np.all((sizes > 0) & np.isfinite(sizes)):
            return cls(np.array(shape), np.ones(3)), "voxel"
        return cls(np.array(shape), sizes), "mm"

    @cached_property
    def long_axes(self) -> Booleans:
        """The axes along which motion is followed."""
        return self.shape >= FEWEST_VOXELS

    @cached_property
    def dimensions(self) -> int:
        """Of the motion that can be followed: 3, 2 (in the plane) or 0."""
        count = int(self.long_axes.sum())
        return count if count > 1 else 0

    @cached_property
    def free(self) -> Booleans:
        """Which of a move's six numbers can be measured."""
        return np.concatenate([self.long_axes, ~self.long_axes | (self.dimensions == 3)])

    @cached_property
    def centre(self) -> Doubles:
        """The centre of rotation, in voxels."""
        return (self.shape - 1) / 2

    def lattice(self, strides: Integers | int = 1) -> Lattice:
        """The centres of the voxels, or of every `strides`-th."""
        steps = np.broadcast_to(strides, 3)
        return tuple(np.arange(0.0, count, step) for count, step in zip(self.shape, steps, strict=True))

    def pyramid(self) -> list[Integers]:
        """Voxels per cell along each axis, from 1 up. The finest axes double, so that cells tend to cubes."""
        levels = [np.ones(3, np.intp)]
        while True:
            strides = levels[-1]
            halved = self.shape // (2 * strides)
            cell_mm = strides * self.voxel_mm
            room = halved >= _FEWEST_COARSE_VOXELS
            if np.sort(halved)[1] < _COARSEST_VOXELS:
                return levels
            levels.append(strides * np.where(room & (cell_mm < 1.5 * cell_mm[room].min()), 2, 1))

    def voxel_map(self, move: Doubles) -> tuple[Doubles, Doubles]:
        """The matrix and offset that take a reference voxel's index to its position in the moved image."""
        matrix = _rotation(move) * self.voxel_mm / self.voxel_mm[:, None]
        return matrix, self.centre + move[:3] / self.voxel_mm - matrix @ self.centre

    def move_of(self, affine: Doubles) -> Doubles:
        """The reverse of `voxel_map`, from a `(4, 4)` matrix."""
        matrix, offset = affine[:3, :3], affine[:3, 3]
        turn = Rotation.from_matrix(matrix * self.voxel_mm[:, None] / self.voxel_mm).as_rotvec()
        return np.concatenate([(matrix @ self.centre + offset - self.centre) * self.voxel_mm, turn])

    def jacobian(self, voxels: Doubles) -> Doubles:
        """How far each of `(points, 3)` goes, in voxels, per unit of a small move: `(points, 3, 6)`."""
        jacobian = np.empty((len(voxels), 3, 6))
        jacobian[:, :, :3] = np.eye(3)
        jacobian[:, :, 3:] = np.tensordot((self.centre - voxels) * self.voxel_mm, _CROSS, (1, 2))
        return jacobian / self.voxel_mm[:, None]


def slabs(shape: tuple[int, ...]) -> list[slice]:
    """Spans of a volume's first axis, each of which is one task for the pool."""
    step = max(1, _SLAB_VOXELS // (shape[1] * shape[2]))
    return [slice(start, start + step) for start in range(0, shape[0], step)]


def chained(first: Doubles, second: Doubles) -> Doubles:
    """The move that does `first` and then `second`. Its rotation is right to second order."""
    turn = first[3:] + second[3:] + np.cross(second[3:], first[3:]) / 2
    return np.concatenate([_rotation(second) @ first[:3] + second[:3], turn])


def _rotation(move: Doubles) -> Doubles:
    """Rodrigues' formula, with sinc so that it holds at an angle of 0."""
    half_turns, cross = np.linalg.norm(move[3:]) / np.pi, _CROSS @ move[3:]
    rotation: Doubles = (
        np.eye(3) + np.sinc(half_turns) * cross + np.sinc(half_turns / 2) ** 2 / 2 * cross @ cross
    )
    return rotation
