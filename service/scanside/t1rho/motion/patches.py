"""Small blocks of the reference image that hold edges. Motion is measured on these alone."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import NDArray

from scanside.runtime.kernels import kernel
from scanside.runtime.simd.lanes import LANES
from scanside.runtime.simd.pointers import NUMBER_TYPES, read_numbers
from scanside.t1rho.motion.grid import Booleans, Doubles, Floats, Grid, Integers, Lattice

Image = NDArray[np.number]
"""Real or complex, of any type and memory order."""

_PLANE_WIDTH = 9
_BLOCK_WIDTH = 7
_BLOCK_DEPTH = 4
_CLOSEST_SPACING = 0.55
"""Of a patch's width."""
_SPACINGS = _CLOSEST_SPACING * 1.05 ** np.arange(200)[:, None]
_REGIONS_PER_AXIS = 4
_REGIONS = np.arange(_REGIONS_PER_AXIS**2)[:, None]
_BANDS = np.vstack(
    [
        np.eye(_REGIONS_PER_AXIS, dtype=np.float32)[:, each[:, 0]]
        for each in divmod(_REGIONS, _REGIONS_PER_AXIS)[::-1]
    ]
)
_MOVES, _NO_OFFSET = np.eye(6), np.zeros(1, np.intp)
_DIGITS = 2 ** np.array([40, 20, 0])
_CELLS_AT_ONCE = 16
"""So many of a block's cells stay in the first cache while they are read image by image."""
_FEWEST_PATCHES = 4
_EVENNESS = 0.7
"""An edge counts relative to this power of the strongest one nearby, so faint anatomy gets patches too."""


class Patches:
    """Patches at some nodes of a regular lattice, on one level of the image pyramid.

    A level's *cells* are `strides` voxels wide, and a patch is `size` cells wide. Along each axis, `starts`
    has the cells at which a patch may start, and `nodes` each patch's index into those.
    """

    def __init__(
        self,
        grid: Grid,
        strides: Integers,
        size: Integers,
        starts: Sequence[Integers],
        nodes: Sequence[Integers],
    ) -> None:
        self.grid, self.strides, self.size, self.starts, self.nodes = grid, strides, size, starts, nodes
        self.count = len(nodes[0])
        self.corners = np.array([starts[axis][nodes[axis]] for axis in range(3)])
        """`(3, patches)`: each patch's first cell."""
        self.centres = np.asarray((self.corners + size[:, None] / 2) * strides[:, None] - 0.5, float)
        """`(3, patches)`, in voxels."""

        cells = grid.jacobian(self.centres) * (grid.long_axes / strides)[:, None]
        rows = cells[grid.free].reshape(-1, 3 * self.count)
        # A rotation also turns each patch about its own centre, which keeps this matrix definite.
        moves = _MOVES[:, grid.free]
        metric = rows @ rows.T / self.count + moves[3:].T @ moves[3:]
        whitening = np.linalg.inv(np.linalg.cholesky(metric))
        self.modes = np.asarray(moves @ whitening.T, float)
        """`(6, modes)`: independent moves, each of which displaces the patches by one cell, RMS.

        The shifts along each axis come first, then turns about the patches' centroid.
        """
        self.jacobian = (whitening @ rows).astype(np.float32).reshape(-1, 3, self.count)
        """`(modes, 3, patches)`: cells of displacement per unit of each mode."""

    @cached_property
    def overlap(self) -> float:
        """About how many patches share each cell in use. Those that overlap are not independent evidence."""
        return self.overlap_along(self.size > 0)

    def overlap_along(self, axes: Booleans) -> float:
        """The same, if only their places along some axes tell patches apart."""
        return self.count / len(set(((_DIGITS * axes) @ (self.corners // self.size[:, None])).tolist()))

    @cached_property
    def lattice(self) -> Lattice:
        """The centres of all the places, chosen or not."""
        axes = zip(self.starts, self.size, self.strides, strict=True)
        return tuple((starts + size / 2) * stride - 0.5 for starts, size, stride in axes)

    @cached_property
    def regions(self) -> Floats:
        """`(16, patches)`, 1 for members: compact, equal shares, cut along the two widest axes."""
        _, second, first = ((self.centres.max(1) - self.centres.min(1)) * self.grid.voxel_mm).argsort()
        band = self.corners[first].argsort(kind="stable").argsort() * _REGIONS_PER_AXIS // self.count
        rank = np.lexsort((self.corners[second], band)).argsort()
        return np.asarray(rank * _REGIONS_PER_AXIS**2 // self.count == _REGIONS, np.float32)

    @property
    def bands(self) -> Floats:
        """`(8, patches)`, 1 for members: the four rows of the regions, and their four columns."""
        return _BANDS @ self.regions

    def tiles(self, size: int) -> Floats:
        """`(tiles, patches)`, 1 for members: blocks of the lattice that have about `size` nodes each."""
        side = round(size ** (1 / self.grid.dimensions))
        blocks = np.where(self.grid.long_axes, side, self.grid.shape)
        _, tile = np.unique(np.transpose(self.nodes) // blocks, axis=0, return_inverse=True)
        return np.asarray(np.arange(tile.max() + 1)[:, None] == tile, np.float32)

    def subset(self, chosen: Booleans) -> "Patches":
        """The patches for which `chosen` is true."""
        return Patches(self.grid, self.strides, self.size, self.starts, [n[chosen] for n in self.nodes])

    def gather(self, volumes: Floats) -> Floats:
        """From values on the lattice, `(..., x, y, z)`, to those of the patches, `(..., patches)`."""
        return volumes[..., self.nodes[0], self.nodes[1], self.nodes[2]]

    def scatter(self, values: Doubles | Floats) -> Floats:
        """The reverse of `gather`, with 0 at the nodes that have no patch."""
        volumes = np.zeros((*values.shape[:-1], *map(len, self.starts)), np.float32)
        volumes[..., self.nodes[0], self.nodes[1], self.nodes[2]] = values
        return volumes

    def voxels_near(self, chosen: Booleans) -> Booleans:
        """The voxels within a node and a half of the `chosen` patches."""
        nodes = scipy.ndimage.maximum_filter(self.scatter(chosen.astype(float)) > 0, 3)
        axes = zip(self.grid.lattice(), self.lattice, strict=True)
        return np.asarray(nodes[np.ix_(*(np.abs(voxels[:, None] - at).argmin(1) for voxels, at in axes))])

    def significance(self, gains: Doubles | Floats) -> float:
        """The mean of some patches' gains over its standard error: a paired t statistic."""
        independent = len(gains) / self.overlap
        if independent < _FEWEST_PATCHES:
            return 0.0
        return float(gains.mean() / (gains.std() + 1e-30) * np.sqrt(independent))

    def regional_gain(self, gains: Floats) -> Floats:
        """The mean of `(..., patches)` gains, if only the regions that gain as a whole took part."""
        return np.asarray(np.maximum(gains @ self.regions.T, 0).sum(-1) / self.count)

    def cut(self, level: Image, images: Sequence[int]) -> Floats:
        """The patches' magnitudes in some images of `(x, y, z, n)`, uninterpolated. See `readable`.

        They are `(images, blocks, *size, LANES)`, for the kernels. The last patch fills up the last block.
        """
        (sx, sy, sz), (dx, dy, dz, step) = self.size, level.strides
        within = np.arange(sx)[:, None, None] * dx + np.arange(sy)[:, None] * dy + np.arange(sz) * dz
        samples = _read(level, np.multiply(images, step), level.strides[:3] @ self.corners, within.ravel())
        return samples.reshape(len(images), -1, sx, sy, sz, LANES)

    def blanked(self, reference: Floats, images: Floats) -> Booleans:
        """Per image and patch of a `cut`, whether the reference has the same zeros.

        They are a mask or a padding, whose edge never moves.
        """
        zeros, voxels = reference == 0, (-4, -3, -2)
        if not zeros.any():
            return np.zeros((len(images), self.count), bool)
        same: Booleans = zeros.any(voxels) & (zeros == (images == 0)).all(voxels)
        return same.reshape(len(images), -1)[:, : self.count]


def intensity(values: Image) -> Floats:
    """Real values, or the magnitudes of complex ones, as contiguous float32."""
    return np.ascontiguousarray(np.abs(values) if values.dtype.kind == "c" else values, np.float32)


def readable(images: Image) -> Image:
    """The images, or a float32 copy if kernels cannot read their type in place."""
    return images if images.real.dtype in NUMBER_TYPES else intensity(images)


def _read(array: Image, images: Integers, boxes: Integers, within: Integers) -> Floats:
    """`(images, blocks, within, LANES)`: the magnitudes at the sums of three offsets, in bytes."""
    out = np.empty((len(images), -(-len(boxes) // LANES), len(within) * LANES), np.float32)
    numbers = array.real
    address, number_type = numbers.__array_interface__["data"][0], NUMBER_TYPES.index(numbers.dtype)
    _read_boxes(out, number_type, address + images, array.itemsize - numbers.itemsize, boxes, within)
    return out


@kernel
def _read_boxes(
    out: Floats, number_type: int, addresses: Integers, imaginary: int, boxes: Integers, within: Integers
) -> None:
    starts, offsets = np.empty(LANES, np.int64), np.empty(_CELLS_AT_ONCE * LANES, np.int64)
    others = np.empty(len(offsets), np.float32)
    for block in range(out.shape[1]):
        for lane in range(LANES):
            starts[lane] = boxes[min(block * LANES + lane, len(boxes) - 1)]
        for first in range(0, len(within), _CELLS_AT_ONCE):
            some = offsets[: min(_CELLS_AT_ONCE, len(within) - first) * LANES]
            for cell in range(len(some) // LANES):
                for lane in range(LANES):
                    some[np.uintp(cell * LANES + lane)] = starts[lane] + within[first + cell]
            for image in range(len(out)):
                values = out[image, block][first * LANES :]
                read_numbers(values, number_type, addresses[image], some)
                if imaginary:
                    read_numbers(others, number_type, addresses[image] + imaginary, some)
                    for at in range(len(some)):
                        values[at] = np.sqrt(values[at] * values[at] + others[at] * others[at])


def choose_patches(
    reference: Image, grid: Grid, strides: Integers, count: int, places: int, within: Booleans | None = None
) -> Patches:
    """Up to `count` patches at the strongest edges, among about `places` on a regular lattice.

    `reference` is the level whose cells are `strides` voxels wide. Given `within`, a mask on the grid,
    patches have their centres in it.
    """
    size = _patch_size(grid, strides)
    border = grid.long_axes.astype(np.intp)  # Room for the taps of the interpolation.
    first, last = border, np.maximum(reference.shape - size - border, border)
    if within is not None:
        spans = [np.flatnonzero(within.any(tuple({0, 1, 2} - {axis})))[[0, -1]] for axis in range(3)]
        first, last = np.clip(np.transpose(spans) // strides - size // 2, first, last)
    starts = _lattice(first, last, size, places)
    x, y, z = (
        starts[0][:, None, None] + size[0] // 2,
        starts[1][:, None] + size[1] // 2,
        starts[2] + size[2] // 2,
    )
    allowed = np.ones((x.size, y.size, z.size), bool)
    if within is not None and (inside := within[x * strides[0], y * strides[1], z * strides[2]]).any():
        allowed = inside

    # Each axis picks its share, so that there are edges of every direction.
    dx, dy, dz = steps = np.array(reference.strides)
    sides = np.array([steps, -(size // 3) * steps])[:, grid.long_axes].ravel()
    values = _read(reference, _NO_OFFSET, (x * dx + y * dy + z * dz).ravel(), sides)
    ahead, behind = values.reshape(-1, 2, grid.dimensions, LANES).transpose(1, 2, 0, 3)
    edges = np.abs(ahead - behind).reshape(grid.dimensions, -1)[:, : allowed.size].copy()
    edges = edges.reshape(-1, *allowed.shape)
    edges /= _strongest_nearby(edges, max(allowed.shape) // _REGIONS_PER_AXIS + 1) ** _EVENNESS
    free, share = allowed.flatten(), min(count // grid.dimensions, allowed.size - 1)
    for along in -edges.reshape(grid.dimensions, -1):
        along[~free] = np.nan  # NaN comes last.
        free[along.argpartition(share)[: share + 1]] = False
    chosen = allowed & ~free.reshape(allowed.shape)
    return Patches(grid, strides, size, starts, (chosen if chosen.any() else allowed).nonzero())


@kernel
def _strongest_nearby(volumes: Floats, reach: int) -> Floats:
    """The largest value in a box `reach` wide about each node of `(volumes, x, y, z)`. NaN counts as 0."""
    values, step = volumes.ravel(), volumes.size // len(volumes)
    for length in volumes.shape[1:]:
        step //= length
        largest = np.zeros(len(values), np.float32)
        for start in range(0, len(values), length * step):
            for offset in range(-(reach // 2), reach - reach // 2):
                for at in range(start + max(-offset, 0) * step, start + (length - max(offset, 0)) * step):
                    own, other = largest[np.uintp(at)], values[np.uintp(at + offset * step)]
                    largest[np.uintp(at)] = other if other > own else own
        values = largest
    return values.reshape(volumes.shape)


def _lattice(first: Integers, last: Integers, size: Integers, places: int) -> list[Integers]:
    """Starts from `first` to `last`, about `places` in all, and equally far apart in patch widths."""
    gaps = np.minimum(np.ceil((last - first) / size / _SPACINGS), last - first)
    gaps = gaps[((gaps + 1).prod(1) <= places).argmax()]
    steps = (last - first) / np.maximum(gaps, 1)
    return [
        np.rint(first[axis] + steps[axis] * np.arange(gaps[axis] + 1)).astype(np.intp) for axis in range(3)
    ]


def _patch_size(grid: Grid, strides: Integers) -> Integers:
    if grid.dimensions == 2:
        return np.where(grid.long_axes, _PLANE_WIDTH, 1)
    size = np.full(3, _BLOCK_WIDTH)
    size[np.lexsort((-grid.shape, strides * grid.voxel_mm))[-1]] = _BLOCK_DEPTH
    return size
