"""Copies a region's voxels into the layout that the solver reads, and gives their field."""

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.inputs import check_scale
from scanside.ptx.maps import Maps, Values, read
from scanside.runtime.kernels import empty_aligned, kernel
from scanside.runtime.run import Run
from scanside.runtime.simd.lanes import LANES, keep_loops_plain, prefetch
from scanside.shim.region.subject import Voxels
from scanside.shim.sqp.cost import sum_gram

_TILE_BLOCKS = 768
_GOLDEN = (math.sqrt(5) - 1) / 2


class Blocks:
    """Voxels laid out as `sqp.cost` describes. Any run of blocks from the first is an even sample of them."""

    def __init__(self, maps: Maps, voxels: Voxels, run: Run) -> None:
        self._run, self._voxel_count = run, len(voxels.offsets)
        count = -(-self._voxel_count // LANES)
        self._tiles = [(first, min(first + _TILE_BLOCKS, count)) for first in range(0, count, _TILE_BLOCKS)]
        # A block takes every `count`-th voxel, and a golden-ratio stride scatters the blocks.
        self._stride = next(
            step for step in itertools.count(int(count * _GOLDEN)) if math.gcd(step, count) == 1
        )
        self._exact = exact = empty_aligned((count, 2 * maps.channels + 2, LANES), maps.values.real.dtype)
        sources = (maps.values, maps.steps[3], voxels.offsets, voxels.weight, voxels.pattern)
        norms = run.map(lambda tile: _gather(*sources, self._stride, *tile, exact), self._tiles)
        self.mean_norm = sum(norms) / voxels.summed_weight
        """The weighted mean of `‖b1‖`, the norm over the channels."""
        check_scale("b1", self.mean_norm)
        self.unit = 2.0 ** round(math.log2(self.mean_norm))
        """What the maps were divided by: a power of two, so that they stay exact."""
        self.values = exact if exact.dtype == np.float32 else empty_aligned(exact.shape, np.float32)

        def finish(tile: tuple[int, int]) -> NDArray[np.float64]:
            _scale(exact[slice(*tile)], 1 / self.unit, self.values[slice(*tile)])
            return sum_gram(self.values[slice(*tile)])

        self.gram = np.asarray(sum(run.map(finish, self._tiles)) / voxels.summed_weight)
        """The real matrix whose quadratic form is the weighted mean of |field|², over `unit` squared."""

    def voxel_order(self) -> NDArray[np.intp]:
        """Returns `(blocks, LANES)`: which of the given voxels each lane holds. Spare lanes hold the last."""
        count = len(self.values)
        firsts = np.arange(count) * pow(self._stride, -1, count) % count
        return np.asarray(np.minimum(firsts[:, None] + count * np.arange(LANES), self._voxel_count - 1))

    def field(self, weights: NDArray[np.complex128]) -> NDArray[np.float64]:
        """Returns `|b1 @ weights|` in float64, in the order in which the voxels were given."""
        field, scaled = np.empty(self._voxel_count), weights * self.unit
        self._run.map(lambda tile: _field(self._exact, self._stride, scaled, *tile, field), self._tiles)
        return field


@kernel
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
    """Fills the blocks whose first voxel is from `start` to `stop`. Returns their summed of `‖b1‖`."""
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
def _scale(exact: NDArray[np.floating], factor: float, single: NDArray[np.float32]) -> None:
    """Multiplies the maps in `exact`, and copies the blocks to `single`, which may be the same array."""
    size = exact.shape[1] - 2
    for block in range(len(exact)):
        values, copy = exact[block].reshape(-1), single[block].reshape(-1)
        for index in range(size * LANES):
            values[index] *= factor
        if values.itemsize != copy.itemsize:
            for index in range(len(values)):
                copy[index] = values[index]


@kernel
def _field(
    blocks: NDArray[np.floating],
    stride: int,
    weights: NDArray[np.complex128],
    start: int,
    stop: int,
    field: NDArray[np.float64],
) -> None:
    """Writes the field of the blocks whose first voxel is from `start` to `stop`."""
    count, rows, lanes = blocks.shape
    flat, real, imag = blocks.reshape(-1), np.empty(lanes), np.empty(lanes)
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
