"""MRD messages off a socket, each counted against the limits before it is read.

The library's own reader allocates whatever a header announces, and fails on XML that ends in NULs.
"""

import ctypes
import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from io import BufferedIOBase
from typing import Any

import ismrmrd
import numpy as np
from ismrmrd.image import dtype_mapping
from ismrmrd.serialization import ISMRMRDMessageID as Kind
from numpy.typing import NDArray

from scanside.errors import InputError, LimitError

_MOST_TEXT_BYTES = 2**22
_CONFIG_FILE_BYTES = 1024
# The library takes the standard's 32-bit integer for the platform's.
_DTYPES = dtype_mapping | {ismrmrd.DATATYPE_INT: np.dtype(np.int32)}


@dataclass(frozen=True)
class Text:
    kind: int
    text: str


@dataclass(frozen=True, eq=False)
class Image:
    head: Any
    attributes: bytes
    values: NDArray[Any]
    """`(channels, z, y, x)`."""

    def chunks(self) -> list[bytes | memoryview]:
        """Its message, with no copy of values that are in order."""
        start = struct.pack("<H", Kind.IMAGE) + bytes(self.head) + struct.pack("<Q", len(self.attributes))
        return [start + self.attributes, np.ascontiguousarray(self.values).reshape(-1).view(np.uint8).data]


class Reader:
    def __init__(self, stream: BufferedIOBase, count: Callable[[int], None]) -> None:
        """`count` is told of bytes before they are read, and raises to refuse them."""
        self._stream, self._count = stream, count

    def __iter__(self) -> Iterator[Text | Image]:
        while (kind := self._number(2)) != Kind.CLOSE:
            if kind == Kind.IMAGE:
                yield self._image()
            elif kind == Kind.CONFIG_FILE:
                yield Text(kind, text_of(self._read(_CONFIG_FILE_BYTES).partition(b"\0")[0]))
            elif kind in (Kind.CONFIG_TEXT, Kind.HEADER, Kind.TEXT):
                yield Text(kind, text_of(self._text(4)))
            elif kind == Kind.WAVEFORM:
                head = self._struct(ismrmrd.WaveformHeader)
                self._read(4 * head.channels * head.number_of_samples)
            else:
                what = "raw k-space" if kind == Kind.ACQUISITION else f"a message of type {kind}"
                raise InputError(f"images: the stream holds {what}. Send reconstructed MRD images.")

    def _image(self) -> Image:
        head = self._struct(ismrmrd.ImageHeader)
        shape = (head.channels, *head.matrix_size[::-1])
        if head.data_type not in _DTYPES or not all(shape):
            raise InputError("images: an image is empty, or of an unknown data type. Check the sender.")
        attributes, dtype = self._text(8), _DTYPES[head.data_type]
        content = self._read_array(math.prod(shape) * dtype.itemsize)
        return Image(head, attributes, content.view(dtype).reshape(shape))

    def _struct(self, kind: Any) -> Any:
        return kind.from_buffer_copy(self._read(ctypes.sizeof(kind)))

    def _number(self, size: int) -> int:
        return int.from_bytes(self._read(size), "little")

    def _text(self, length_bytes: int) -> bytes:
        if (size := self._number(length_bytes)) > _MOST_TEXT_BYTES:
            raise LimitError(f"request: has a text of over {_MOST_TEXT_BYTES:,} bytes. Check the sender.")
        return self._read(size)

    def _read(self, size: int) -> bytes:
        return self._read_array(size).tobytes()

    def _read_array(self, size: int) -> NDArray[np.uint8]:
        self._count(size)
        content = np.empty(size, np.uint8)
        rest = content.data
        while rest:
            self._count(0)  # The deadline holds for a sender that trickles.
            if not (count := self._stream.readinto1(rest)):
                raise InputError("images: the stream ended before its close message. Send it again.")
            rest = rest[count:]
        return content


def text_of(content: bytes) -> str:
    return content.rstrip(b"\0").decode("utf-8-sig", "replace")
