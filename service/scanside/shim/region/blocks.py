"""Copies the regions' voxels into the layout that the solver reads, and gives their field."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import Reals
from scanside.ptx.inputs import check_scale
from scanside.ptx.maps import Maps, Values, read
from scanside.runtime.kernels import empty_aligned, inline, kernel, next_tile
from scanside.runtime.run import Run, Turn
from scanside.runtime.simd.lanes import LANES, as_lanes, keep_loops_plain, prefetch
from scanside.shim.region.subject import Voxels
from scanside.shim.sqp.cost import sum_gram

Mask = NDArray[np.bool_]
"""`(regions)`"""

_TILE_BLOCKS = 512
_GOLDEN = (math.sqrt(5) - 1) / 2
# Among so many numbers in a row, one shares no factor with any count of blocks.
_STRIDE_CHOICES = 64


class _Layout(NamedTuple):
    """A block takes every `n`-th voxel of a region of `n` blocks. The one that begins at voxel `i` is the
    region's block `i · stride mod n`, which scatters them."""

    voxel_bounds: NDArray[np.int64]
    block_bounds: NDArray[np.int64]
    strides: NDArray[np.int64]


def tiles_of(counts: NDArray[np.int64], size: int) -> NDArray[np.int64]:
    """Cuts runs of so many blocks into `(tiles, 3)`: the run, and the first and the end of its blocks."""
    run, tile = np.nonzero(np.arange(0, counts.max(), size) < counts[:, None])
    return np.column_stack([run, tile * size, np.minimum((tile + 1) * size, counts[run])])


class Blocks:
    """Voxels laid out as `sqp.cost` describes. Any run of a region's blocks from its first is an even sample.

    The attributes that are arrays have a row per region, but for `values`.
    """

    def __init__(self, maps: Maps, voxels: Voxels, run: Run) -> None:
        self._run, self._voxel_count = run, len(voxels.offsets)
        self.counts = counts = -(-voxels.counts // LANES)
        self.bounds = np.cumsum([0, *counts.tolist()])
        choices = (counts * _GOLDEN).astype(np.int64)[:, None] + np.arange(_STRIDE_CHOICES)
        strides = choices[:, 0] + (np.gcd(choices, counts[:, None]) == 1).argmax(axis=1)
        self._layout = _Layout(voxels.bounds, self.bounds, strides)
        self._tiles = tiles = tiles_of(counts, _TILE_BLOCKS)
        leading = np.flatnonzero(tiles[:, 1] == 0)

        shape = (self.bounds[-1], 2 * maps.channels + 2, LANES)
        self._exact = exact = empty_aligned(shape, maps.values.real.dtype)
        sources = (maps.values, maps.steps[3], voxels.offsets, voxels.weight, voxels.pattern)
        run.share(
            _gather_tiles, len(tiles), tiles, self._layout, *sources, exact, norms := np.empty(len(tiles))
        )
        self.mean_norm = np.add.reduceat(norms, leading) / voxels.summed_weight
        """The weighted mean of `‖b1‖`, the norm over the channels."""
        for extreme in (self.mean_norm.min(), self.mean_norm.max()):
            check_scale("b1", extreme)
        self.unit = 2.0 ** np.round(np.log2(self.mean_norm))
        """What the maps were divided by: a power of two, so that they stay exact."""
        self.values = exact if exact.dtype == np.float32 else empty_aligned(shape, np.float32)
        grams = self._sum_grams(tiles, 1 / self.unit)
        self.gram = np.add.reduceat(grams, leading) / voxels.summed_weight[:, None, None]
        """The real matrix whose quadratic form is the weighted mean of |field|², over `unit` squared."""

    def sample_grams(self, counts: NDArray[np.int64]) -> Reals:
        """Returns each region's `gram`, over so many of its blocks."""
        tiles = np.column_stack([np.arange(len(counts)), np.zeros_like(counts), counts])
        return self._sum_grams(tiles, np.empty(0), mean=True)

    def _sum_grams(self, tiles: NDArray[np.int64], factors: Reals, mean: bool = False) -> Reals:
        size = self.values.shape[1] - 2
        grams = np.empty((len(tiles), size, size))
        self._run.share(
            _scale_and_sum, len(tiles), tiles, self.bounds, self._exact, factors, self.values, mean, grams
        )
        return grams

    def voxel_order(self) -> NDArray[np.int64]:
        """Returns `(blocks, LANES)`: the voxel that each lane holds. Spare lanes hold their region's last."""
        voxel_bounds, bounds, strides = self._layout
        region = np.arange(len(strides)).repeat(self.counts)
        first, count = np.arange(len(region)) - bounds[region], self.counts[region]
        voxels = (voxel_bounds[region] + first)[:, None] + count[:, None] * np.arange(LANES)
        order = np.empty_like(voxels)
        order[bounds[region] + first * strides[region] % count] = np.minimum(
            voxels, voxel_bounds[region + 1, None] - 1
        )
        return np.asarray(order)

    def field(self, weights: NDArray[np.complex128], among: Mask) -> Reals:
        """Returns each voxel's `|b1 @ w|` in float64, for a row of weights per region, in those `among`."""
        tiles, field = self._tiles[among[self._tiles[:, 0]]], np.empty(self._voxel_count)
        scaled = np.ascontiguousarray(weights * self.unit[:, None])
        self._run.share(_field_tiles, len(tiles), tiles, self._layout, self._exact, scaled, field)
        return field


@kernel
def _gather_tiles(
    turn: Turn,
    tiles: NDArray[np.int64],
    layout: _Layout,
    values: Values,
    step: int,
    offsets: NDArray[np.int64],
    weight: Reals,
    pattern: Reals,
    blocks: NDArray[np.floating],
    norms: Reals,
) -> None:
    while True:
        tile = next_tile(turn)
        if tile < 0:
            return
        region, start, stop = tiles[tile, 0], tiles[tile, 1], tiles[tile, 2]
        own = slice(layout.voxel_bounds[region], layout.voxel_bounds[region + 1])
        held = blocks[layout.block_bounds[region] : layout.block_bounds[region + 1]]
        norms[tile] = _gather(
            values, step, offsets[own], weight[own], pattern[own], layout.strides[region], start, stop, held
        )


@inline
def _gather(
    values: Values,
    step: int,
    offsets: NDArray[np.int64],
    weight: NDArray[np.float64],
    pattern: NDArray[np.float64],
    stride: int,
    start: int,
    stop: int,
    blocks: NDArray[np.floating],
) -> float:
    """Fills the blocks whose first voxel is from `start` to `stop`. Returns their weighted sum of `‖b1‖`."""
    keep_loops_plain()
    count, size = len(blocks), blocks.shape[1] - 2
    summed = 0.0
    for first in range(start, stop):
        block = blocks[first * stride % count]
        for lane in range(LANES):
            voxel = min(first + lane * count, len(offsets) - 1)
            energy, offset = 0.0, offsets[voxel]
            # With z before the channels in memory, each voxel of a slice lies on a cache line of its own.
            ahead = offsets[min(voxel + 2, len(offsets) - 1)]
            prefetch(values, ahead)
            prefetch(values, ahead + step * (size // 2 - 1))
            for channel in range(size // 2):
                real, imag = read(values, offset + channel * step)
                block[2 * channel, lane], block[2 * channel + 1, lane] = real, imag
                energy += real * real + imag * imag
            share = weight[voxel] if first + lane * count < len(offsets) else 0.0
            block[size, lane], block[size + 1, lane] = share, pattern[voxel]
            summed += share * math.sqrt(energy)
    return summed


@kernel
def _scale_and_sum(
    turn: Turn,
    tiles: NDArray[np.int64],
    bounds: NDArray[np.int64],
    exact: NDArray[np.floating],
    factors: Reals,
    single: NDArray[np.float32],
    mean: bool,
    grams: Reals,
) -> None:
    """With `factors`, first scales the maps in `exact` and copies them to `single`, which may be the same."""
    size = exact.shape[1] - 2
    while True:
        tile = next_tile(turn)
        if tile < 0:
            return
        region = tiles[tile, 0]
        start, stop = bounds[region] + tiles[tile, 1], bounds[region] + tiles[tile, 2]
        for block in range(start, stop if len(factors) else start):
            values, copy, factor = exact[block].reshape(-1), single[block].reshape(-1), factors[region]
            for index in range(size * LANES):
                values[index] *= factor
            if values.itemsize != copy.itemsize:
                for index in range(len(values)):
                    copy[index] = values[index]
        sum_gram(as_lanes(single[start:stop]), mean, grams[tile])


@kernel
def _field_tiles(
    turn: Turn,
    tiles: NDArray[np.int64],
    layout: _Layout,
    blocks: NDArray[np.floating],
    weights: NDArray[np.complex128],
    field: Reals,
) -> None:
    parts = np.empty((2, LANES))
    while True:
        tile = next_tile(turn)
        if tile < 0:
            return
        region, start, stop = tiles[tile, 0], tiles[tile, 1], tiles[tile, 2]
        own = field[layout.voxel_bounds[region] : layout.voxel_bounds[region + 1]]
        held = blocks[layout.block_bounds[region] : layout.block_bounds[region + 1]]
        _field(held, held.reshape(-1), layout.strides[region], weights[region], start, stop, parts, own)


@inline
def _field(
    blocks: NDArray[np.floating],
    flat: NDArray[np.floating],
    stride: int,
    weights: NDArray[np.complex128],
    start: int,
    stop: int,
    parts: Reals,
    field: Reals,
) -> None:
    """Writes the field of the blocks whose first voxel is from `start` to `stop`."""
    count, rows, lanes = blocks.shape
    real, imag = parts[0], parts[1]
    for first in range(start, stop):
        block, ahead = np.uintp(first * stride % count), (first + 2) * stride % count * rows * lanes
        for lane in range(LANES):
            real[lane] = imag[lane] = 0.0
        for channel in range(len(weights)):
            prefetch(flat, ahead + 2 * channel * lanes)
            prefetch(flat, ahead + (2 * channel + 1) * lanes)
            weight = weights[channel]
            for lane in range(lanes):
                a, b = blocks[block, 2 * channel, lane], blocks[block, 2 * channel + 1, lane]
                real[lane] = real[lane] + a * weight.real - b * weight.imag
                imag[lane] = imag[lane] + a * weight.imag + b * weight.real
        for lane in range(lanes):
            real[lane] = math.sqrt(real[lane] * real[lane] + imag[lane] * imag[lane])
        for lane in range(LANES):
            if first + lane * count < len(field):
                field[np.uintp(first + lane * count)] = real[lane]
