"""The voxel grid, and rigid moves on it.

A move is six numbers: a shift in mm along x, y and z, then a rotation vector in radians about the grid's
centre. It takes a point of the reference image to where that tissue lies in the moved image.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
Integers = NDArray[np.intp]

FEWEST_VOXELS = 10
"""Along a shorter axis, motion can be neither measured nor interpolated."""
_COARSEST_VOXELS = 24
_FEWEST_COARSE_VOXELS = 12
# `_CROSS @ v` is the matrix of the cross product with `v`.
_CROSS = np.cross(np.eye(3)[:, None], -np.eye(3)[None])


@dataclass(frozen=True, eq=False)
class Grid:
    shape: Integers
    voxel_mm: Doubles

    @cached_property
    def long_axes(self) -> NDArray[np.bool_]:
        return self.shape >= FEWEST_VOXELS

    @cached_property
    def dimensions(self) -> int:
        """Of the motion that can be followed: 3, 2 (in the plane) or 0."""
        count = int(self.long_axes.sum())
        return count if count > 1 else 0

    @cached_property
    def free(self) -> NDArray[np.bool_]:
        """Which of a move's six numbers can be measured."""
        return np.concatenate([self.long_axes, ~self.long_axes | (self.dimensions == 3)])

    @cached_property
    def centre(self) -> Doubles:
        return (self.shape - 1) / 2

    def pyramid(self) -> list[Integers]:
        """Strides per axis, from single voxels up, doubling the finest axes so that cells tend to cubes."""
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

    def jacobian(self, voxels: Doubles) -> Doubles:
        """How far each of `(points, 3)` goes, in voxels, per unit of a small move: `(points, 3, 6)`."""
        jacobian = np.empty((len(voxels), 3, 6))
        jacobian[:, :, :3] = np.eye(3)
        jacobian[:, :, 3:] = np.einsum("ijk,pk->pij", _CROSS, (self.centre - voxels) * self.voxel_mm)
        return jacobian / self.voxel_mm[:, None]


def chained(first: Doubles, second: Doubles) -> Doubles:
    """One move after another; the rotation is right to second order."""
    turn = first[3:] + second[3:] + np.cross(second[3:], first[3:]) / 2
    return np.concatenate([_rotation(second) @ first[:3] + second[:3], turn])


def _rotation(move: Doubles) -> Doubles:
    half_turns, cross = np.linalg.norm(move[3:]) / np.pi, _CROSS @ move[3:]
    rotation: Doubles = (
        np.eye(3) + np.sinc(half_turns) * cross + np.sinc(half_turns / 2) ** 2 / 2 * cross @ cross
    )
    return rotation
