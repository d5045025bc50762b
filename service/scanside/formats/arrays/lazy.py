"""Arrays whose headers have been read, and whose values have not."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from isal import isal_zlib
from numpy.typing import DTypeLike, NDArray

from scanside.errors import InputError
from scanside.formats.files.file import MOST_DEFLATE_RATIO, File
from scanside.formats.limits import Reading, check_size

NUMERIC = "biufc"
MOST_TRAILING_BYTES = 4096

_LONGEST_HEADER = 2**26


@dataclass(frozen=True, eq=False)
class LazyArray:
    """An array's shape and type, and the function that loads it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], NDArray[Any]]
    copies: int = 1
    """How many arrays of its size loading it takes; 0 for a view."""

    @property
    def size(self) -> int:
        """How many values it has."""
        return math.prod(self.shape)

    def moved_last(self, axis: int) -> "LazyArray":
        """The same values with that axis, counted from 0, at the end."""
        shape = (*self.shape[:axis], *self.shape[axis + 1 :], self.shape[axis])
        return replace(self, shape=shape, load=lambda: np.moveaxis(self.load(), axis, -1))

    def admit(self, part: str, reading: Reading) -> "LazyArray":
        """Counts the array against the request's limit. Call it before `load`."""
        if self.dtype.hasobject:
            raise InputError(f"{part}: holds pickled objects, which are never loaded. Save a numeric array.")
        if self.dtype.kind not in NUMERIC:
            raise InputError(f"{part}: does not hold numbers. Save a numeric array.")
        if self.size == 0:
            raise InputError(f"{part}: is empty. Send an array with values.")
        reading.count_array(
            part, self.size * self.dtype.itemsize, self.copies * self.size * self.dtype.itemsize
        )
        return self


def held(array: NDArray[Any]) -> LazyArray:
    """An array that is already in memory."""
    return LazyArray(array.shape, array.dtype.newbyteorder("="), lambda: native(array), copies=0)


def raw_array(
    file: File, kind: str, offset: int, shape: tuple[int, ...], dtype: DTypeLike, order: Literal["C", "F"]
) -> LazyArray:
    """An array that lies uncompressed at `offset`. It loads as a view of the file where it can."""
    layout = np.dtype(dtype)
    size = math.prod(shape) * layout.itemsize
    check_size(file.part, "arrays would decode", size)
    accounted_for = layout.hasobject or 0 <= file.size - offset - size < MOST_TRAILING_BYTES
    if min(shape, default=0) < 0 or not 0 <= offset < _LONGEST_HEADER or not accounted_for:
        raise file.damaged(kind)

    def load() -> NDArray[Any]:
        with file.parsing(kind):
            return native(
                np.frombuffer(file.read(), layout, math.prod(shape), offset).reshape(shape, order=order)
            )

    # Whether a view is aligned shows only later, and an unaligned one is copied.
    return LazyArray(
        shape, layout.newbyteorder("="), load, copies=1 if file.in_memory or layout.isnative else 2
    )


def packed_array(
    file: File, kind: str, offset: int, shape: tuple[int, ...], dtype: DTypeLike, wbits: int
) -> LazyArray:
    """An array, first axis fastest, that is one deflate stream from `offset`. No more is unpacked."""
    size = math.prod(shape) * np.dtype(dtype).itemsize

    def read() -> memoryview:
        unpacker = isal_zlib.decompressobj(wbits)
        content = unpacker.decompress(file.read()[offset:], size + 1)
        if not unpacker.eof or len(content) != size:  # The checksum is tested at the stream's end.
            raise file.damaged(kind)
        return memoryview(content)

    unpacked = replace(file, size=min(size, file.size * MOST_DEFLATE_RATIO), read=read, in_memory=False)
    return replace(raw_array(unpacked, kind, 0, shape, dtype, "F"), copies=3)


def native(array: NDArray[Any]) -> NDArray[Any]:
    """As compiled kernels need it: aligned, and in this machine's byte order."""
    if array.flags.aligned and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="))
