"""What comes out of a writer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json


@dataclass(frozen=True)
class Encoded:
    """One output file, in chunks that may be views of the result's arrays."""

    media_type: str
    filename: str
    chunks: Sequence[bytes | memoryview]

    @property
    def size(self) -> int:
        return sum(memoryview(chunk).nbytes for chunk in self.chunks)


def json_file(fields: Mapping[str, Any], filename: str, indent: int | None = None) -> Encoded:
    return Encoded(
        "application/json", filename, [to_json(fields, indent=indent, inf_nan_mode="null") + b"\n"]
    )
