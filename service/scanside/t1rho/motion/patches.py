"""Small blocks of the reference image that hold edges. Motion is measured on these alone."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from scanside.t1rho.motion.grid import Doubles, Grid, Integers

Samples = NDArray[np.float32]

_PLANE_WIDTH = 9
_BLOCK_WIDTH = 7
_BLOCK_DEPTH = 4
_SURROUNDINGS_MM = 8.0
_MASK_POINTS = 4096
_REGIONS_PER_AXIS = 4
_FEWEST_PATCHES = 4
_QUINTIC_ROOT = 1.1673039782614187
"""Of x⁵ = x + 1: to four dimensions what the golden ratio is to one."""


@dataclass(frozen=True, eq=False)
class Patches:
    """Patches on a level of the pyramid, whose cells are `strides` voxels wide."""

    grid: Grid
    strides: Integers
    size: Integers
    corners: Integers
    """`(patches, 3)`, in cells."""

    @cached_property
    def _voxel_jacobian(self) -> Doubles:
        return self.grid.jacobian((self.corners + (self.size - 1) / 2) * self.strides)

    @cached_property
    def _cell_jacobian(self) -> Doubles:
        return (self._voxel_jacobian / self.strides[:, None])[:, self.grid.long_axes]

    @cached_property
    def modes(self) -> Doubles:
        """`(6, modes)`: independent moves, each of which displaces the patches by one cell, RMS."""
        free = self.grid.free
        rows = self._cell_jacobian[:, :, free].reshape(-1, free.sum())
        # A rotation also turns each patch about its own centre, which keeps this matrix definite.
        metric = rows.T @ rows / len(self.corners) + np.diag(np.repeat([0.0, 1.0], 3)[free])
        modes = np.zeros((6, free.sum()))
        modes[free] = np.linalg.inv(np.linalg.cholesky(metric)).T
        return modes

    @cached_property
    def jacobian(self) -> Doubles:
        """`(patches, long axes, modes)`, in cells."""
        return self._cell_jacobian @ self.modes

    @cached_property
    def crowding(self) -> float:
        """Patches per patch-sized tile in use. Those that overlap are not independent evidence."""
        tiles = np.ravel_multi_index(tuple((self.corners // self.size).T), tuple(self.grid.shape))
        return len(tiles) / len(set(tiles.tolist()))

    @cached_property
    def regions(self) -> Doubles:
        """`(regions, patches)`, 1 for members: equal shares, cut along the two widest axes."""
        count = len(self.corners)
        second, first = np.argsort(np.ptp(self.corners, axis=0) * self.strides * self.grid.voxel_mm)[1:]
        band = np.argsort(np.argsort(self.corners[:, first], kind="stable")) * _REGIONS_PER_AXIS // count
        rank = np.argsort(np.lexsort((self.corners[:, second], band)))
        return np.eye(_REGIONS_PER_AXIS**2)[:, rank * _REGIONS_PER_AXIS**2 // count]

    def significance(self, gains: Doubles) -> float:
        """The mean of some patches' gains, in standard errors."""
        independent = len(gains) / self.crowding
        if independent < _FEWEST_PATCHES:
            return 0.0
        return float(gains.mean() / (gains.std() + 1e-30) * np.sqrt(independent))

    def mean_squares(self, moves: Doubles) -> Doubles:
        """How far small moves `(images, 6)` take the patches along each axis, in voxels squared."""
        squares: Doubles = ((self._voxel_jacobian @ moves.T) ** 2).mean(0).T
        return squares

    def cut(self, level: NDArray[Any]) -> Samples:
        """From `(x, y, z, images)` of any type and order, to `(images, *size, patches)`."""
        places = np.array(level.shape[:3]) - self.size + 1
        shape, steps = (*places, *self.size, level.shape[3]), level.strides[:3] + level.strides
        windows = as_strided(level, shape, steps, writeable=False)
        return intensity(windows[tuple(self.corners.T)].transpose(4, 1, 2, 3, 0))


def intensity(values: NDArray[Any]) -> Samples:
    return np.ascontiguousarray(np.abs(values) if np.iscomplexobj(values) else values, np.float32)


def mask_points(mask: NDArray[np.bool_]) -> Integers | None:
    """Voxels spread over a mask, as `(points, 3)`; None if it is empty."""
    step = max(1, int(np.cbrt(np.count_nonzero(mask) / _MASK_POINTS)))
    # A mask of one plane can lie between the steps; it cannot hide from all of them.
    while len(points := np.argwhere(mask[::step, ::step, ::step])) < _MASK_POINTS / 4 and step > 1:
        step -= 1
    return points * step if len(points) else None


def choose_patches(
    reference: NDArray[Any], grid: Grid, strides: Integers, near: Integers | None, count: int, tries: int
) -> Patches:
    """`count` picks, which may coincide, of the strongest edges among `tries` places in the reference.

    `near` holds the voxels to stay close to, if any.
    """
    shape = np.array(reference.shape)
    size = _patch_size(grid, strides)
    border = grid.long_axes.astype(np.intp)  # Room for the taps of the sampler.
    last = shape - size - border
    spread = _even_spread(tries)
    if near is None:
        corners = border + (spread[:, :3] * (last - border + 1)).astype(np.intp)
    else:
        centres = near[(spread[:, 3] * len(near)).astype(np.intp)]
        voxels = centres + (2 * spread[:, :3] - 1) * _SURROUNDINGS_MM / grid.voxel_mm * grid.long_axes
        corners = np.clip(np.rint(voxels / strides - (size - 1) / 2).astype(np.intp), border, last)

    # Each axis takes its turn to pick, so that edges of every direction are there.
    axes = np.eye(3, dtype=np.intp)[grid.long_axes]
    probes = corners + size // 2 + np.stack([axes, -axes * (size // 3)])[:, :, None]
    ahead, behind = intensity(reference[probes[..., 0], probes[..., 1], probes[..., 2]])
    edges = np.abs(ahead - behind)
    each = count // len(axes)
    picks = np.argpartition(-edges, each)[:, :each]  # NaN comes last.
    places = sorted(set(np.ravel_multi_index(tuple(corners[picks.ravel()].T), reference.shape).tolist()))
    return Patches(grid, strides, size, np.stack(np.unravel_index(places, reference.shape), axis=1))


def blanked(reference: Samples, images: Samples) -> NDArray[np.bool_]:
    """Per image and patch, whether both have the same zeros: a mask or a padding, whose edge never moves."""
    zeros = reference == 0
    voxels = (-4, -3, -2)
    same: NDArray[np.bool_] = zeros.any(voxels) & (zeros == (images == 0)).all(voxels)
    return same


def _patch_size(grid: Grid, strides: Integers) -> Integers:
    if grid.dimensions == 2:
        return np.where(grid.long_axes, _PLANE_WIDTH, 1)
    size = np.full(3, _BLOCK_WIDTH)
    size[np.lexsort((-grid.shape, strides * grid.voxel_mm))[-1]] = _BLOCK_DEPTH
    return size


@cache
def _even_spread(count: int) -> Doubles:
    """Points that fill the unit cube of four dimensions evenly, the same on every call."""
    steps = _QUINTIC_ROOT ** -np.arange(1.0, 5.0)
    return np.asarray((0.5 + np.arange(count)[:, None] * steps) % 1, np.float64)
