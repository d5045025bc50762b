"""The arrays of one file, with what its header says of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scanside.formats.arrays.lazy import NUMERIC, LazyArray
from scanside.formats.parts.series_choice import Exam
from scanside.options import quoted
from scanside.volume import Affine, Grid


@dataclass(frozen=True, eq=False)
class Holder:
    """The arrays of one file. A format that holds a single array leaves its name empty."""

    kind: str
    label: str
    arrays: Mapping[str, LazyArray]
    affine: Affine | None = None
    nominal_mm: tuple[float, ...] | None = None
    stated_affine: Affine | None = None
    """As in the header, even where it is degenerate and so `affine` is None."""
    qform: Affine | None = None
    """A NIfTI's qform, where it disagrees with its sform."""
    intercept: float = 0.0
    """Of the rescale that loading applies."""
    sidecar: Mapping[str, Any] = field(default_factory=dict)
    stem: str = ""
    paths: tuple[Path, ...] = ()
    """Of the file and its sidecar, where they are on disk."""
    stated: Mapping[str, LazyArray] = field(default_factory=dict)
    """Small arrays that say what the others are, or give their limits."""
    is_segmentation: bool = False
    label_names: Mapping[int, str] = field(default_factory=dict)
    exam: Exam | None = None
    """The patient and visit, where the file names them."""

    def grid(self, shape: tuple[int, ...]) -> Grid:
        """The grid of an array of this spatial shape in the file."""
        return Grid(shape, self.affine, self.nominal_mm, self.qform)

    def listing(self) -> str:
        """The first arrays' names, shapes and kinds, for a message."""
        entries = [f"{quoted(name)} {_describe(array)}" for name, array in list(self.arrays.items())[:20]]
        return ", ".join(entries) or "no numeric array"


def _describe(array: LazyArray) -> str:
    if array.dtype.kind not in NUMERIC:
        return "(pickled, and never loaded)" if array.dtype.hasobject else "(not numbers)"
    return f"({'×'.join(map(str, array.shape)) or 1} {'complex' if array.dtype.kind == 'c' else 'real'})"
