"""Where arrays lie in a block of bytes, so that one copy moves them all and one plan serves any block."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

# A GPU reads this many bytes at a time, from a multiple of it.
_ALIGNMENT = 128


class Place:
    """An array at `offset` bytes into a block. `strides` are in bytes; without them it is in C order."""

    def __init__(
        self, offset: int, shape: tuple[int, ...], dtype: DTypeLike, strides: tuple[int, ...] | None = None
    ) -> None:
        self.offset, self.shape, self.dtype = offset, shape, np.dtype(dtype)
        self.kind = Kind(self.dtype, len(shape), strides is None)
        self.strides = strides or tuple(
            self.dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))
        )

    def within(self, block: NDArray[np.uint8]) -> NDArray[Any]:
        """The array, as a view of a block on the host."""
        return np.ndarray(self.shape, self.dtype, block, self.offset, self.strides)

    def rows(self, start: int, stop: int) -> "Place":
        """Some rows of an array in C order."""
        return Place(self.offset + start * self.strides[0], (stop - start, *self.shape[1:]), self.dtype)


class Kind(NamedTuple):
    """What a kernel is compiled for, of an array that it takes."""

    dtype: np.dtype[Any]
    axes: int
    is_c_ordered: bool


class Layout:
    """Hands out a block from its start. `used` counts the bytes so far."""

    def __init__(self) -> None:
        self.used = 0

    def reserve(self, size_bytes: int) -> int:
        """The offset of the next free bytes."""
        offset = self.used + -self.used % _ALIGNMENT
        self.used = offset + size_bytes
        return offset

    def place(self, *shape: int, dtype: DTypeLike = np.float32) -> Place:
        """The next place for an array in C order."""
        return Place(self.reserve(math.prod(shape) * np.dtype(dtype).itemsize), shape, dtype)
