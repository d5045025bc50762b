"""NumPy's .npy and .npz. Nothing is unpickled."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from scanside.formats.arrays.holder import Holder
from scanside.formats.arrays.lazy import LazyArray, raw_array
from scanside.formats.files.file import File
from scanside.formats.files.outgoing import Encoded
from scanside.formats.files.zips import zipped
from scanside.formats.limits import Reading
from scanside.runtime.run import Run

_KIND = "a NumPy array"
_LONGEST_HEADER = 10_240
_BINARY = "application/octet-stream"


def read(file: File, reading: Reading) -> Holder:
    """The one array of an .npy."""
    return Holder("npy", file.label, {"": _array(file)})


def read_npz(archive: File, entries: Sequence[File]) -> Holder:
    """The arrays of an .npz, from its archive's entries."""
    arrays = {entry.stem.removeprefix(f"{archive.name}/"): _array(entry) for entry in entries}
    return Holder("npz", archive.label, arrays)


def _array(file: File) -> LazyArray:
    with file.parsing(_KIND):
        stream = io.BytesIO(file.head(_LONGEST_HEADER))
        major, _ = npy_format.read_magic(stream)
        read_header = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        shape, fortran, dtype = read_header(stream)
        if dtype.subdtype is not None or any(type(size) is not int for size in shape):
            raise file.damaged(_KIND)
        return raw_array(file, _KIND, stream.tell(), shape, dtype, "F" if fortran else "C")


def write_npz(arrays: Mapping[str, NDArray[Any]], filename: str, run: Run) -> Encoded:
    """An uncompressed .npz that holds views of the arrays, where `numpy.savez` would copy each."""
    entries = (Encoded(_BINARY, f"{name}.npy", npy_chunks(array)) for name, array in arrays.items())
    return replace(zipped(entries, filename, run), media_type=_BINARY)


def npy_chunks(array: NDArray[Any]) -> list[bytes | memoryview]:
    """The header, and a view of the values."""
    fields = npy_format.header_data_from_array_1_0(array)
    header = io.BytesIO()
    npy_format.write_array_header_1_0(header, fields)
    return [header.getvalue(), array.ravel("F" if fields["fortran_order"] else "C").view(np.uint8).data]
