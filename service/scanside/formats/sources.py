"""What goes into a reader, and what comes out of a writer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from pydantic_core import to_json

if TYPE_CHECKING:
    from scanside.formats.dicom.frames import Frame


@dataclass(frozen=True)
class Upload:
    """A file held in memory. Its name is a label and never becomes a path."""

    name: str
    content: bytes | memoryview


@dataclass(frozen=True)
class Parsed:
    """DICOM images for a main part, whose headers were read as they arrived, with the request's time tag."""

    frames: "Sequence[Frame]"


Source = NDArray[Any] | Path | Upload | Parsed
"""An array, a file or folder on disk, a file that came over the network, or the DICOM node's images."""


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
