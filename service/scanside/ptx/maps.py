"""Reads voxels from B1+ maps where they lie, whatever their precision and memory order."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import inline, kernel
from scanside.runtime.run import Run
from scanside.runtime.simd.lanes import keep_loops_plain

_TILE_VOXELS = 2**16

Values = NDArray[np.complexfloating]
"""Maps as one flat array."""
VoxelFilter = Callable[[Values, tuple[int, ...], int, int, NDArray[np.bool_]], None]


@inline
def read(values: Values, offset: int) -> tuple[float, float]:
    """Returns a value's real and imaginary part; zeros if it is not finite, which means no field."""
    value = values[np.uintp(offset)]  # Unsigned, to spare the check for a negative index.
    is_finite = abs(value.real) + abs(value.imag) < math.inf
    return (float(value.real), float(value.imag)) if is_finite else (0.0, 0.0)


def voxel_filter(passes: Callable[[Values, int, int, int, int], bool]) -> VoxelFilter:
    """Makes a kernel for `Maps.select` from `passes(values, offset, channel_step, channels, extra)`."""

    def select(
        values: Values, steps: tuple[int, ...], channels: int, extra: int, voxels: NDArray[np.bool_]
    ) -> None:
        keep_loops_plain()
        for i in range(voxels.shape[0]):
            for j in range(voxels.shape[1]):
                for k in range(voxels.shape[2]):
                    if voxels[i, j, k]:
                        offset = i * steps[0] + j * steps[1] + k * steps[2]
                        voxels[i, j, k] = passes(values, offset, steps[3], channels, extra)

    return kernel(select)


@voxel_filter
@inline
def _has_field(values: Values, offset: int, step: int, channels: int, _: int) -> bool:
    for channel in range(channels):
        real, imag = read(values, offset + channel * step)
        if abs(real) + abs(imag) > 0:
            return True
    return False


class Maps:
    """`(x, y, z, channels)` maps as one flat array, so that one compiled kernel serves every layout."""

    def __init__(self, b1: NDArray[np.complexfloating]) -> None:
        order = sorted(range(4), key=lambda axis: -abs(b1.strides[axis]))
        single = b1.dtype.itemsize == 8
        stored = np.require(b1.transpose(order), np.complex64 if single else np.complex128, ["C", "A"])
        self.b1 = stored.transpose([order.index(axis) for axis in range(4)])
        self.steps = tuple(stride // stored.itemsize for stride in self.b1.strides)
        self.values = stored.reshape(-1)
        # Else uploads, which are read-only, would need kernels of their own.
        self.values.flags.writeable = False
        self.channels = b1.shape[3]
        self._axes = [axis for axis in order if axis != 3]
        self._steps_in_order = tuple(self.steps[axis] for axis in (*self._axes, 3))

    def has_signal(self, run: Run) -> NDArray[np.bool_]:
        """Returns the `(x, y, z)` voxels in which some channel is finite and not 0."""
        return self.select(np.broadcast_to(True, self.b1.shape[:3]), _has_field, run)

    def select(
        self, voxels: NDArray[np.bool_], test: VoxelFilter, run: Run, extra: int = 0
    ) -> NDArray[np.bool_]:
        """Returns those of the `(x, y, z)` voxels that pass the test, visited in the maps' memory order."""
        kept = voxels.transpose(self._axes).copy()
        steps = self._steps_in_order
        rows = _TILE_VOXELS // max(math.prod(kept.shape[1:]), 1) or 1

        def select_tile(first: int) -> None:
            test(self.values[first * steps[0] :], steps, self.channels, extra, kept[first : first + rows])

        run.map(select_tile, range(0, len(kept), rows))
        return kept.transpose(np.argsort(self._axes))

    def field(self, weights: NDArray[np.complex128]) -> NDArray[np.float32]:
        """Returns `|b1 @ w|` as `(x, y, z)`, for `(z, channels)` weights: a row for each slice."""
        image = np.empty([self.b1.shape[axis] for axis in self._axes], np.float32)
        _field(self.values, self._steps_in_order, self._axes.index(2), weights, image)
        return image.transpose(np.argsort(self._axes))

    def locate(self, view: NDArray[np.complexfloating]) -> tuple[int, tuple[int, ...]]:
        """Returns where a flipped or transposed view of `b1` starts in `values`, and its steps there."""
        origin = view.__array_interface__["data"][0] - self.values.__array_interface__["data"][0]
        return origin // view.itemsize, tuple(stride // view.itemsize for stride in view.strides)


@kernel
def _field(
    values: Values,
    steps: tuple[int, ...],
    slice_axis: int,
    weights: NDArray[np.complex128],
    image: NDArray[np.float32],
) -> None:
    keep_loops_plain()
    for i in range(image.shape[0]):
        for j in range(image.shape[1]):
            for k in range(image.shape[2]):
                offset = i * steps[0] + j * steps[1] + k * steps[2]
                z, field = np.uintp((i, j, k)[slice_axis]), 0j
                for channel in range(weights.shape[1]):
                    real, imag = read(values, offset + channel * steps[3])
                    field += complex(real, imag) * weights[z, channel]
                image[i, j, k] = math.sqrt(field.real * field.real + field.imag * field.imag)
