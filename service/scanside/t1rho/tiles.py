"""Reads a stack a tile at a time, in its own dtype and memory order, and never copies all of it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.simd.cpu import LANES, Floats, compiled, padded, rows
from scanside.t1rho.kernels.scaling import SCALE_ROWS, normalise
from scanside.t1rho.status import Status

TILE_VOXELS = 16384
"""For a model with four unknowns. Large, because each tile costs some Python."""
_FEWEST_TILE_VOXELS = 8192
# A tile takes about 64 bytes a voxel, and so an eighth of the input's memory at most.
_INPUT_BYTES_PER_TILE_VOXEL = 512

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
    scales = rows(len(SCALE_ROWS), padded(count))
    compiled(normalise)(scales, parts)
    return Tile(parts, scales, count)


class Stack:
    """Images `(*grid, n)` as a flat list of voxels. A voxel's *position* is its index in that list."""

    def __init__(
        self, images: NDArray[Any], mask: NDArray[np.bool_] | None, axes: list[int] | None = None
    ) -> None:
        """`axes` gives the order to walk the grid in, slowest first, where not the images' memory order."""
        self.images, self.mask = images, mask
        self.shape: tuple[int, ...] = images.shape[:-1]
        self.size = math.prod(self.shape)
        self.axes = axes or sorted(range(len(self.shape)), key=lambda axis: -abs(images.strides[axis]))
        self._ordered = images.transpose(*self.axes, -1)
        self._signals = None
        with suppress(ValueError):  # A view with gaps, such as a crop, cannot be flattened in place.
            self._signals = self._ordered.reshape(self.size, -1, copy=False)
        self.inside = None if mask is None else self.flat(mask)
        """The mask, by position."""

    @cached_property
    def fitted(self) -> int:
        """The count of voxels inside the mask."""
        return self.size if self.inside is None else int(np.count_nonzero(self.inside))

    def flat(self, volume: NDArray[Any]) -> NDArray[Any]:
        """A volume on the stack's grid, in the stack's memory order."""
        return volume.transpose(self.axes).ravel()

    def positions(self, index: tuple[NDArray[np.intp], ...]) -> NDArray[np.intp]:
        """The positions of the voxels at a NumPy index into the grid."""
        return np.asarray(np.ravel_multi_index([index[axis] for axis in self.axes], self._ordered.shape[:-1]))

    def index(self, positions: NDArray[np.intp]) -> tuple[NDArray[np.intp], ...]:
        """The reverse of `positions`."""
        ordered = np.unravel_index(positions, self._ordered.shape[:-1])
        return tuple(ordered[place] for place in np.argsort(self.axes))

    def volume(self, flat: NDArray[Any]) -> NDArray[Any]:
        """The reverse of `flat`, as a view."""
        return flat.reshape(self._ordered.shape[:-1]).transpose(np.argsort(self.axes))

    def spans(self, unknowns: int) -> list[slice]:
        """Tiles of about the same memory for every model; a small stack gets smaller ones."""
        largest = 4 * TILE_VOXELS // max(unknowns, self.images.shape[-1] // 3)
        size = max(min(largest, self.images.nbytes // _INPUT_BYTES_PER_TILE_VOXEL), _FEWEST_TILE_VOXELS)
        # An odd number of vectors: rows a power of two apart would compete for the same few cache sets.
        return self.spans_of((size // LANES | 1) * LANES)

    def spans_of(self, step: int) -> list[slice]:
        """All positions, `step` at a time."""
        return [slice(start, min(start + step, self.size)) for start in range(0, self.size, step)]

    def wanted(self, span: slice) -> Voxels:
        """The span's voxels inside the mask."""
        if self.inside is None or self.inside[span].all():
            return span
        return np.flatnonzero(self.inside[span]) + int(span.start)

    def signals(self, voxels: Voxels) -> NDArray[Any]:
        """`(voxels, times)`, as stored."""
        if self._signals is None:
            return self._gathered(voxels)
        if isinstance(voxels, slice):
            return self._signals[voxels]
        # `take` is several times faster than indexing, but copies an array that is not C-ordered.
        if self._signals.flags.c_contiguous:
            return self._signals.take(voxels, axis=0)
        if self._signals.flags.f_contiguous:
            return self._signals.T.take(voxels, axis=1).T
        return self._signals[voxels]

    def _gathered(self, voxels: Voxels) -> NDArray[Any]:
        """From a view with gaps; by whole lines where it can, which is far quicker."""
        *across, length, times = self._ordered.shape
        if isinstance(voxels, slice) and length <= (count := voxels.stop - voxels.start):
            first, skipped = divmod(voxels.start, length)
            lines = self._ordered[np.unravel_index(np.arange(first, -(-voxels.stop // length)), across)]
            return lines.reshape(-1, times)[skipped : skipped + count]
        positions = np.arange(voxels.start, voxels.stop) if isinstance(voxels, slice) else voxels
        return self._ordered[np.unravel_index(positions, (*across, length))]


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
        if memory is None:
            memory = np.empty(self.size_bytes(stack, names, codes), np.uint8)
        self.values: Floats = np.ndarray((len(names), stack.size), np.float32, memory)
        self.codes = memory[self.values.nbytes :].reshape(len(codes), stack.size)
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
