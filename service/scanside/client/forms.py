"""A call's parts and options as the fields and files of a form."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from scanside.errors import InputError
from scanside.formats.arrays.npy import npy_chunks
from scanside.formats.files.folders import walk
from scanside.formats.files.incoming import Source, Upload
from scanside.formats.files.outgoing import Encoded
from scanside.formats.files.zips import zipped
from scanside.formats.limits import Reading
from scanside.jobs.job import Job, suffix_of
from scanside.options import Options


@dataclass(frozen=True)
class Form:
    fields: dict[str, str]
    files: list[tuple[str, str, bytes]]
    """The part, the file's name and its content."""


def as_form(job: Job, parts: Mapping[str, Sequence[Source]], options: Options) -> Form:
    sources = {name: list(given) for name, given in parts.items()}
    fields = {}
    for name in options.model_fields_set:
        value = getattr(options, name)
        if value is None:
            continue
        if name in job.parts and np.iscomplexobj(value):  # As text, weights would lose their last bits.
            sources.setdefault(name, []).append(np.array(value))
        else:
            fields[name] = _text(name, value)
    files = [(part, *file) for part, given in sources.items() for file in _files(part, given)]
    return Form(fields, files)


def _text(name: str, value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={_range(item) if name == 'bounds' else item}" for key, item in value.items())
    if name == "valid_ms":
        return _range(value)
    if isinstance(value, tuple):
        return ("; " if name == "slice_groups" else " ").join(_text("", item) for item in value)
    return str(value)


def _range(ends: tuple[float, float]) -> str:
    return f"{ends[0]}:{ends[1]}"


def _files(part: str, sources: Sequence[Source]) -> Iterator[tuple[str, bytes]]:
    paths = {source for source in sources if isinstance(source, Path)}
    # The service is not told the names of folders, since they may be a patient's.
    numbers: dict[Path, int] = {}
    for source in sources:
        if isinstance(source, Upload):
            yield source.name or "file", bytes(source.content)
        elif isinstance(source, np.ndarray):
            yield "array.npy", b"".join(npy_chunks(source))
        elif isinstance(source, Path):
            try:
                number = numbers.setdefault(source if source.is_dir() else source.parent, len(numbers))
                for name, content in _from_disk(part, source, paths):
                    yield f"{number}/{name}", content
            except OSError as error:
                raise InputError(
                    f"{part}: {str(error.filename or source)!r} cannot be opened: {error.strerror}. "
                    "Check the path."
                ) from None


def _from_disk(part: str, path: Path, given: Collection[Path]) -> Iterator[tuple[str, bytes]]:
    if path.is_dir():
        files = (
            Encoded("", Path(file.name).relative_to(path).as_posix(), [file.read()])
            for file in walk(part, path, Reading())
        )
        yield "folder.zip", b"".join(zipped(files, "").chunks)
        return
    yield path.name, path.read_bytes()
    if (suffix := suffix_of(path)).startswith(".nii"):
        sidecar = path.with_name(path.name[: -len(suffix)] + ".json")
        if sidecar.is_file() and sidecar not in given:
            yield sidecar.name, sidecar.read_bytes()
