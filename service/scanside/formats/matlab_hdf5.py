"""MATLAB -v7.3 files, which are HDF5. The HDF5 library runs in a child process."""

import io
import json
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.formats.files import File
from scanside.formats.isolated import run_isolated
from scanside.formats.matlab import KIND, MOST_VARIABLES
from scanside.formats.reading import Reading
from scanside.formats.stored import NUMERIC, Holder, Stored, held, native

# Each load starts a process, so small arrays come back with the listing, up to this much in all.
_EAGER_BYTES = 2**24


def read(file: File, reading: Reading) -> Holder:
    reading.count_unpacked(file.part, file.size)
    reading.memory_bytes += 3 * file.size + _EAGER_BYTES
    arrays = {}
    with file.parsing(KIND):
        answer = run_isolated(f"{__name__}:listing", None, [file.read()], _EAGER_BYTES)
        position = 8 + int(np.frombuffer(answer[:8], np.int64)[0])
        for name, shape, dtype, eager in json.loads(bytes(answer[8:position])):
            if eager:
                values = _values(answer[position:], tuple(shape), np.dtype(dtype))
                position += values.nbytes
                arrays[name] = held(values)
            else:
                load = partial(_load, file, name, tuple(shape), np.dtype(dtype))
                arrays[name] = Stored(tuple(shape), np.dtype(dtype), load, copies=3)
    return Holder("MATLAB", file.label, arrays)


def _load(file: File, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    with file.parsing(KIND):
        size = math.prod(shape) * dtype.itemsize
        return native(_values(run_isolated(f"{__name__}:variable", name, [file.read()], size), shape, dtype))


def _values(content: memoryview, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    # HDF5 lists MATLAB's axes in reverse, so its row-major values are MATLAB's column-major ones.
    return np.frombuffer(content, dtype, math.prod(shape)).reshape(shape, order="F")


def listing(_: None, contents: Sequence[bytes]) -> Iterator[NDArray[Any]]:
    """In the child: the table of variables, then the values of the small ones."""
    table, values, room = [], [], _EAGER_BYTES
    for name, dataset in _datasets(contents[0]).items():
        dtype = _dtype(dataset)
        size = math.prod(dataset.shape) * dtype.itemsize
        table.append((name, dataset.shape[::-1], dtype.str, size <= room))
        if size <= room:
            values.append(_read(dataset))
            room -= size
    text = json.dumps(table).encode()
    yield np.array(len(text), np.int64)
    yield np.frombuffer(text, np.uint8)
    yield from values


def variable(name: str, contents: Sequence[bytes]) -> Iterator[NDArray[Any]]:
    """In the child: the values of one variable."""
    yield _read(_datasets(contents[0])[name])


def _datasets(content: bytes) -> dict[str, Any]:
    import h5py

    found: dict[str, Any] = {}

    def visit(group: Any, prefix: str) -> None:
        for name in list(group)[:MOST_VARIABLES]:
            # Links, external storage and virtual datasets name other files, and are never followed.
            if name.startswith("#") or not isinstance(group.get(name, getlink=True), h5py.HardLink):
                continue
            item = group[name]
            if isinstance(item, h5py.Group):
                if prefix.count(".") < 2 and "MATLAB_sparse" not in item.attrs:
                    visit(item, f"{prefix}{name}.")
            elif not (item.is_virtual or item.external) and _is_numeric(item):
                found[prefix + name] = item

    visit(h5py.File(io.BytesIO(content), "r"), "")
    return found


def _is_numeric(dataset: Any) -> bool:
    if "MATLAB_empty" in dataset.attrs or "MATLAB_object_decode" in dataset.attrs:
        return False
    return dataset.attrs.get("MATLAB_class") not in (b"char", "char") and _dtype(dataset).kind in NUMERIC


def _dtype(dataset: Any) -> np.dtype[Any]:
    if dataset.dtype.names == ("real", "imag"):
        return np.result_type(dataset.dtype["real"], np.complex64)
    dtype: np.dtype[Any] = dataset.dtype.newbyteorder("=")
    return dtype


def _read(dataset: Any) -> NDArray[Any]:
    stored = dataset[()]
    return np.asarray(
        stored["real"] + 1j * stored["imag"] if dataset.dtype.names else stored, _dtype(dataset)
    )
