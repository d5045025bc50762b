"""An image at several resolutions, sampled at moved patches."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import inline, kernel
from scanside.t1rho.motion.grid import Doubles, Integers
from scanside.t1rho.motion.patches import Patches, Samples

Weights = tuple[np.float32, np.float32, np.float32]

_ZERO, _HALF, _ONE, _NAN = map(np.float32, (0, 0.5, 1, np.nan))


def shrink(image: Samples, pyramid: list[Integers]) -> list[Samples]:
    """The image at each of the strides, a cell being the sum of its voxels."""
    levels = [image]
    for finer, coarser in pairwise(pyramid):
        level = levels[-1]
        for axis in np.flatnonzero(coarser > finer):
            before, end = (slice(None),) * axis, level.shape[axis] // 2 * 2
            level = level[(*before, slice(0, end, 2))] + level[(*before, slice(1, end, 2))]
        levels.append(level)
    return levels


def sample(level: Samples, patches: Patches, move: Doubles) -> Samples:
    """`(*size, patches)`, slightly smoothed, and NaN outside the image."""
    matrix, offset = patches.grid.voxel_map(move)
    strides, first_centre = patches.strides, (patches.strides - 1) / 2
    offset = (matrix @ first_centre + offset - first_centre) / strides
    matrix = matrix * strides / strides[:, None]
    samples = np.empty((*patches.size, len(patches.corners)), np.float32)
    _sample(level, patches.corners @ matrix.T + offset, matrix, patches.grid.long_axes, samples)
    return samples


@inline
def _taps(position: float, count: int, moves: bool) -> tuple[int, Weights]:
    """A quadratic B-spline, whose blur is nearly the same at every offset: its centre and weights."""
    nearest = np.floor(position + 0.5)
    if not moves:
        return int(nearest) if 0 <= nearest < count else 0, (_ZERO, _ONE, _ZERO)
    if not 1 <= nearest <= count - 2:
        return 1, (_NAN, _NAN, _NAN)
    part = np.float32(position - nearest)
    behind, ahead = _HALF * (_HALF - part) * (_HALF - part), _HALF * (_HALF + part) * (_HALF + part)
    return int(nearest), (behind, _ONE - behind - ahead, ahead)


@inline
def _line(values: Samples, at: int, step: int, weights: Weights) -> np.float32:
    # Unsigned indices spare the test for a negative one.
    behind, middle, ahead = values[np.uintp(at - step)], values[np.uintp(at)], values[np.uintp(at + step)]
    return np.float32(weights[0] * behind + weights[1] * middle + weights[2] * ahead)


@inline
def _plane(values: Samples, at: int, y_step: int, z_step: int, by_y: Weights, by_z: Weights) -> np.float32:
    return (
        by_y[0] * _line(values, at - y_step, z_step, by_z)
        + by_y[1] * _line(values, at, z_step, by_z)
        + by_y[2] * _line(values, at + y_step, z_step, by_z)
    )


@kernel
def _sample(
    level: Samples, corners: Doubles, matrix: Doubles, moves: NDArray[np.bool_], out: Samples
) -> None:
    values = level.reshape(-1)
    nx, ny, nz = level.shape
    x_moves, y_moves, z_moves = moves[0], moves[1], moves[2]
    x_step, y_step, z_step = ny * nz * x_moves, nz * y_moves, 1 * z_moves
    for patch in range(len(corners)):
        for i in range(out.shape[0]):
            for j in range(out.shape[1]):
                x = corners[patch, 0] + matrix[0, 0] * i + matrix[0, 1] * j
                y = corners[patch, 1] + matrix[1, 0] * i + matrix[1, 1] * j
                z = corners[patch, 2] + matrix[2, 0] * i + matrix[2, 1] * j
                for k in range(out.shape[2]):
                    at_x, by_x = _taps(x + matrix[0, 2] * k, nx, x_moves)
                    at_y, by_y = _taps(y + matrix[1, 2] * k, ny, y_moves)
                    at_z, by_z = _taps(z + matrix[2, 2] * k, nz, z_moves)
                    at = (at_x * ny + at_y) * nz + at_z
                    out[i, j, k, patch] = (
                        by_x[0] * _plane(values, at - x_step, y_step, z_step, by_y, by_z)
                        + by_x[1] * _plane(values, at, y_step, z_step, by_y, by_z)
                        + by_x[2] * _plane(values, at + x_step, y_step, z_step, by_y, by_z)
                    )
