"""MRD's messages on a socket.

The library's own reader allocates whatever a header announces, cannot wait in steps, and fails on XML that
ends in NULs.
"""

import ctypes
import math
import socket
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import ismrmrd
import numpy as np
from ismrmrd.image import dtype_mapping
from ismrmrd.serialization import ISMRMRDMessageID as Kind
from numpy.typing import NDArray

from scanside.errors import InputError, StoppedError
from scanside.settings import settings

PIECE_BYTES = 2**20
_RECHECK_S = 0.2
# The library takes the standard's 32-bit integer for the platform's.
_DTYPES = dtype_mapping | {ismrmrd.DATATYPE_INT: np.dtype(np.int32)}

Struct = TypeVar("Struct", bound=ctypes.Structure)


@dataclass(frozen=True, eq=False)
class Image:
    """One image message: its header, its attributes as XML, and its values, `(channels, z, y, x)`."""

    head: ismrmrd.ImageHeader
    attributes: bytes
    values: NDArray[Any]


class Connection:
    """Reads and writes a peer's socket. `check` is called while it waits, and raises to give up."""

    def __init__(self, link: socket.socket, check: Callable[[], None]) -> None:
        self._link, self._check = link, check

    def next_kind(self) -> int:
        """The type of the next message. Between messages, only `check` bounds the wait."""
        self.fill(memoryview(kind := bytearray(2)), stall_s=math.inf)
        return int.from_bytes(kind, "little")

    def number(self, size: int) -> int:
        """Reads an unsigned integer of `size` bytes."""
        self.fill(memoryview(content := bytearray(size)))
        return int.from_bytes(content, "little")

    def header(self, kind: type[Struct]) -> Struct:
        """Reads one of MRD's fixed headers."""
        self.fill(memoryview(content := bytearray(ctypes.sizeof(kind))))
        return kind.from_buffer_copy(content)

    def fill(self, rest: memoryview, stall_s: float | None = None) -> None:
        """Reads into all of `rest`. Raises if the peer leaves or stalls, by default for the stall timeout."""
        self._link.settimeout(_RECHECK_S)
        heard_at = time.monotonic()
        while rest:
            self._check()
            try:
                count = self._link.recv_into(rest)
            except TimeoutError:
                if time.monotonic() > heard_at + (stall_s or settings().stall_timeout_s):
                    raise StoppedError("The stream stalled within a message. Send it again.") from None
                continue
            if not count:
                raise InputError("images: the stream ended before its close message. Send it again.")
            rest, heard_at = rest[count:], time.monotonic()

    def write(self, content: bytes | memoryview) -> None:
        """Raises `OSError` if the peer has left, or does not read."""
        self._link.settimeout(settings().stall_timeout_s)
        for start in range(0, len(content), PIECE_BYTES):
            self._link.sendall(memoryview(content)[start : start + PIECE_BYTES])

    def begin_image(self, head: ismrmrd.ImageHeader, attribute_bytes: int) -> None:
        """Writes an image message up to its attributes, which its values then follow."""
        head = ismrmrd.ImageHeader.from_buffer_copy(head)
        head.attribute_string_len = attribute_bytes
        self.write(struct.pack("<H", Kind.IMAGE) + bytes(head) + struct.pack("<Q", attribute_bytes))

    def write_image(self, image: Image) -> None:
        """Writes a whole image message, with no copy of values that are in order."""
        self.begin_image(image.head, len(image.attributes))
        self.write(image.attributes)
        self.write(np.ascontiguousarray(image.values).reshape(-1).view(np.uint8).data)

    def say(self, level: str, text: str) -> None:
        """Writes a text message, which clients log at the `level` that begins it."""
        ismrmrd.ProtocolSerializer(self).serialize(f"{level} {text}")

    def close(self) -> None:
        """Writes the close message."""
        self.write(struct.pack("<H", Kind.CLOSE))


def layout_of(head: ismrmrd.ImageHeader) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape, `(channels, z, y, x)`, and the type of an image's values."""
    if head.data_type not in _DTYPES:
        raise InputError("images: an image is of an unknown data type. Check the sender.")
    return (head.channels, *head.matrix_size[::-1]), _DTYPES[head.data_type]


def text_of(content: bytes) -> str:
    """A message's text, without the NULs that some clients end it with."""
    return content.rstrip(b"\0").decode("utf-8-sig", "replace")
