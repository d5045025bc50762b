"""Reads a stack a tile at a time, in its own dtype and memory order, and never copies all of it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import inline, kernel
from scanside.runtime.simd.cpu import LANES, Floats, compiled, padded, rows
from scanside.runtime.simd.pointers import NUMBER_TYPES, read_numbers
from scanside.t1rho.kernels.scaling import SCALE_ROWS, normalise
from scanside.t1rho.status import Status

TILE_VOXELS = 16384
"""For work that Python leads tile by tile. Large, because each tile costs some calls."""
# So many voxels' signals stay in the first cache while they are read image by image.
_GATHERED_AT_ONCE = 256

Voxels: TypeAlias = slice | NDArray[np.intp]
"""Positions in the stack's memory order."""


class Tile(NamedTuple):
    """Signals in units of each voxel's peak, padded with empty voxels to whole vectors."""

    parts: tuple[Floats, ...]
    scales: Floats
    count: int  # type: ignore[assignment]


def normalised(signals: NDArray[Any]) -> Tile:
    """A tile of signals `(voxels, images)`, real or complex, of any numeric type."""
    count, times = signals.shape
    sources = (signals.real, signals.imag) if signals.dtype.kind == "c" else (signals,)
    parts = tuple([rows(times, padded(count)) for _ in sources])
    with np.errstate(over="ignore", invalid="ignore"):
        for part, source in zip(parts, sources, strict=True):
            part[:, :count], part[:, count:] = source.T, 0
    return _scaled(parts, count)


def _scaled(parts: tuple[Floats, ...], count: int) -> Tile:
    scales = rows(len(SCALE_ROWS), parts[0].shape[1])
    compiled(normalise)(scales, parts)
    return Tile(parts, scales, count)


class Source(NamedTuple):
    """Where a stack's numbers lie, so that one kernel reads any type and order. Strides are bytes."""

    address: int
    number_type: int
    """A place in `NUMBER_TYPES`. A complex value is two such numbers."""
    images: int
    image_stride: int
    part_stride: int
    """From a real part to its imaginary one."""
    shape: tuple[int, int, int]
    strides: tuple[int, int, int]
    """Of the grid, the slowest axis first. Where the voxels are evenly spaced, the last axis has them all."""


def is_read_in_place(dtype: np.dtype[Any]) -> bool:
    """Whether kernels can read such images. Half and extended precision are copied to float32 first."""
    return np.empty(0, dtype).real.dtype in NUMBER_TYPES


@inline
def gather(signals: Floats, source: Source, positions: NDArray[np.int64], offsets: NDArray[np.int64]) -> int:
    """In a kernel, reads the voxels at `positions`, and returns their count rounded up to whole vectors.

    `signals` gets a row per image, then any imaginary parts, padded with zeros. `offsets` is scratch memory.
    """
    count, (_, lines, length), (slowest, middle, fastest) = len(positions), source.shape, source.strides
    if source.shape[0] * lines == 1:
        for at in range(count):
            offsets[at] = positions[at] * fastest
    else:
        line_start, line_offset = -length, 0
        for at in range(count):
            if np.uint64(positions[at] - line_start) >= np.uint64(length):
                line = positions[at] // length
                line_start, line_offset = line * length, line // lines * slowest + line % lines * middle
            offsets[at] = line_offset + (positions[at] - line_start) * fastest
    for start in range(0, count, _GATHERED_AT_ONCE):
        some = offsets[start : min(start + _GATHERED_AT_ONCE, count)]
        for row in range(len(signals)):
            part = row >= source.images
            address = source.address + (row - part * source.images) * source.image_stride
            read_numbers(signals[row][start:], source.number_type, address + part * source.part_stride, some)
    voxels = (count + LANES - 1) // LANES * LANES
    for row in range(len(signals)):
        for at in range(count, voxels):
            signals[row, at] = 0
    return voxels


@kernel
def _gather(signals: Floats, source: Source, positions: NDArray[np.int64]) -> None:
    gather(signals, source, positions, np.empty(len(positions), np.int64))


class Stack:
    """Images `(*grid, n)` as a flat list of voxels. A voxel's *position* is its index in that list."""

    def __init__(self, images: NDArray[Any], mask: NDArray[np.bool_] | None) -> None:
        if not is_read_in_place(images.dtype):
            with np.errstate(over="ignore"):
                images = images.astype(np.complex64 if images.dtype.kind == "c" else np.float32)
        self.images, self.mask = images, mask
        self.shape: tuple[int, ...] = images.shape[:-1]
        self.size = math.prod(self.shape)
        self.axes = sorted(range(len(self.shape)), key=lambda axis: -abs(images.strides[axis]))
        self._places = [*map(self.axes.index, range(len(self.shape)))]
        self._ordered = images.transpose(*self.axes, -1)
        self._signals = None
        with suppress(ValueError):  # A view with gaps, such as a crop, cannot be flattened in place.
            self._signals = self._ordered.reshape(self.size, -1, copy=False)
        self.is_flat = self._signals is not None
        """Whether its voxels are evenly spaced in memory."""
        self.inside = None if mask is None else np.require(self.flat(mask), requirements="W")
        """The mask, by position."""

    @cached_property
    def fitted(self) -> int:
        """The count of voxels inside the mask."""
        return self.size if self.inside is None else int(np.count_nonzero(self.inside))

    @cached_property
    def source(self) -> Source:
        """For `gather`, for as long as this stack lives."""
        numbers = (self._ordered if self._signals is None else self._signals).real
        (*shape, images), (*strides, image_stride) = numbers.shape, numbers.strides
        address, number_type = numbers.__array_interface__["data"][0], NUMBER_TYPES.index(numbers.dtype)
        grid: Any = ((1, 1, *shape)[-3:], (0, 0, *strides)[-3:])
        return Source(address, number_type, images, image_stride, numbers.itemsize, *grid)

    @cached_property
    def steps(self) -> NDArray[np.intp]:
        """How far the position moves with a step along each axis of the grid."""
        steps, step = np.empty(len(self.shape), np.intp), 1
        for axis in self.axes[::-1]:
            steps[axis], step = step, step * self.shape[axis]
        return steps

    def rows(self, positions: NDArray[np.intp]) -> Floats:
        """The signals at these positions: a row per image, then any imaginary parts, in whole vectors."""
        signals = rows(self.source.images * (1 + (self.images.dtype.kind == "c")), padded(positions.size))
        _gather(signals, self.source, np.ascontiguousarray(positions))
        return signals

    def tile(self, voxels: Voxels) -> Tile:
        """The voxels at these positions, ready to be fitted."""
        positions = np.arange(voxels.start, voxels.stop) if isinstance(voxels, slice) else voxels
        signals, images = self.rows(positions), self.source.images
        parts = (signals[:images], signals[images:]) if self.images.dtype.kind == "c" else (signals,)
        return _scaled(parts, positions.size)

    def flat(self, volume: NDArray[Any]) -> NDArray[Any]:
        """A volume on the stack's grid, in the stack's memory order."""
        return volume.transpose(self.axes).ravel()

    def index(self, positions: NDArray[np.intp]) -> tuple[NDArray[np.intp], ...]:
        """The NumPy index into the grid of the voxels at these positions."""
        ordered = np.unravel_index(positions, self._ordered.shape[:-1])
        return tuple(ordered[place] for place in self._places)

    def volume(self, flat: NDArray[Any]) -> NDArray[Any]:
        """The reverse of `flat`, as a view."""
        return flat.reshape(self._ordered.shape[:-1]).transpose(self._places)

    def spans_of(self, step: int) -> list[slice]:
        """All positions, `step` at a time."""
        return [slice(start, min(start + step, self.size)) for start in range(0, self.size, step)]

    def wanted(self, span: slice) -> Voxels:
        """The span's voxels inside the mask."""
        if self.inside is None or self.inside[span].all():
            return span
        return np.flatnonzero(self.inside[span]) + int(span.start)

    def signals(self, span: slice) -> NDArray[Any]:
        """`(voxels, images)` in their own type: a view, unless the stack has gaps."""
        if self._signals is not None:
            return self._signals[span]
        *across, length, images = self._ordered.shape
        first, skipped = divmod(span.start, length)
        lines = self._ordered[np.unravel_index(np.arange(first, -(-span.stop // length)), across)]
        return lines.reshape(-1, images)[skipped : skipped + span.stop - span.start]


class FlatMaps:
    """A stack's maps in its memory order, filled a span at a time from any thread."""

    def __init__(
        self,
        stack: Stack,
        names: Sequence[str],
        codes: Sequence[str],
        memory: NDArray[np.uint8] | None = None,
    ) -> None:
        """The last of `codes` is the status. `memory`, of `size_bytes`, holds the maps if it is given."""
        self._stack = stack
        self.values: Floats = np.ndarray((len(names), stack.size), np.float32, memory)
        self.codes: NDArray[np.uint8] = np.ndarray(
            (len(codes), stack.size), np.uint8, memory, 0 if memory is None else self.values.nbytes
        )
        self.by_name: dict[str, NDArray[Any]] = dict(
            zip((*names, *codes), (*self.values, *self.codes), strict=True)
        )

    @staticmethod
    def size_bytes(stack: Stack, names: Sequence[str], codes: Sequence[str]) -> int:
        """A float32 for each name and a byte for each code, in every voxel."""
        return stack.size * (4 * len(names) + len(codes))

    def to_fit(self, span: slice) -> Voxels | None:
        """The span's voxels inside the mask, if there are any. The others are marked as not fitted."""
        voxels = self._stack.wanted(span)
        if isinstance(voxels, slice):
            return voxels
        self.values[:, span], self.codes[:-1, span], self.codes[-1, span] = np.nan, 0, Status.NOT_FITTED
        return voxels if voxels.size else None

    def store(self, voxels: Voxels, maps: Floats) -> None:
        """Keeps the rows that `Fitter.fit` gave for these voxels."""
        if isinstance(voxels, slice):
            self.values[:, voxels] = maps[: len(self.values)]
            self.codes[:, voxels] = maps[len(self.values) :]
        else:
            for row, found in zip(self.by_name.values(), maps, strict=True):
                row[voxels] = found
