"""Arrays whose headers have been read, and whose values have not."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from scanside.errors import InputError
from scanside.formats.files import File
from scanside.formats.reading import Reading, check_size
from scanside.options import quoted
from scanside.runtime.run import Run
from scanside.volume import Affine, Grid

NUMERIC = "biufc"
MOST_TRAILING_BYTES = 4096

_LONGEST_HEADER = 2**26


@dataclass(frozen=True, eq=False)
class Stored:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], NDArray[Any]]
    copies: int = 1
    """How many arrays of its size loading it takes; 0 for a view."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def admit(self, part: str, reading: Reading) -> "Stored":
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


@dataclass(frozen=True, eq=False)
class Holder:
    """The arrays of one file. A format that holds a single array leaves its name empty."""

    kind: str
    label: str
    arrays: Mapping[str, Stored]
    affine: Affine | None = None
    nominal_mm: tuple[float, ...] | None = None
    stated_affine: Affine | None = None
    """As in the header, even where it is degenerate and so `affine` is None."""
    intercept: float = 0.0
    """Of the rescale that loading applies."""
    sidecar: Mapping[str, Any] = field(default_factory=dict)
    stem: str = ""
    vop_types: Stored | None = None
    """The kind of each matrix, in a file that mixes local SAR with others."""

    def grid(self, shape: tuple[int, ...]) -> Grid:
        return Grid(shape, self.affine, self.nominal_mm)

    def listing(self) -> str:
        entries = [f"{quoted(name)} {_describe(array)}" for name, array in list(self.arrays.items())[:20]]
        return ", ".join(entries) or "no numeric array"


@dataclass(frozen=True, eq=False)
class Stack:
    """Images on one grid, with channels or times on the last axis."""

    kind: str
    grid: Grid
    count: int
    dtype: np.dtype[Any]
    load: Callable[[Run], NDArray[Any]]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.grid.shape, self.count)

    def recognised(self) -> dict[str, Any]:
        voxel_mm = self.grid.voxel_mm
        return {
            "kind": self.kind,
            "shape": list(self.shape),
            "complex": self.dtype.kind == "c",
            "voxel_mm": None if voxel_mm is None else [round(size, 6) for size in voxel_mm],
            "positioned": self.grid.affine is not None,
        }


def held(array: NDArray[Any]) -> Stored:
    """An array that is already in memory."""
    return Stored(array.shape, array.dtype.newbyteorder("="), lambda: native(array), copies=0)


def raw_array(
    file: File, kind: str, offset: int, shape: tuple[int, ...], dtype: DTypeLike, order: Literal["C", "F"]
) -> Stored:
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
    return Stored(shape, layout.newbyteorder("="), load, copies=1 if file.in_memory or layout.isnative else 2)


def native(array: NDArray[Any]) -> NDArray[Any]:
    """As compiled kernels need it: aligned, and in this machine's byte order."""
    if array.flags.aligned and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="))


def _describe(array: Stored) -> str:
    if array.dtype.kind not in NUMERIC:
        return "(pickled, and never loaded)" if array.dtype.hasobject else "(not numbers)"
    return f"({'×'.join(map(str, array.shape)) or 1} {'complex' if array.dtype.kind == 'c' else 'real'})"
