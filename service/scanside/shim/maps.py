"""Reads voxels from B1+ maps where they lie, whatever their precision and memory order."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import inline, kernel
from scanside.runtime.run import Run
from scanside.shim.inputs import check_scale
from scanside.shim.lanes import LANES, empty_lanes, keep_loops_plain, prefetch

_TILE_VOXELS = 2**16
_GOLDEN = (math.sqrt(5) - 1) / 2


class Blocks(NamedTuple):
    """Voxels laid out as `cost` describes. Any run of blocks from the first is an even sample of them."""

    values: NDArray[np.floating]
    """In the maps' own precision."""
    stride: int
    voxel_count: int
    unit: float
    """What the maps were divided by: a power of two, so that they stay exact."""
    mean_norm: float

    def field(self, weights: NDArray[np.complex128]) -> NDArray[np.float64]:
        """In float64, and in the order in which the voxels were given."""
        field = np.empty(self.voxel_count)
        _field(self.values, pow(self.stride, -1, len(self.values)), weights * self.unit, field)
        return field


class Maps:
    """`(x, y, z, channels)` maps as one flat array, so that one compiled kernel serves every layout.

    A value that is not finite is no field from its channel.
    """

    def __init__(self, b1: NDArray[np.complexfloating]) -> None:
        order = sorted(range(4), key=lambda axis: -abs(b1.strides[axis]))
        single = b1.dtype.itemsize == 8
        stored = np.require(b1.transpose(order), np.complex64 if single else np.complex128, ["C", "A"])
        self.b1 = stored.transpose([order.index(axis) for axis in range(4)])
        self._axes = [axis for axis in order if axis != 3]
        self._steps = tuple(stride // stored.itemsize for stride in self.b1.strides)
        self._values = stored.reshape(-1)
        self._values.flags.writeable = False
        self.channels = b1.shape[3]

    def has_signal(self, run: Run) -> NDArray[np.bool_]:
        signal = np.empty([self.b1.shape[axis] for axis in self._axes], bool)
        steps = tuple(self._steps[axis] for axis in (*self._axes, 3))
        rows = max(_TILE_VOXELS // signal[0].size, 1)

        def scan(first: int) -> None:
            _find_signal(self._values[first * steps[0] :], steps, self.channels, signal[first : first + rows])

        run.map(scan, range(0, len(signal), rows))
        return signal.transpose([self._axes.index(axis) for axis in range(3)])

    def locate(self, planes: NDArray[np.bool_], slices: list[int]) -> NDArray[np.int64]:
        """Two rows for the voxels of a `(z, x, y)` mask's `slices`: their offsets, and their places.

        A place is a flat index into that mask, once each plane has an extra row and column to keep it apart.
        """
        chosen = planes[slices]
        found = np.empty((2, np.count_nonzero(chosen)), np.int64)
        _locate(chosen, np.array(slices), self._steps, found)
        return found

    def gather(
        self, offsets: NDArray[np.int64], weight: NDArray[np.float64], pattern: NDArray[np.float64]
    ) -> Blocks:
        count = -(-len(offsets) // LANES)
        # A block takes every `count`-th voxel, and a golden-ratio stride scatters the blocks.
        stride = next(step for step in itertools.count(int(count * _GOLDEN)) if math.gcd(step, count) == 1)
        values = empty_lanes((count, 2 * self.channels + 2), self._values.real.dtype)
        mean_norm = _gather(self._values, offsets, self._steps[3], weight, pattern, stride, values)
        check_scale("b1", mean_norm)
        unit = 2.0 ** round(math.log2(mean_norm))
        values[:, :-2] *= 1 / unit
        return Blocks(values, stride, len(offsets), unit, mean_norm)


@inline
def _read(values: Any, offset: int) -> tuple[Any, Any, bool]:
    """A value's two parts, and whether it is a field."""
    value = values[np.uint64(offset)]  # Unsigned, to spare the check for a negative index.
    size = abs(value.real) + abs(value.imag)
    return value.real, value.imag, (size > 0) & (size < math.inf)


@kernel
def _find_signal(values: Any, steps: tuple[int, ...], channels: int, signal: Any) -> None:
    keep_loops_plain()
    for i in range(signal.shape[0]):
        for j in range(signal.shape[1]):
            for k in range(signal.shape[2]):
                first, found = i * steps[0] + j * steps[1] + k * steps[2], False
                for channel in range(channels):
                    _, _, found = _read(values, first + channel * steps[3])
                    if found:
                        break
                signal[i, j, k] = found


@kernel
def _locate(planes: Any, slices: Any, steps: tuple[int, ...], found: Any) -> None:
    _, width, height = planes.shape
    count = 0
    for index in range(len(slices)):
        z = slices[index]
        for x in range(width):
            for y in range(height):
                if planes[index, x, y]:
                    found[0, count] = x * steps[0] + y * steps[1] + z * steps[2]
                    found[1, count] = (z * (width + 1) + x) * (height + 1) + y
                    count += 1


@kernel
def _gather(
    values: Any, offsets: Any, step: int, weight: Any, pattern: Any, stride: int, blocks: Any
) -> float:
    """Fills the blocks, and gives the weighted mean of `‖b1‖`."""
    keep_loops_plain()
    count, size = len(blocks), blocks.shape[1] - 2
    summed = summed_weight = 0.0
    for first in range(count):
        block = first * stride % count
        for lane in range(LANES):
            voxel = min(first + lane * count, len(offsets) - 1)
            energy, offset = 0.0, offsets[voxel]
            # With z before the channels in memory, each voxel of a slice lies on a cache line of its own.
            ahead = offsets[min(voxel + 2, len(offsets) - 1)]
            prefetch(values, ahead)
            prefetch(values, ahead + step * (size // 2 - 1))
            for row in range(0, size, 2):
                real, imag, is_field = _read(values, offset)
                real, imag = (np.float64(real), np.float64(imag)) if is_field else (0.0, 0.0)
                blocks[block, row, lane], blocks[block, row + 1, lane] = real, imag
                energy += real * real + imag * imag
                offset += step
            share = weight[voxel] if first + lane * count < len(offsets) else 0.0
            blocks[block, size, lane], blocks[block, size + 1, lane] = share, pattern[voxel]
            summed += share * math.sqrt(energy)
            summed_weight += share
    return summed / summed_weight


@kernel
def _field(blocks: Any, inverse_stride: int, weights: Any, field: Any) -> None:
    keep_loops_plain()
    count = len(blocks)
    # In the blocks' order: they are far larger than the field, so it is the one to visit at random.
    for block in range(count):
        first = block * inverse_stride % count
        for lane in range(min(LANES, (len(field) - first + count - 1) // count)):
            real = imag = 0.0
            for channel in range(len(weights)):
                a, b = blocks[block, 2 * channel, lane], blocks[block, 2 * channel + 1, lane]
                real += a * weights[channel].real - b * weights[channel].imag
                imag += a * weights[channel].imag + b * weights[channel].real
            field[first + lane * count] = math.sqrt(real * real + imag * imag)
