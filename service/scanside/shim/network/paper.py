"""The inputs of the published CNN (Kilic et al.), which a site trains for its own coil."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

VOXEL_MM = 4.0
VIEW = (39, 44)
"""Voxels in the common field of view, 156 by 176 mm."""
PLANES = {"slice": 1, "multislice": 2, "volume": 8}
"""How many planes each variant of the network sees."""


def variant_for(slices: int) -> str:
    """Returns the variant of the network for a region of so many slices."""
    return next((variant for variant, planes in PLANES.items() if slices <= planes), "volume")


def common_view(
    b1: NDArray[np.complexfloating], mask: NDArray[np.bool_], voxel_mm: Sequence[float]
) -> tuple[NDArray[np.complex64], NDArray[np.bool_]]:
    """Returns maps and mask, interpolated to the view around the image's centre. The maps are 0 outside."""
    rows, columns = (_interpolation(mask.shape[axis], voxel_mm[axis], VIEW[axis]) for axis in range(2))

    def resample(values: NDArray[np.inexact]) -> NDArray[np.inexact]:
        return np.tensordot(rows, np.tensordot(columns, values, (1, 1)), (1, 1))

    covered = resample(mask.astype(np.float32))
    inside = covered >= 0.5
    # Dividing by the coverage keeps the zeros outside from darkening the mask's edge.
    maps = resample(np.where(mask[..., None] & np.isfinite(b1), b1, 0))
    return (maps * (inside / np.maximum(covered, 0.5))[..., None]).astype(np.complex64), inside


def side_by_side(maps: NDArray[np.complex64]) -> NDArray[np.float32]:
    """Returns `(x, y, planes, channels)` as `(1, real and imaginary, planes, channels × x, y)`."""
    joined = maps.transpose(2, 3, 0, 1).reshape(maps.shape[2], -1, maps.shape[1])
    return np.stack([joined.real, joined.imag])[None]


def _interpolation(length: int, voxel_mm: float, wanted: int) -> NDArray[np.float32]:
    positions = (np.arange(wanted) - (wanted - 1) / 2) * VOXEL_MM / voxel_mm + (length - 1) / 2
    return np.asarray(np.maximum(1 - np.abs(positions[:, None] - np.arange(length)), 0), np.float32)
