"""What goes into a reader."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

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


@dataclass(frozen=True)
class SizedArray:
    """Images whose voxel size is known, and whose position is not."""

    values: NDArray[Any]
    voxel_mm: tuple[float, ...] | None


Source = NDArray[Any] | SizedArray | Path | Upload | Parsed
"""An array, a file or folder on disk, a file that came over the network, or the DICOM node's images."""
