"""What comes out of a writer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

_SLAB_ROWS = 16


@dataclass(frozen=True)
class Encoded:
    """One output file, in chunks that may be views of the result's arrays."""

    media_type: str
    filename: str
    chunks: Sequence[bytes | memoryview]

    @property
    def size(self) -> int:
        return sum(memoryview(chunk).nbytes for chunk in self.chunks)

    def pieces(self, most_bytes: int = 2**19) -> Iterator[memoryview]:
        """As views, by default so small that sending one holds up no other request."""
        for view in (memoryview(chunk).cast("B") for chunk in self.chunks if len(chunk)):
            for start in range(0, len(view), most_bytes):
                yield view[start : start + most_bytes]


def json_file(fields: Mapping[str, Any], filename: str, indent: int | None = None) -> Encoded:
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
