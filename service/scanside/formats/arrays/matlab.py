"""MATLAB files up to -v7: numeric arrays, and those in a struct as `struct.field`.

SciPy's reader cannot tell what a struct will take before loading it, and a damaged type code crashes the
process. So the headers are walked here.
"""

import itertools
import math
import struct
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.arrays.holder import Holder
from scanside.formats.arrays.lazy import LazyArray, native
from scanside.formats.files.deflate import ZLIB, inflate
from scanside.formats.files.file import MOST_DEFLATE_RATIO, File
from scanside.formats.files.outgoing import ChunkStream, Encoded
from scanside.formats.limits import Reading
from scanside.runtime.run import Run

KIND = "a MATLAB file"
_MOST_ELEMENTS = 50_000
_LARGEST_VARIABLE_BYTES = 2**31 - 1024

_FILE_HEADER = 128
_ARRAY_HEADER = 1024
_MATRIX, _COMPRESSED = 14, 15
_STRUCT_CLASS = 2
_COMPLEX_FLAG = 0x800
_ELEMENT_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_CLASS_TYPES = dict(enumerate(("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), 6))

Element = tuple[int, memoryview]


def read(file: File, reading: Reading) -> Holder:
    """The file's numeric variables. Structs are unpacked to find theirs; other values are not yet."""
    reading.count_unpacked(file.part, file.size)
    reading.memory_bytes += 0 if file.in_memory else file.size
    arrays: dict[str, LazyArray] = {}
    with file.parsing(KIND):
        view = file.read()
        parser = _Parser(file, reading, {b"IM": "<", b"MI": ">"}[bytes(view[126:_FILE_HEADER])])
        for kind, body in parser.elements(view[_FILE_HEADER:]):
            if kind == _COMPRESSED:
                arrays.update(parser.compressed(body))
            elif kind == _MATRIX:
                arrays.update(parser.variable(body, len(body), body.toreadonly))
            else:
                raise file.damaged(KIND)
    return Holder("MATLAB", file.label, arrays)


def write(variables: Mapping[str, NDArray[Any] | str], filename: str, run: Run) -> Encoded:
    """A -v6 file, by SciPy. Text must be ASCII, and arrays must have two axes or more."""
    from scipy.io import savemat

    if any(np.asarray(value).nbytes > _LARGEST_VARIABLE_BYTES for value in variables.values()):
        raise InputError("format: a map is too large for a MATLAB file. Use npz or nifti.")
    stream = ChunkStream(run)
    savemat(stream, variables)
    return Encoded("application/x-matlab-data", filename, stream.chunks)


class _Parser:
    def __init__(self, file: File, reading: Reading, byte_order: str) -> None:
        self.file, self.reading, self.byte_order = file, reading, byte_order
        self.elements_seen = itertools.count()

    def elements(self, view: memoryview) -> Iterator[Element]:
        position = 0
        while position < len(view):
            if next(self.elements_seen) > _MOST_ELEMENTS:
                raise self.file.error("has too many variables. Save only those that are needed.")
            kind, size = struct.unpack_from(f"{self.byte_order}II", view, position)
            start = position + 8
            if kind >> 16:  # Up to four bytes share the tag's own eight.
                kind, size, start = kind & 0xFFFF, kind >> 16, position + 4
            if start + size > len(view):
                raise self.file.damaged(KIND)
            yield kind, view[start : start + size]
            position = start + size + (0 if kind == _COMPRESSED else -(start + size - position) % 8)

    def compressed(self, packed: memoryview) -> dict[str, LazyArray]:
        start = memoryview(inflate(packed, _ARRAY_HEADER, ZLIB))
        _, size = struct.unpack_from(f"{self.byte_order}II", start)
        if size > len(packed) * MOST_DEFLATE_RATIO:
            raise self.file.damaged(KIND)

        def whole() -> memoryview:
            unpacker = isal_zlib.decompressobj(ZLIB)
            content = unpacker.decompress(packed, size + 16)
            if not unpacker.eof:
                raise self.file.damaged(KIND)
            return memoryview(content)[8 : 8 + size]

        return self.variable(start[8:], size, whole)

    def variable(
        self, start: memoryview, size: int, whole: Callable[[], memoryview], field: str = ""
    ) -> dict[str, LazyArray]:
        """The arrays in one variable of `size` bytes, of which only the `start` has been unpacked."""
        if size == 0:
            return {}
        header = self.elements(start)
        (flags,) = struct.unpack_from(f"{self.byte_order}I", next(header)[1])
        kind = flags & 0xFF
        if kind not in _CLASS_TYPES and kind != _STRUCT_CLASS:
            return {}
        shape = tuple(self.numbers(next(header))[:32].tolist())
        name = field or bytes(next(header)[1]).decode("latin-1")
        if kind == _STRUCT_CLASS:
            return self.fields(name, size, whole) if math.prod(shape) == 1 and name.count(".") < 2 else {}
        if min(shape) < 0 or not math.prod(shape) <= size <= 16 * math.prod(shape) + _ARRAY_HEADER:
            raise self.file.damaged(KIND)
        dtype = np.dtype(_CLASS_TYPES[kind])
        dtype = np.result_type(dtype, np.complex64) if flags & _COMPLEX_FLAG else dtype
        # MATLAB keeps its own bookkeeping in a variable with no name.
        return (
            {name: LazyArray(shape, dtype, partial(self.load, whole, shape, dtype), copies=2)} if name else {}
        )

    def fields(self, name: str, size: int, whole: Callable[[], memoryview]) -> dict[str, LazyArray]:
        if "." not in name:
            self.reading.count_unpacked(self.file.part, size)
            self.reading.memory_bytes += size
        _, _, _, name_length, (_, names), *values = self.elements(whole())
        width = int(self.numbers(name_length)[0])
        arrays = {}
        for index, (_, body) in enumerate(values):
            field = bytes(names[index * width : (index + 1) * width]).partition(b"\0")[0].decode("latin-1")
            arrays.update(self.variable(body, len(body), body.toreadonly, f"{name}.{field}"))
        return arrays

    def load(
        self, whole: Callable[[], memoryview], shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> NDArray[Any]:
        with self.file.parsing(KIND), np.errstate(all="ignore"):
            _, _, _, *halves = self.elements(whole())
            real, *imaginary = (self.numbers(half).reshape(shape, order="F") for half in halves)
            if dtype.kind != "c":
                return native(real.astype(dtype, copy=False))
            values = np.empty(shape, dtype, order="F")
            values.real, (values.imag,) = real, imaginary
            return values

    def numbers(self, element: Element) -> NDArray[Any]:
        return np.frombuffer(element[1], self.byte_order + _ELEMENT_TYPES[element[0]])
