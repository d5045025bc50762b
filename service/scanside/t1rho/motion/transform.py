"""Where each point of the reference lies in a moved image: rigid moves of bones, and smooth deformation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import scipy

from scanside.t1rho.motion.grid import Doubles, Floats, Grid, Lattice
from scanside.t1rho.motion.patches import Patches

_NARROWEST_VOXELS = 1.0
_WIDTH_PER_CLOSING = 2.0
"""Tissue in a joint that closes is squeezed to no less than half, and so cannot fold."""


@dataclass(frozen=True, eq=False)
class Joint:
    """A surface beyond which a bone moves on its own. It crosses each line of voxels along `axis` once."""

    axis: int
    side: int
    """1 if the bone lies towards higher indices, -1 if towards lower ones."""
    lattice: Lattice
    heights: Doubles
    """Where the line through each node of `lattice` crosses, in voxels. Its length along `axis` is 1."""

    def depth(self, lattice: Lattice) -> Floats:
        """How many voxels each node lies within the bone along `axis`. Negative outside it."""
        positions = np.ix_(*lattice)[self.axis].astype(np.float32)
        return self.side * (positions - self._spread(self.heights, lattice))

    def share(self, lattice: Lattice, gap: Doubles) -> Floats:
        """The weight of the bone's own move at each node: 0 outside it, 1 within, and a ramp between.

        `gap` is the `(3, 4)` matrix and offset of the bone's displacement less its surroundings', in voxels.
        The ramp is one voxel wide, and wider where the bone moves into the surface.
        """
        points = [
            self.heights if axis == self.axis else nodes for axis, nodes in enumerate(np.ix_(*self.lattice))
        ]
        opening = np.zeros(self.heights.shape)
        for axis, row in enumerate(gap):
            jump = self.side * (row[0] * points[0] + row[1] * points[1] + row[2] * points[2] + row[3])
            if axis == self.axis:
                opening += jump
            elif len(self.lattice[axis]) > 1:
                opening -= jump * np.gradient(self.heights, self.lattice[axis], axis=axis)
        widths = np.maximum(-_WIDTH_PER_CLOSING * opening, _NARROWEST_VOXELS)
        widths = scipy.ndimage.uniform_filter(scipy.ndimage.maximum_filter(widths, 5), 3)
        share: Floats = np.clip(self.depth(lattice) / self._spread(widths, lattice) + 0.5, 0, 1)
        return share

    def _spread(self, values: Doubles, lattice: Lattice) -> Floats:
        """Interpolates values on the surface linearly, to the lines of another lattice."""
        matrices = [
            np.ones((1, 1)) if axis == self.axis else linear_weights(self.lattice[axis], lattice[axis])
            for axis in range(3)
        ]
        return along_axes(matrices, values)


@dataclass(frozen=True, eq=False)
class Transform:
    """The displacement `u(x)` that takes the reference's point `x` to `x + u(x)` in a moved image.

    `u` is the first rigid move, replaced beyond each joint by that bone's move, plus the deformation.
    """

    grid: Grid
    moves: Doubles = field(default_factory=lambda: np.zeros((1, 6)))
    """`(1 + joints, 6)`."""
    joints: tuple[Joint, ...] = ()
    deformation: Floats | None = None
    """`(3, i, j, k)`: in voxels along each axis, the coefficients of `cosines`."""

    def with_move(self, move: Doubles, bone: int = 0) -> "Transform":
        """A copy in which one bone has another move."""
        moves = self.moves.copy()
        moves[bone] = move
        return replace(self, moves=moves)

    @cached_property
    def affines(self) -> Doubles:
        """Each move's `Grid.affines`."""
        return self.grid.affines(self.moves)

    def shifts(self, patches: Patches) -> Doubles:
        """`u` at the centre of each patch, `(3, patches)`, in voxels."""
        if self.joints or self.deformation is not None:
            return patches.gather(self.displacement(patches.lattice)).astype(float)
        return mapped(self.affines[0], patches.centres)

    def displacement(self, lattice: Lattice) -> Floats:
        """`u` at each node, `(3, x, y, z)`, in voxels."""
        first, *others = self.affines
        shares = [
            joint.share(lattice, other - first) for joint, other in zip(self.joints, others, strict=True)
        ]
        x, y, z = (nodes.astype(np.float32) for nodes in np.ix_(*lattice))

        def linear(row: Doubles) -> Floats:
            per_x, per_y, per_z, start = row.astype(np.float32)
            return np.asarray((start + per_x * x + per_y * y) + per_z * z)

        field = np.empty((3, *map(len, lattice)), np.float32)
        for axis, component in enumerate(field):
            component[:] = linear(first[axis])
            for share, other in zip(shares, others, strict=True):
                component += share * (linear(other[axis]) - component)
            if self.deformation is not None:
                coefficients = self.deformation[axis]
                component += along_axes(cosines(self.grid, lattice, coefficients.shape), coefficients)
        return field


def mapped(affines: Doubles, points: Doubles) -> Doubles:
    """`(..., 3, 4)` affine maps applied to `(3, points)`."""
    return affines[..., :3] @ points + affines[..., 3:]


def cosines(grid: Grid, lattice: Lattice, counts: Sequence[int]) -> list[Doubles]:
    """The lowest `counts` functions of the discrete cosine transform along each axis: `(nodes, count)`."""
    return [
        np.cos(np.pi / length * np.outer(nodes + 0.5, np.arange(count)))
        for length, nodes, count in zip(grid.shape, lattice, counts, strict=True)
    ]


def linear_weights(known: Doubles, wanted: Doubles) -> Doubles:
    """The `(wanted, known)` matrix of linear interpolation between positions, constant beyond the ends."""
    places = np.interp(wanted, known, np.arange(len(known)))
    weights: Doubles = np.maximum(1 - np.abs(places[:, None] - np.arange(len(known))), 0)
    return weights


def along_axes(matrices: Sequence[Doubles], values: Doubles | Floats) -> Floats:
    """Multiplies each of the last three axes of `values` by its own `(new, old)` matrix."""
    x, y, z = (matrix.astype(np.float32) for matrix in matrices)
    planes = y @ (values.astype(np.float32, copy=False) @ z.T)
    *leading, count, rows, columns = planes.shape
    return (x @ planes.reshape(*leading, count, -1)).reshape(*leading, -1, rows, columns)
