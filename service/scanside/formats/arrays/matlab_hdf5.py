"""MATLAB -v7.3 files, which are HDF5. The HDF5 library runs in a child process."""

import json
import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.formats.arrays.holder import Holder
from scanside.formats.arrays.lazy import LazyArray, held
from scanside.formats.arrays.matlab import KIND
from scanside.formats.files.file import File
from scanside.formats.isolated.process import run_isolated
from scanside.formats.limits import Reading
from scanside.settings import settings

# Each load sends the file again, so arrays come back with the listing while they take little more than it.
_EAGER_BYTES_PER_FILE_BYTE = 4


def read(file: File, reading: Reading) -> Holder:
    """The file's numeric variables, with their axes in MATLAB's order."""
    reading.count_unpacked(file.part, file.size)
    room = min(_EAGER_BYTES_PER_FILE_BYTE * file.size, settings().max_decoded_bytes)
    reading.memory_bytes += 3 * file.size + room
    arrays = {}
    with file.parsing(KIND):
        answer = iter(run_isolated("hdf5:listing", room, [file.read()], room))
        for name, shape, dtype, eager in json.loads(next(answer).tobytes()):
            if eager:
                arrays[name] = held(_values(next(answer), tuple(shape), np.dtype(dtype)))
            else:
                load = partial(_load, file, name, tuple(shape), np.dtype(dtype))
                arrays[name] = LazyArray(tuple(shape), np.dtype(dtype), load, copies=3)
    return Holder("MATLAB", file.label, arrays)


def _load(file: File, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    with file.parsing(KIND):
        size = math.prod(shape) * dtype.itemsize
        return _values(run_isolated("hdf5:variable", name, [file.read()], size)[0], shape, dtype)


def _values(content: NDArray[np.uint8], shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    # HDF5 lists MATLAB's axes in reverse, so its row-major values are MATLAB's column-major ones.
    return content.view(dtype).reshape(shape, order="F")
