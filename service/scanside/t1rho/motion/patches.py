"""Small blocks of the reference image that hold edges. Motion is measured on these alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from scipy import ndimage

from scanside.t1rho.motion.grid import Booleans, Doubles, Floats, Grid, Integers, Lattice

Image = NDArray[np.number]
"""Real or complex, of any type and memory order."""

_PLANE_WIDTH = 9
_BLOCK_WIDTH = 7
_BLOCK_DEPTH = 4
_CLOSEST_SPACING = 0.55
"""Of a patch's width."""
_REGIONS_PER_AXIS = 4
_FEWEST_PATCHES = 4
_EVENNESS = 0.7
"""An edge counts relative to this power of the strongest one nearby, so faint anatomy gets patches too."""


@dataclass(frozen=True, eq=False)
class Patches:
    """Patches at some nodes of a regular lattice, on one level of the image pyramid.

    A level's *cells* are `strides` voxels wide, and a patch is `size` cells wide.
    """

    grid: Grid
    strides: Integers
    size: Integers
    starts: tuple[Integers, ...]
    """Along each axis, the cells at which a patch may start."""
    nodes: tuple[Integers, ...]
    """Along each axis, each patch's index into `starts`."""

    def __len__(self) -> int:
        return len(self.nodes[0])

    @cached_property
    def corners(self) -> Integers:
        """Each patch's first cell: `(patches, 3)`."""
        return np.stack(
            [starts[nodes] for starts, nodes in zip(self.starts, self.nodes, strict=True)], axis=1
        )

    @cached_property
    def centres(self) -> Doubles:
        """`(patches, 3)`, in voxels."""
        return (self.corners + self.size / 2) * self.strides - 0.5

    @cached_property
    def lattice(self) -> Lattice:
        """The centres of all the places, chosen or not."""
        axes = zip(self.starts, self.size, self.strides, strict=True)
        return tuple((starts + size / 2) * stride - 0.5 for starts, size, stride in axes)

    @cached_property
    def cell_jacobian(self) -> Doubles:
        """Cells of displacement per unit of a small move: `(patches, long axes, 6)`."""
        return (self.grid.jacobian(self.centres) / self.strides[:, None])[:, self.grid.long_axes]

    @cached_property
    def modes(self) -> Doubles:
        """`(6, modes)`: independent moves, each of which displaces the patches by one cell, RMS.

        The shifts along each axis come first, then turns about the patches' centroid.
        """
        free = self.grid.free
        rows = self.cell_jacobian[:, :, free].reshape(-1, free.sum())
        # A rotation also turns each patch about its own centre, which keeps this matrix definite.
        metric = rows.T @ rows / len(self) + np.diag(np.repeat([0.0, 1.0], 3)[free])
        modes = np.zeros((6, free.sum()))
        modes[free] = np.linalg.inv(np.linalg.cholesky(metric)).T
        return modes

    @cached_property
    def jacobian(self) -> Doubles:
        """Cells of displacement per unit of each mode: `(patches, long axes, modes)`."""
        return self.cell_jacobian @ self.modes

    @cached_property
    def overlap(self) -> float:
        """About how many patches share each cell in use. Those that overlap are not independent evidence."""
        tiles = np.ravel_multi_index(tuple((self.corners // self.size).T), tuple(self.grid.shape))
        return len(tiles) / len(set(tiles.tolist()))

    @cached_property
    def regions(self) -> Doubles:
        """`(16, patches)`, 1 for members: compact, equal shares, cut along the two widest axes."""
        second, first = np.argsort(np.ptp(self.centres, axis=0) * self.grid.voxel_mm)[1:]
        band = np.argsort(np.argsort(self.corners[:, first], kind="stable")) * _REGIONS_PER_AXIS // len(self)
        rank = np.argsort(np.lexsort((self.corners[:, second], band)))
        return np.eye(_REGIONS_PER_AXIS**2)[:, rank * _REGIONS_PER_AXIS**2 // len(self)]

    @cached_property
    def bands(self) -> Doubles:
        """`(8, patches)`, 1 for members: the four rows of the regions, and their four columns."""
        table = self.regions.reshape(_REGIONS_PER_AXIS, _REGIONS_PER_AXIS, -1)
        return np.vstack([table.sum(0), table.sum(1)])

    def tiles(self, size: int) -> Doubles:
        """`(tiles, patches)`, 1 for members: blocks of the lattice that have about `size` nodes each."""
        side = round(size ** (1 / self.grid.dimensions))
        blocks = np.where(self.grid.long_axes, side, self.grid.shape)
        _, tile = np.unique(np.transpose(self.nodes) // blocks, axis=0, return_inverse=True)
        return np.asarray(np.arange(tile.max() + 1)[:, None] == tile, float)

    def subset(self, chosen: Booleans) -> "Patches":
        """The patches for which `chosen` is true."""
        return Patches(self.grid, self.strides, self.size, self.starts, tuple(n[chosen] for n in self.nodes))

    def gather(self, volumes: Floats) -> Floats:
        """From values on the lattice, `(..., x, y, z)`, to those of the patches, `(..., patches)`."""
        return volumes[..., self.nodes[0], self.nodes[1], self.nodes[2]]

    def scatter(self, values: Doubles | Floats) -> Floats:
        """The reverse of `gather`, with 0 at the nodes that have no patch."""
        volumes = np.zeros((*values.shape[:-1], *map(len, self.starts)), np.float32)
        volumes[..., self.nodes[0], self.nodes[1], self.nodes[2]] = values
        return volumes

    def significance(self, gains: Doubles) -> float:
        """The mean of some patches' gains over its standard error: a paired t statistic."""
        independent = len(gains) / self.overlap
        if independent < _FEWEST_PATCHES:
            return 0.0
        return float(gains.mean() / (gains.std() + 1e-30) * np.sqrt(independent))

    def cut(self, level: Image) -> Floats:
        """The patches' magnitudes, uninterpolated: from `(x, y, z, images)` to `(images, *size, patches)`."""
        places = np.array(level.shape[:3]) - self.size + 1
        shape, steps = (*places, *self.size, level.shape[3]), level.strides[:3] + level.strides
        windows = as_strided(level, shape, steps, writeable=False)
        return intensity(windows[tuple(self.corners.T)].transpose(4, 1, 2, 3, 0))


def intensity(values: Image) -> Floats:
    """Real values, or the magnitudes of complex ones, as contiguous float32."""
    return np.ascontiguousarray(np.abs(values) if np.iscomplexobj(values) else values, np.float32)


def choose_patches(
    reference: Image, grid: Grid, strides: Integers, count: int, places: int, within: Booleans | None = None
) -> Patches:
    """Up to `count` patches at the strongest edges, among about `places` on a regular lattice.

    `reference` is the level whose cells are `strides` voxels wide. Given `within`, a mask on the grid,
    patches have their centres in it.
    """
    size = _patch_size(grid, strides)
    border = grid.long_axes.astype(np.intp)  # Room for the taps of the interpolation.
    first, last = border, np.maximum(np.array(reference.shape) - size - border, border)
    if within is not None:
        spans = [np.flatnonzero(within.any(tuple({0, 1, 2} - {axis})))[[0, -1]] for axis in range(3)]
        first, last = np.clip(np.transpose(spans) // strides - size // 2, first, last)
    starts = _lattice(first, last, size, places)
    centres = np.ix_(*(along + half for along, half in zip(starts, size // 2, strict=True)))
    allowed = np.ones(tuple(map(len, starts)), bool)
    if within is not None:
        inside = within[tuple(along * stride for along, stride in zip(centres, strides, strict=True))]
        allowed = inside if inside.any() else allowed

    # Each axis picks its share, so that there are edges of every direction.
    chosen = np.zeros(allowed.size, bool)
    reach = max(allowed.shape) // _REGIONS_PER_AXIS + 1
    for axis in np.flatnonzero(grid.long_axes):
        ahead, behind = (
            intensity(reference[(*centres[:axis], centres[axis] + step, *centres[axis + 1 :])])
            for step in (1, -(size[axis] // 3))
        )
        edges = np.abs(ahead - behind)
        nearby = ndimage.maximum_filter(np.nan_to_num(edges), reach)
        edges = np.where(allowed.ravel() & ~chosen, (edges / nearby**_EVENNESS).ravel(), np.nan)
        share = min(count // grid.dimensions, edges.size - 1)
        chosen[np.argpartition(-edges, share)[: share + 1]] = True  # NaN comes last.
    chosen = chosen.reshape(allowed.shape) & allowed
    return Patches(grid, strides, size, starts, np.nonzero(chosen if chosen.any() else allowed))


def blanked(reference: Floats, images: Floats) -> Booleans:
    """Per image and patch, whether both have the same zeros: a mask or a padding, whose edge never moves."""
    zeros = reference == 0
    voxels = (-4, -3, -2)
    same: Booleans = zeros.any(voxels) & (zeros == (images == 0)).all(voxels)
    return same


def _lattice(first: Integers, last: Integers, size: Integers, places: int) -> tuple[Integers, ...]:
    """Starts from `first` to `last`, about `places` in all, and equally far apart in patch widths."""
    widths = (last - first) / size
    spacings = _CLOSEST_SPACING * 1.05 ** np.arange(200)[:, None]
    counts = np.minimum(np.ceil(widths / spacings), last - first).astype(np.intp) + 1
    counts = counts[np.argmax(counts.prod(1) <= places)]
    return tuple(np.linspace(*span).round().astype(np.intp) for span in zip(first, last, counts, strict=True))


def _patch_size(grid: Grid, strides: Integers) -> Integers:
    if grid.dimensions == 2:
        return np.where(grid.long_axes, _PLANE_WIDTH, 1)
    size = np.full(3, _BLOCK_WIDTH)
    size[np.lexsort((-grid.shape, strides * grid.voxel_mm))[-1]] = _BLOCK_DEPTH
    return size
