"""Where an array's voxels are in the patient."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Affine = NDArray[np.float64]
"""A 4×4 matrix from a voxel's index to millimetres."""

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""From DICOM's and ITK's patient axes to NIfTI's, and back."""

_SAME_PLACE_VOXELS = 0.1
# Voxel centres that fall on a border of the other grid all go the same way, whatever the rounding.
_TIE_VOXELS = 1e-3


@dataclass(frozen=True, eq=False)
class Grid:
    """The size of an image, and its place in the patient where that is known."""

    shape: tuple[int, ...]
    """`(x, y, z)` or `(x, y)`."""
    affine: Affine | None = None
    """From a voxel's index to RAS millimetres. None where the file gives no usable position."""
    nominal_mm: tuple[float, ...] | None = None
    """The voxel size of a file that gives no position."""
    qform: Affine | None = None
    """A NIfTI's other position, where it disagrees with `affine`, which is the sform."""

    @property
    def shape3(self) -> tuple[int, ...]:
        """`(x, y, z)`, with one slice for a 2D image."""
        return (*self.shape, 1)[:3]

    @property
    def voxel_mm(self) -> tuple[float, float, float] | None:
        """A voxel's three sides, or None where the file gives none."""
        sizes = (
            self.nominal_mm if self.affine is None else np.linalg.norm(self.affine[:3, :3], axis=0).tolist()
        )
        return None if sizes is None else (sizes[0], sizes[1], sizes[2])

    def matches(self, other: "Grid") -> bool:
        """Whether the same index means the same place in both."""
        if self.shape3 != other.shape3:
            return False
        if self.affine is None or other.affine is None:
            return self.affine is other.affine
        corners = np.array(list(itertools.product(*((0, size - 1) for size in self.shape3), (1,)))).T
        moved = np.linalg.solve(self.affine, other.affine @ corners) - corners
        return bool(np.abs(moved).max() < _SAME_PLACE_VOXELS)


def spans_space(affine: Affine) -> bool:
    """Whether the three axes are finite, of a size that a voxel can have, and not in one plane."""
    if not (np.abs(affine) < 1e9).all():
        return False
    lengths = np.linalg.norm(affine[:3, :3], axis=0)
    return bool(lengths.min() > 1e-6 and abs(np.linalg.det(affine[:3, :3] / lengths)) > 1e-2)


def resample(values: NDArray[Any], source: Affine, target: Affine, shape: tuple[int, ...]) -> NDArray[Any]:
    """3D `values` at the voxel centres of another grid: the nearest one, and 0 beyond their edge."""
    to_source = np.linalg.solve(source, target)[:3]
    steps, starts = to_source[:, :3], to_source[:, 3] + 0.5 + _TIE_VOXELS
    padded = np.pad(values, 1)

    def nearest(position: NDArray[np.float64], axis: int) -> NDArray[np.intp]:
        return np.clip(position + 1, 0, values.shape[axis] + 1).astype(np.intp)

    follows = np.abs(steps) * shape > _TIE_VOXELS
    if (follows.sum(axis=0) == 1).all() and (follows.sum(axis=1) == 1).all():
        # The grids are parallel, so each axis is looked up alone.
        along = follows.argmax(axis=1)
        for axis, other in enumerate(along):
            padded = padded.take(
                nearest(starts[axis] + steps[axis, other] * np.arange(shape[other]), axis), axis
            )
        return padded.transpose(np.argsort(along))

    placed = np.empty(shape, values.dtype, order="F")
    plane = np.tensordot(steps[:, :2], np.indices(shape[:2]), 1)
    for z in range(shape[2]):
        offsets = starts + steps[:, 2] * z
        placed[:, :, z] = padded[tuple(nearest(plane[axis] + offsets[axis], axis) for axis in range(3))]
    return placed


def spread_over(slices: Sequence[int], count: int) -> list[int]:
    """The middles of so many equal shares of the slices, with repeats if there are too few."""
    return [slices[(2 * share + 1) * len(slices) // (2 * count)] for share in range(count)]


def directions(ends: str) -> NDArray[np.float64]:
    """A row for each letter of R, L, A, P, S and I: the unit vector in RAS to that end of the patient."""
    units = np.vstack([np.eye(3), np.diag([-1.0, -1, -1])])
    return units[["RASLPI".index(end) for end in ends]]
