"""Moves an image back onto the reference's grid.

A windowed sinc keeps thin cartilage sharp and nearly all of the noise, from which the fit estimates its
errors. The move is factored into three shears, so that each axis is interpolated once, along its own lines.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import inline, kernel
from scanside.t1rho.motion.grid import Doubles, Grid
from scanside.t1rho.motion.patches import Samples

_REACH = 6
_TAPS = 2 * _REACH
_PHASES = 1024


def _lanczos() -> Samples:
    distance = np.arange(_PHASES)[:, None] / _PHASES + (_REACH - 1) - np.arange(_TAPS)
    weights = np.sinc(distance) * np.sinc(distance / _REACH)
    normalised: Samples = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    return normalised


_WEIGHTS = _lanczos()


def resample(image: NDArray[Any], grid: Grid, move: Doubles) -> NDArray[Any]:
    """A value that is not finite stays in one voxel. Beyond its edges the image is mirrored."""
    if np.iscomplexobj(image):
        parts = [resample(part, grid, move) for part in (image.real, image.imag)]
        return np.stack(parts, axis=-1).view(np.complex64)[..., 0]
    matrix, offset = grid.voxel_map(move)
    remaining = np.block([[matrix, offset[:, None]], [np.zeros(3), 1]])
    moved = np.array(image, np.float32, order="C")
    is_magnitude = not (moved < 0).any()
    # Thick slices go first, before a shear in the plane can alias them.
    for axis in np.argsort(-grid.voxel_mm, kind="stable"):
        if grid.long_axes[axis]:
            others = [other for other in range(3) if other != axis]
            # This pass leaves the other axes as the source has them, and gives `axis` its final index.
            later = remaining.copy()
            later[axis] = np.eye(4)[axis]
            shear = (remaining @ np.linalg.inv(later))[axis]
            lines = moved.transpose(*others, axis)
            _shear_lines(lines, shear[[*others, axis, 3]], _WEIGHTS)
            remaining = later
    return np.maximum(moved, 0, out=moved) if is_magnitude else moved


def in_view(grid: Grid, move: Doubles) -> NDArray[np.bool_]:
    """The reference's voxels whose centres the moved image still holds."""
    matrix, offset = grid.voxel_map(move)
    x, y = np.ogrid[: grid.shape[0], : grid.shape[1]]
    first, last = np.zeros(grid.shape[:2]), np.full(grid.shape[:2], grid.shape[2] - 1.0)
    for (per_x, per_y, per_z), start, count in zip(matrix, offset, grid.shape, strict=True):
        at_first_slice = per_x * x + per_y * y + start
        low, high = ((edge - at_first_slice) / (per_z or 1e-30) for edge in (-0.5, count - 0.5))
        first, last = np.maximum(first, np.minimum(low, high)), np.minimum(last, np.maximum(low, high))
    z = np.arange(grid.shape[2], dtype=np.float64)
    return (z >= first[..., None]) & (z <= last[..., None])


@inline
def _bridge_gaps(line: Samples, count: int) -> None:
    """Replaces what is not finite by a line between its neighbours, so that it does not spread."""
    known = -1
    for index in range(count + 1):
        if index == count or np.isfinite(line[index]):
            left = line[known] if known >= 0 else line[min(index, count - 1)]
            right = line[index] if index < count else left
            for gap in range(known + 1, index):
                line[gap] = left + (right - left) * (gap - known) / (index - known)
            known = index


@kernel
def _shear_lines(lines: Samples, shear: Doubles, weights: Samples) -> None:
    """In place, `lines[i, j, k]` becomes its line's value at `shear · (i, j, k, 1)`."""
    count = lines.shape[2]
    padded = np.empty(count + 2 * _REACH + 1, np.float32)
    line = padded[_REACH:]
    finite = np.empty(count, np.bool_)
    for i in range(lines.shape[0]):
        for j in range(lines.shape[1]):
            whole = True
            for k in range(count):
                line[k] = lines[i, j, k]
                finite[k] = np.isfinite(line[k])
                whole &= finite[k]
            if not whole:
                _bridge_gaps(line, count)
            for k in range(_REACH):
                padded[_REACH - 1 - k] = line[k]
                line[count + k] = line[count - 1 - k]
            start = shear[0] * i + shear[1] * j + shear[3]
            for k in range(count):
                position = min(max(start + shear[2] * k, -0.5), count - 0.501)
                cell, phase = divmod(np.uintp((position + 1) * _PHASES + 0.5), np.uintp(_PHASES))
                even = odd = np.float32(0)
                for tap in range(0, _TAPS, 2):
                    even += weights[phase, tap] * padded[cell + np.uintp(tap)]
                    odd += weights[phase, tap + 1] * padded[cell + np.uintp(tap + 1)]
                lines[i, j, k] = even + odd if whole or finite[int(position + 0.5)] else np.nan
