"""What comes out of a writer."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

    from scanside.runtime.run import Run

_SLAB_ROWS = 16


@dataclass(frozen=True)
class Encoded:
    """One output file, in chunks that may be views of the result's arrays."""

    media_type: str
    filename: str
    chunks: Sequence[bytes | memoryview]

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(memoryview(chunk).nbytes for chunk in self.chunks)

    def pieces(self, most_bytes: int = 2**19) -> Iterator[memoryview]:
        """As views, by default so small that sending one holds up no other request."""
        for view in (memoryview(chunk).cast("B") for chunk in self.chunks if len(chunk)):
            for start in range(0, len(view), most_bytes):
                yield view[start : start + most_bytes]


class ChunkStream(io.RawIOBase):
    """A stream for a library to write to, which keeps each chunk uncopied and stops when the run does.

    It serves writers that seek only to replace a header with one of the same size, as zipfile and SciPy do.
    """

    def __init__(self, run: "Run") -> None:
        self._run, self._position = run, 0
        self._by_offset: dict[int, bytes | memoryview] = {}

    @property
    def chunks(self) -> list[bytes | memoryview]:
        """What has been written, in order."""
        return list(self._by_offset.values())

    def write(self, chunk: "ReadableBuffer") -> int:
        """Keeps the chunk, which must not change afterwards. Raises `StoppedError` if the run has stopped."""
        self._run.check()
        view = memoryview(chunk).cast("B")
        if len(self._by_offset.get(self._position) or view) != len(view):
            raise OSError("A chunk can be replaced only by one of its size.")
        self._by_offset[self._position] = view
        self._position += len(view)
        return len(view)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Moves from the start or from the present position, and returns the new one."""
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position


def json_file(fields: Mapping[str, Any], filename: str, indent: int | None = None) -> Encoded:
    """The fields as JSON, with null for NaN and infinity."""
    return Encoded(
        "application/json", filename, [to_json(fields, indent=indent, inf_nan_mode="null") + b"\n"]
    )


def column_major(array: NDArray[Any]) -> memoryview:
    """The values' bytes with the first axis fastest: a view where they lie so already."""
    if not array.flags.f_contiguous:
        # In slabs that stay in the cache, which takes a third of the time.
        source, array = array, np.empty_like(array, order="F")
        for start in range(0, len(array), _SLAB_ROWS):
            array[start : start + _SLAB_ROWS] = source[start : start + _SLAB_ROWS]
    return array.ravel("F").view(np.uint8).data
