"""The image pyramid, and its values at moved points, for the similarity measure."""

from itertools import pairwise

import numpy as np

from scanside.runtime.kernels import inline, kernel
from scanside.t1rho.motion.grid import Booleans, Doubles, Floats, Grid, Integers, Lattice
from scanside.t1rho.motion.patches import Patches
from scanside.t1rho.motion.transform import Transform

Weights = tuple[np.float32, np.float32, np.float32]

_ZERO, _HALF, _ONE, _NAN = map(np.float32, (0, 0.5, 1, np.nan))


def shrink(image: Floats, pyramid: list[Integers]) -> list[Floats]:
    """The `(x, y, z)` image at each level of `Grid.pyramid`, a cell being the sum of its voxels."""
    levels = [image]
    for finer, coarser in pairwise(pyramid):
        level = levels[-1]
        for axis in np.flatnonzero(coarser > finer):
            before, end = (slice(None),) * axis, level.shape[axis] // 2 * 2
            level = level[(*before, slice(0, end, 2))] + level[(*before, slice(1, end, 2))]
        levels.append(level)
    return levels


def sample_patches(
    level: Floats, patches: Patches, transform: Transform, nudge: Doubles | float = 0
) -> Floats:
    """A level's values in the moved patches: `(*size, patches)`, slightly smoothed, and NaN outside it.

    Each patch goes where its centre does. Its own turn and strain are slight, and left out. `nudge`,
    `(patches, 3)`, is a further shift in cells.
    """
    shifts = patches.gather(transform.displacement(patches.lattice)).T / patches.strides
    samples = np.empty((*patches.size, len(patches)), np.float32)
    _sample(level, np.ascontiguousarray(patches.corners + shifts + nudge), patches.grid.long_axes, samples)
    return samples


def sample_turned(level: Floats, patches: Patches, move: Doubles) -> Floats:
    """Like `sample_patches` at full resolution, but slower: each patch also turns with the rigid `move`."""
    matrix, offset = patches.grid.voxel_map(move)
    within = matrix @ np.indices(patches.size.tolist()).reshape(3, -1)
    points = within.T[:, None] + (patches.corners @ matrix.T + offset)
    return sample_points(level, points.reshape(-1, 3).T, patches.grid.long_axes).reshape(*patches.size, -1)


def sample_lattice(image: Floats, lattice: Lattice, transform: Transform) -> Floats:
    """An image's values at the moved nodes, `(x, y, z)`, each of which has its own fixed `jitter`."""
    points = np.stack(np.meshgrid(*lattice, indexing="ij")) + transform.displacement(lattice)
    jittered = points.reshape(3, -1) + jitter(points[0].size, transform.grid).T
    return sample_points(image, jittered, transform.grid.long_axes).reshape(points.shape[1:])


def jitter(count: int, grid: Grid) -> Doubles:
    """Offsets of up to half a voxel, `(count, 3)`, the same on every call.

    Interpolation smooths noise most between voxels. At such offsets, that favours no transform over another.
    """
    return np.random.default_rng(0).uniform(-0.5, 0.5, (count, 3)) * grid.long_axes


def sample_points(image: Floats, points: Doubles, axes: Booleans) -> Floats:
    """An image's values at `(3, points)`: smoothed along `axes`, and the nearest voxel's along the others."""
    samples = np.empty((1, 1, 1, points.shape[1]), np.float32)
    _sample(image, np.ascontiguousarray(points.T), axes, samples)
    return samples.ravel()


@inline
def _taps(position: float, last: int, moves: bool) -> tuple[int, Weights]:
    """A quadratic B-spline, whose blur is nearly the same at every offset: its first tap and its weights.

    The weights are NaN unless the centre tap lies from 1 to `last`.
    """
    nearest = np.floor(position + 0.5)
    if not moves:
        return int(min(max(nearest, 0), last + 1)), (_ONE, _ZERO, _ZERO)
    if not 1 <= nearest <= last:
        return 0, (_NAN, _NAN, _NAN)
    part = np.float32(position - nearest)
    behind, ahead = _HALF * (_HALF - part) * (_HALF - part), _HALF * (_HALF + part) * (_HALF + part)
    return int(nearest) - 1, (behind, _ONE - behind - ahead, ahead)


@inline
def _blend(values: Floats, at: int, step: int, weights: Weights) -> np.float32:
    # Unsigned indices spare the test for a negative one.
    behind, middle, ahead = values[np.uintp(at)], values[np.uintp(at + step)], values[np.uintp(at + 2 * step)]
    return np.float32(weights[0] * behind + weights[1] * middle + weights[2] * ahead)


@kernel
def _sample(level: Floats, corners: Doubles, moves: Booleans, out: Floats) -> None:
    """Interpolates each block of `out`, `(*size, blocks)`, along z, y and x in turn."""
    values, samples = level.reshape(-1), out.reshape(-1, len(corners))
    nx, ny, nz = level.shape
    sx, sy, sz = out.shape[:3]
    x_moves, y_moves, z_moves = moves[0], moves[1], moves[2]
    wide_x, wide_y = sx + 2 * x_moves, sy + 2 * y_moves
    row, planes = np.empty(wide_y * sz, np.float32), np.empty(wide_x * sy * sz, np.float32)
    for block in range(len(corners)):
        x, by_x = _taps(corners[block, 0], nx - sx - 1, x_moves)
        y, by_y = _taps(corners[block, 1], ny - sy - 1, y_moves)
        z, by_z = _taps(corners[block, 2], nz - sz - 1, z_moves)
        for i in range(wide_x):
            for k in range(sz):
                for j in range(wide_y):
                    at = ((x + i) * ny + y + j) * nz + z + k
                    row[np.uintp(j * sz + k)] = _blend(values, at, 1 * z_moves, by_z)
            for cell in range(sy * sz):
                planes[np.uintp(i * sy * sz + cell)] = _blend(row, cell, sz * y_moves, by_y)
        for cell in range(sx * sy * sz):
            samples[cell, block] = _blend(planes, cell, sy * sz * x_moves, by_x)
