"""The Python door's arguments, sorted into parts and options as the other doors receive them."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scanside.errors import InputError, ScansideWarning
from scanside.formats.files.incoming import Source, Upload
from scanside.jobs.job import Job, Parts, RequestType
from scanside.jobs.results import BaseResult


class _Image(Protocol):
    def to_bytes(self) -> bytes: ...


PartValue = ArrayLike | os.PathLike[str] | bytes | Sequence[ArrayLike | os.PathLike[str] | bytes] | _Image
"""A part in a Python call: an array, a path, the bytes of a file, a list of those, or a nibabel image."""


def call(
    job: Job[RequestType],
    arguments: Mapping[str, object],
    solve: Callable[[Parts, RequestType], BaseResult] | None = None,
) -> BaseResult:
    """The body of a job's public function: solves, by default in this process, and shows the warnings."""
    result = (solve or job.solve)(*split_arguments(job, arguments))
    for text in result.warnings:
        warnings.warn(text, ScansideWarning, stacklevel=3)
    return result


def split_arguments(
    job: Job[RequestType], arguments: Mapping[str, object]
) -> tuple[dict[str, list[Source]], RequestType]:
    """A call's keywords as the sources of each part, and the checked options. No file is read."""
    parts, options = {}, {}
    main = job.main_part
    for name, value in arguments.items():
        if name not in job.parts or (
            name in job.options.model_fields and _is_option(value, name in job.list_parts)
        ):
            options[name] = value
        elif (
            isinstance(value, list | tuple) and value and all(_is_file(item, name == main) for item in value)
        ):
            parts[name] = [_source(name, item, name == main) for item in value]
        elif value is not None:
            parts[name] = [_source(name, value, name == main)]
    return parts, job.options.parse(options)


def _is_option(value: object, may_be_list: bool) -> bool:
    """Times and weights may be typed, or be in a file. An array of weights is a part."""
    if isinstance(value, str):
        return not os.path.isfile(os.path.expanduser(value))  # noqa: PTH111, PTH113  (a long text is no error here)
    items = np.asarray(value, object)
    return may_be_list and items.ndim < 2 and not any(_is_file(item, False) for item in items.flat)


def _is_file(value: object, or_image: bool) -> bool:
    is_image = or_image and getattr(value, "ndim", 0) >= 2
    return is_image or isinstance(value, str | os.PathLike | bytes | Upload)


def _source(part: str, value: object, is_main: bool) -> Source:
    if isinstance(value, Upload):
        return value
    if isinstance(value, str | os.PathLike):
        if not os.fspath(value) or "\0" in os.fspath(value):
            raise InputError(f"{part}: is not a path. Give an array, or the path of a file or folder.")
        return Path(value).expanduser()
    if isinstance(value, bytes):
        return Upload("", value)
    if hasattr(value, "dataobj") and hasattr(value, "to_bytes"):  # A nibabel image keeps its geometry.
        return Upload("", value.to_bytes())
    if hasattr(value, "GetDirection"):  # As an array, a SimpleITK image has its axes reversed.
        raise InputError(f"{part}: is a SimpleITK image. Save it as NIfTI, and give the path.")
    try:
        array = _unmasked(value, is_main) if hasattr(value, "filled") else np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        array = np.empty(0, object)
    if array.dtype.hasobject:
        raise InputError(f"{part}: is neither a numeric array nor a path. Give one of those.")
    return array


def _unmasked(value: Any, is_main: bool) -> NDArray[Any]:
    """0 leaves a voxel out. In only some of its images, it would be fitted as a signal."""
    array, hidden = np.asarray(np.ma.filled(value, 0)), np.ma.getmaskarray(value)
    if not is_main or not (partly := hidden & ~hidden.all(axis=-1, keepdims=True)).any():
        return array
    return np.where(partly, np.float32(np.nan), array)
