"""The image pyramid, and its values at moved points, for the similarity measure."""

from itertools import pairwise

import numpy as np

from scanside.runtime.kernels import inline, kernel
from scanside.runtime.simd.lanes import LANES, LaneArray, as_lanes, keep_loops_plain, larger, smaller
from scanside.t1rho.motion.grid import Booleans, Doubles, Floats, Grid, Integers, Lattice
from scanside.t1rho.motion.patches import Patches
from scanside.t1rho.motion.transform import Transform

_RUNS_PER_LINE = 32
_NO_SHEAR = np.zeros((3, 3))
_JITTER = np.random.default_rng(0).uniform(-0.5, 0.5, (4001, 3)).T
Triple = tuple[int, int, int]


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
    """A level's values in the moved patches, slightly smoothed, and NaN outside it. See `Patches.cut`.

    Each patch goes where its centre does, and turns with the first bone. Any further strain is slight, and
    left out. `nudge`, `(3, patches)`, is a further shift in cells.
    """
    strides = patches.strides[:, None]
    corners = patches.corners + transform.shifts(patches) / strides + nudge
    shear = transform.affines[0][:, :3] * strides.T / strides
    return _sampled(level, corners, shear, patches.size.tolist(), patches.grid.long_axes)


def sample_lines(image: Floats, lattice: Lattice, axis: int, transform: Transform) -> Floats:
    """An image's values at the moved nodes, `(x, y, z)`, of a lattice that has every voxel along `axis`.

    Short runs along that axis move as patches do, each with its own fixed `jitter`.
    """
    grid, length = transform.grid, len(lattice[axis])
    size = np.where(np.arange(3) == axis, -(-length // _RUNS_PER_LINE), 1)
    starts = [nodes[::step] for nodes, step in zip(lattice, size, strict=True)]
    shifts = transform.displacement(
        tuple(nodes + (step - 1) / 2 for nodes, step in zip(starts, size, strict=True))
    )
    count = shifts[0].size
    corners = (np.meshgrid(*starts, indexing="ij") + shifts).reshape(3, -1) + jitter(count, grid)
    samples = _sampled(image, corners, transform.affines[0][:, :3], size.tolist(), grid.long_axes)
    runs = np.moveaxis(samples, 4, 1).reshape(-1, size[axis])[:count].reshape(*shifts.shape[1:], -1)
    lines = np.moveaxis(runs, 3, axis + 1).reshape(np.multiply(shifts.shape[1:], size))
    return lines[(slice(None),) * axis + (slice(length),)]


def jitter(count: int, grid: Grid) -> Doubles:
    """Offsets of up to half a voxel, `(3, count)`, the same on every call.

    Interpolation smooths noise most between voxels. At such offsets, that favours no transform over another.
    """
    return np.tile(_JITTER, count // _JITTER.shape[1] + 1)[:, :count] * grid.long_axes[:, None]


def sample_points(image: Floats, points: Doubles) -> Floats:
    """An image's values at `(3, points)`, slightly smoothed."""
    return _sampled(image, points, _NO_SHEAR, [1, 1, 1], np.ones(3, bool)).ravel()[: points.shape[1]]


def _sampled(level: Floats, corners: Doubles, shear: Doubles, size: list[int], axes: Booleans) -> Floats:
    samples = np.empty((-(-corners.shape[1] // LANES), *size, LANES), np.float32)
    # One type of each argument, so that the kernel is compiled once.
    level = level.view()
    level.flags.writeable = False
    _sample(level, np.ascontiguousarray(corners), np.ascontiguousarray(shear), axes, samples)
    return samples


@kernel
def _sample(level: Floats, corners: Doubles, shear: Doubles, moves: Booleans, out: Floats) -> None:
    """Fills `out`, `(blocks, *size, LANES)`, with the level's values in boxes that start at `corners`.

    The interpolant is a quadratic B-spline along each axis that `moves`, whose blur is nearly the same at
    every offset. Each lane's window of voxels is gathered, and then smoothed along one axis after the other.
    """
    keep_loops_plain()
    values, samples, size = level.reshape(-1), as_lanes(out), out.shape[1:4]
    wide = size[0] + 2 * moves[0], size[1] + 2 * moves[1], size[2] + 2 * moves[2]
    steps = wide[1] * wide[2], wide[2], 1
    gathered = np.empty((wide[0] * steps[0], LANES), np.float32)
    offsets, firsts = np.empty((3, LANES), np.float32), np.empty(LANES, np.uintp)
    window, parts = as_lanes(gathered), as_lanes(offsets)
    _, ny, nz = level.shape
    for block in range(len(out)):
        for lane in range(LANES):
            box, first = min(block * LANES + lane, corners.shape[1] - 1), 0
            for axis in range(3):
                nearest, last = np.floor(corners[axis, box] + 0.5), level.shape[axis] - wide[axis]
                start = nearest - moves[axis]
                offsets[axis, lane] = corners[axis, box] - nearest if 0 <= start <= last else np.nan
                first = first * level.shape[axis] + (int(min(start, last)) if start > 0 and last > 0 else 0)
            firsts[lane] = first
        for i in range(wide[0]):
            for j in range(wide[1]):
                for k in range(wide[2]):
                    cell = np.uintp(i * steps[0] + j * steps[1] + k)
                    voxel = np.uintp((min(i, len(level) - 1) * ny + min(j, ny - 1)) * nz + min(k, nz - 1))
                    for lane in range(LANES):
                        gathered[cell, lane] = values[firsts[lane] + voxel]
        for axis in range(3):
            if moves[axis]:
                extents = size[0] if axis > 0 else wide[0], size[1] if axis > 1 else wide[1], wide[2]
                _smooth(window, steps, extents, axis, parts, shear)
        for i in range(size[0]):
            for j in range(size[1]):
                for k in range(size[2]):
                    samples[block, i, j, k] = window[i * steps[0] + j * steps[1] + k]


@inline
def _smooth(
    window: LaneArray, steps: Triple, extents: Triple, axis: int, parts: LaneArray, shear: Doubles
) -> None:
    """In place, interpolates each line along `axis` at its own offset: the lane's, plus the shear's."""
    one, other, step = (axis + 1) % 3, (axis + 2) % 3, steps[axis]
    for i in range(extents[one]):
        for j in range(extents[other]):
            turn = shear[axis, one] * (i - (extents[one] - 1) / 2)
            turn += shear[axis, other] * (j - (extents[other] - 1) / 2)
            # The spline's middle piece serves a little beyond its own half voxel. NaN passes the product.
            part = smaller(larger(parts[axis] + turn, -1.0), 1.0) + 0.0 * parts[axis]
            behind, ahead = 0.5 * (0.5 - part) * (0.5 - part), 0.5 * (0.5 + part) * (0.5 + part)
            cell = i * steps[one] + j * steps[other]
            for _ in range(extents[axis] - 2):
                middle = window[np.uintp(cell + step)]
                sides = behind * (window[np.uintp(cell)] - middle)
                window[np.uintp(cell)] = middle + sides + ahead * (window[np.uintp(cell + 2 * step)] - middle)
                cell += step
