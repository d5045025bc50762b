"""Writes MATLAB's -v6 format as views of the arrays. SciPy copies each twice, and is slow to import."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.arrays.matlab import CLASS_TYPES, COMPLEX_FLAG, ELEMENT_TYPES, MATRIX
from scanside.formats.files.outgoing import Encoded, column_major
from scanside.runtime.run import Run

_HEADER = b"MATLAB 5.0 MAT-file, written by scanside".ljust(116) + bytes(8) + b"\0\1IM"
_CLASSES = {np.dtype(name): code for code, name in CLASS_TYPES.items()}
_ELEMENTS = {np.dtype(name): code for code, name in ELEMENT_TYPES.items()}
_TEXT_CLASS, _UTF8_ELEMENT, _LOGICAL_FLAG = 4, 16, 0x200
_MOST_BYTES = 2**31 - 1024


def write(variables: Mapping[str, NDArray[Any] | str], filename: str) -> Encoded:
    """Text must be ASCII, and arrays must have two axes or more."""
    matrices = Run().map(lambda variable: _matrix(*variable), list(variables.items()))
    return Encoded("application/x-matlab-data", filename, [_HEADER, *(c for each in matrices for c in each)])


def _matrix(name: str, value: NDArray[Any] | str) -> list[bytes | memoryview]:
    if isinstance(value, str):
        flags, shape = _TEXT_CLASS, [1, len(value)]
        data = _element(np.frombuffer(value.encode("ascii"), np.uint8), _UTF8_ELEMENT)
    else:
        if value.nbytes > _MOST_BYTES:
            raise InputError("format: a map is too large for a MATLAB file. Use npz or nifti.")
        halves = [value.real, value.imag] if value.dtype.kind == "c" else [value]
        dtype = (
            halves[0].dtype
            if halves[0].dtype in _CLASSES
            else np.dtype("u1" if value.dtype == bool else "f8")
        )
        flags = _CLASSES[dtype] | COMPLEX_FLAG * (len(halves) > 1) | _LOGICAL_FLAG * (value.dtype == bool)
        shape = list(value.shape)
        data = [chunk for half in halves for chunk in _element(half.astype(dtype, copy=False))]
    heads = np.array([flags, 0], np.uint32), np.array(shape, np.int32), np.frombuffer(name.encode(), np.int8)
    head = b"".join(chunk for values in heads for chunk in _element(values))
    return [struct.pack("<II", MATRIX, len(head) + sum(map(len, data))) + head, *data]


def _element(values: NDArray[Any], kind: int = 0) -> list[bytes | memoryview]:
    tag = struct.pack("<II", kind or _ELEMENTS[values.dtype], values.nbytes)
    return [tag, column_major(values), bytes(-values.nbytes % 8)]
