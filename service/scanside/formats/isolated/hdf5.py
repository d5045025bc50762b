"""The numeric variables of a MATLAB -v7.3 file."""

import io
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

_MOST_VARIABLES = 2000


def listing(room: int, contents: Sequence[bytes]) -> Iterator[NDArray[Any]]:
    """The table of variables, then the values of as many as fit in `room` bytes."""
    table, values = [], []
    for name, dataset in _datasets(contents[0]).items():
        dtype = _dtype(dataset)
        size = math.prod(dataset.shape) * dtype.itemsize
        table.append((name, dataset.shape[::-1], dtype.str, size <= room))
        if size <= room:
            values.append(_read(dataset))
            room -= size
    yield np.frombuffer(json.dumps(table).encode(), np.uint8)
    yield from values


def variable(name: str, contents: Sequence[bytes]) -> Iterator[NDArray[Any]]:
    """The values of one variable."""
    yield _read(_datasets(contents[0])[name])


def _datasets(content: bytes) -> dict[str, h5py.Dataset]:
    found: dict[str, h5py.Dataset] = {}

    def visit(group: h5py.Group, prefix: str) -> None:
        for name in list(group)[:_MOST_VARIABLES]:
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


def _is_numeric(dataset: h5py.Dataset) -> bool:
    if "MATLAB_empty" in dataset.attrs or "MATLAB_object_decode" in dataset.attrs:
        return False
    return dataset.attrs.get("MATLAB_class") not in (b"char", "char") and _dtype(dataset).kind in "biufc"


def _dtype(dataset: h5py.Dataset) -> np.dtype[Any]:
    if dataset.dtype.names == ("real", "imag"):
        return np.result_type(dataset.dtype["real"], np.complex64)
    dtype: np.dtype[Any] = dataset.dtype.newbyteorder("=")
    return dtype


def _read(dataset: h5py.Dataset) -> NDArray[Any]:
    stored = dataset[()]
    if not dataset.dtype.names:
        return np.asarray(stored, _dtype(dataset))
    values = np.empty(stored.shape, _dtype(dataset))
    values.real, values.imag = stored["real"], stored["imag"]
    return values
