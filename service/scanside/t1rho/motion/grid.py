"""The voxel grid, its pyramid of resolutions, and rigid moves on it.

A *move* is six numbers: a shift in mm along x, y and z, then a rotation vector in radians about the grid's
centre. It takes a point of the reference image to where that tissue lies in the moved image.
"""

from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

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
_IDENTITY = np.eye(3)
# `_CROSS @ v` is the matrix of the cross product with `v`.
_CROSS = np.cross(np.eye(3)[:, None], -np.eye(3)[None])


class Grid:
    """The shape of a volume and the size of its voxels, each along x, y and z.

    Where the sizes are missing or impossible, voxels count as cubes, and the `unit` of length is `voxel`.
    """

    def __init__(self, shape: Sequence[int], voxel_mm: Sequence[float] | None) -> None:
        sizes = np.array([*(() if voxel_mm is None else voxel_mm), 1.0, 1.0, 1.0][:3])
        is_known = voxel_mm is not None and all((sizes > 0) & np.isfinite(sizes))
        self.shape: Integers = np.array(shape)
        self.voxel_mm: Doubles = sizes if is_known else np.ones(3)
        self.unit = "mm" if is_known else "voxel"
        self.centre = (self.shape - 1) / 2
        """Of rotation, in voxels."""
        self.long_axes = self.shape >= FEWEST_VOXELS
        """The axes along which motion is followed."""
        self.dimensions = count if (count := int(sum(self.long_axes))) > 1 else 0
        """Of the motion that can be followed: 3, 2 (in the plane) or 0."""
        self.free: Booleans = np.array([*self.long_axes, *~self.long_axes | (self.dimensions == 3)])
        """Which of a move's six numbers can be measured."""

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

    def affines(self, moves: Doubles) -> Doubles:
        """For `(..., 6)` moves, the `(..., 3, 4)` maps from a voxel's indices and 1 to its displacement."""
        matrix = _turned(moves) * self.voxel_mm / self.voxel_mm[:, None]
        offset = moves[..., :3] / self.voxel_mm - matrix @ self.centre
        return np.concatenate([matrix, offset[..., None]], axis=-1)

    def move_of(self, affine: Doubles) -> Doubles:
        """The move of a `(4, 4)` matrix that takes a voxel's indices to its moved position."""
        matrix, offset = affine[:3, :3], affine[:3, 3]
        in_mm = matrix * self.voxel_mm[:, None] / self.voxel_mm
        turn = scipy.spatial.transform.Rotation.from_matrix(in_mm).as_rotvec()
        return np.concatenate([(matrix @ self.centre + offset - self.centre) * self.voxel_mm, turn])

    def jacobian(self, voxels: Doubles) -> Doubles:
        """How far each of `(3, points)` goes, in voxels, per unit of a small move: `(6, 3, points)`."""
        jacobian = np.empty((6, *voxels.shape))
        jacobian[:3] = _IDENTITY[..., None]
        jacobian[3:] = _CROSS @ ((voxels - self.centre[:, None]) * self.voxel_mm[:, None])
        return jacobian / self.voxel_mm[:, None]


def slabs(shape: tuple[int, ...]) -> list[slice]:
    """Spans of a volume's first axis, each of which is one task for the pool."""
    step = max(1, _SLAB_VOXELS // (shape[1] * shape[2]))
    return [slice(start, start + step) for start in range(0, shape[0], step)]


def chained(first: Doubles, second: Doubles) -> Doubles:
    """The move that does `first` and then `second`. Its rotation is right to second order."""
    turn = first[3:] + second[3:] + np.cross(second[3:], first[3:]) / 2
    return np.concatenate([_turned(second) @ first[:3] + first[:3] + second[:3], turn])


def _turned(moves: Doubles) -> Doubles:
    """The rotation matrix less the identity, by Rodrigues' formula."""
    turns = moves[..., 3:]
    angle = np.sqrt(np.vecdot(turns, turns) + 1e-30)[..., None, None]
    cross = np.matvec(_CROSS, turns[..., None, :]) / angle
    turned: Doubles = np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross
    return turned
