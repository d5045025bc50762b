"""An image at several resolutions, sampled at moved patches."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import inline, kernel
from scanside.t1rho.motion.grid import Floats, Integers
from scanside.t1rho.motion.patches import Patches, Samples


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


def sample(level: Samples, patches: Patches, move: Floats) -> Samples:
    """`(*size, patches)`, slightly smoothed, and NaN outside the image."""
    matrix, offset = patches.grid.voxel_map(move)
    strides, first_centre = patches.strides, (patches.strides - 1) / 2
    offset = (matrix @ first_centre + offset - first_centre) / strides
    matrix = matrix * strides / strides[:, None]
    samples = np.empty((*patches.size, len(patches.corners)), np.float32)
    _sample(level, patches.corners @ matrix.T + offset, matrix, patches.grid.long_axes, samples)
    return samples


@inline
def _taps(position: float, count: int, moves: bool) -> tuple[int, int, float, float, float]:
    """A quadratic B-spline, whose blur is nearly the same at every offset: its centre, reach and weights."""
    nearest = np.floor(position + 0.5)
    if not moves:
        return int(nearest), 0, 0.0, 1.0, 0.0
    if not 1 <= nearest <= count - 2:
        return 0, 0, np.nan, np.nan, np.nan
    part = position - nearest
    return int(nearest), 1, 0.5 * (0.5 - part) ** 2, 0.75 - part * part, 0.5 * (0.5 + part) ** 2


@inline
def _blend(values: Samples, at: int, step: int, behind: float, middle: float, ahead: float) -> float:
    # Unsigned indices spare the test for a negative one.
    blend: float = (
        behind * values[np.uintp(at - step)]
        + middle * values[np.uintp(at)]
        + ahead * values[np.uintp(at + step)]
    )
    return blend


@kernel
def _sample(level: Samples, corners: Floats, matrix: Floats, moves: NDArray[np.bool_], out: Samples) -> None:
    values = level.reshape(-1)
    nx, ny, nz = level.shape
    for patch in range(len(corners)):
        for i in range(out.shape[0]):
            for j in range(out.shape[1]):
                for k in range(out.shape[2]):
                    x = corners[patch, 0] + matrix[0, 0] * i + matrix[0, 1] * j + matrix[0, 2] * k
                    y = corners[patch, 1] + matrix[1, 0] * i + matrix[1, 1] * j + matrix[1, 2] * k
                    z = corners[patch, 2] + matrix[2, 0] * i + matrix[2, 1] * j + matrix[2, 2] * k
                    at_x, reach_x, x0, x1, x2 = _taps(x, nx, moves[0])
                    at_y, reach_y, y0, y1, y2 = _taps(y, ny, moves[1])
                    at_z, reach_z, z0, z1, z2 = _taps(z, nz, moves[2])
                    total = 0.0
                    for tap, weight in enumerate((x0, x1, x2)):
                        at = ((at_x + (tap - 1) * reach_x) * ny + at_y) * nz + at_z
                        total += weight * (
                            y0 * _blend(values, at - reach_y * nz, reach_z, z0, z1, z2)
                            + y1 * _blend(values, at, reach_z, z0, z1, z2)
                            + y2 * _blend(values, at + reach_y * nz, reach_z, z0, z1, z2)
                        )
                    out[i, j, k, patch] = total
