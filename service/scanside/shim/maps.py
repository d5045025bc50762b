"""Reads voxels from B1+ maps where they lie, whatever their precision and memory order."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import inline, kernel
from scanside.shim.lanes import LANES, empty_lanes

_GOLDEN = (math.sqrt(5) - 1) / 2


class Maps:
    """`(x, y, z, channels)` maps as one flat array, so that one compiled kernel serves every layout.

    A value that is not finite is no field from its channel.
    """

    def __init__(self, b1: NDArray[np.complexfloating]) -> None:
        order = sorted(range(4), key=lambda axis: -abs(b1.strides[axis]))
        single = b1.dtype.itemsize == 8
        stored = np.require(b1.transpose(order), np.complex64 if single else np.complex128, "CA")
        self.b1 = stored.transpose([order.index(axis) for axis in range(4)])
        self._axes = [axis for axis in order if axis != 3]
        self._steps = tuple(stride // stored.itemsize for stride in self.b1.strides)
        self._values = stored.reshape(-1)
        self._values.flags.writeable = False
        self.channels = b1.shape[3]

    def has_signal(self) -> NDArray[np.bool_]:
        signal = np.empty([self.b1.shape[axis] for axis in self._axes], bool)
        steps = tuple(self._steps[axis] for axis in (*self._axes, 3))
        _find_signal(self._values, steps, self.channels, signal)
        return signal.transpose([self._axes.index(axis) for axis in range(3)])

    def locate(self, planes: NDArray[np.bool_], slices: list[int]) -> NDArray[np.int64]:
        """Two rows for the voxels of a `(z, x, y)` mask's `slices`: their offsets, and their places.

        A place is a flat index into that mask, once each plane has an extra row and column to keep it apart.
        """
        chosen = planes[slices]
        found = np.empty((2, np.count_nonzero(chosen)), np.int64)
        _locate(chosen, np.array(slices), self._steps, found)
        return found

    def field(self, offsets: NDArray[np.int64], weights: NDArray[np.complex128]) -> NDArray[np.float64]:
        field = np.empty(len(offsets))
        _field(self._values, offsets, self._steps[3], weights, field)
        return field

    def gather(
        self,
        offsets: NDArray[np.int64],
        used: NDArray[np.bool_],
        weight: NDArray[np.float64],
        pattern: NDArray[np.float64],
    ) -> tuple[NDArray[np.float32], float]:
        """The voxels as the solver's blocks, and the weighted mean of `‖b1‖` that they were divided by.

        Any run of blocks from the first is an even sample of the voxels.
        """
        blocks = empty_lanes(-(-len(offsets) // LANES), 2 * self.channels + 2)
        unit = _gather(self._values, offsets, self._steps[3], used, weight, pattern, blocks)
        return blocks, unit


@inline
def _read(values: Any, offset: int) -> tuple[float, float]:
    value = values[np.uint64(offset)]  # Unsigned, to spare the check for a negative index.
    real, imag = np.float64(value.real), np.float64(value.imag)
    return (real, imag) if abs(real) + abs(imag) < math.inf else (0.0, 0.0)


@kernel
def _find_signal(values: Any, steps: tuple[int, ...], channels: int, signal: Any) -> None:
    for i in range(signal.shape[0]):
        for j in range(signal.shape[1]):
            for k in range(signal.shape[2]):
                found = False
                for channel in range(channels):
                    real, imag = _read(
                        values, i * steps[0] + j * steps[1] + k * steps[2] + channel * steps[3]
                    )
                    if real != 0 or imag != 0:
                        found = True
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
def _field(values: Any, offsets: Any, step: int, weights: Any, field: Any) -> None:
    for voxel in range(len(offsets)):
        real = imag = 0.0
        for channel in range(len(weights)):
            a, b = _read(values, offsets[voxel] + channel * step)
            real += a * weights[channel].real - b * weights[channel].imag
            imag += a * weights[channel].imag + b * weights[channel].real
        field[voxel] = math.sqrt(real * real + imag * imag)


@kernel
def _gather(values: Any, offsets: Any, step: int, used: Any, weight: Any, pattern: Any, blocks: Any) -> float:
    count, channels = len(blocks), len(used)
    summed = summed_weight = 0.0
    for voxel in range(len(offsets)):
        energy = 0.0
        for channel in range(channels):
            real, imag = _read(values, offsets[voxel] + channel * step)
            energy += real * real + imag * imag
        summed += weight[voxel] * math.sqrt(energy)
        summed_weight += weight[voxel]
    unit = summed / summed_weight
    # A block takes every `count`-th voxel, and a golden-ratio stride scatters the blocks.
    stride = int(count * _GOLDEN)
    while math.gcd(stride, count) != 1:
        stride += 1
    for first in range(count):
        block = blocks[first * stride % count]
        for lane in range(LANES):
            voxel = min(first + lane * count, len(offsets) - 1)
            for channel in range(channels):
                real, imag = _read(values, offsets[voxel] + channel * step)
                factor = used[channel] / unit
                block[2 * channel, lane], block[2 * channel + 1, lane] = real * factor, imag * factor
            block[2 * channels, lane] = weight[voxel] if first + lane * count < len(offsets) else 0.0
            block[2 * channels + 1, lane] = pattern[voxel]
    return unit
