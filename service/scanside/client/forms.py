"""A call's parts and options as the fields and files of a form."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from scanside.formats.arrays.npy import npy_chunks
from scanside.formats.files.file import File
from scanside.formats.files.folders import opening, walk
from scanside.formats.files.incoming import Source, Upload
from scanside.formats.files.outgoing import Encoded
from scanside.formats.files.zips import zipped
from scanside.formats.limits import Reading
from scanside.jobs.job import Job, suffix_of
from scanside.options import Options

Chunks = Sequence[bytes | memoryview]

_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})


@dataclass(frozen=True)
class Form:
    fields: dict[str, str]
    files: list[tuple[str, str, Chunks]]
    """The part, the file's name and its content."""
    read_from: list[Path]

    def encoded(self, boundary: str) -> Encoded:
        """As views of the arrays. httpx's encoder would need a copy of each."""
        entries = [(f'name="{name}"', [text.encode()]) for name, text in self.fields.items()] + [
            (f'name="{part}"; filename="{name.translate(_ESCAPES)}"', list(content))
            for part, name, content in self.files
        ]
        chunks: list[bytes | memoryview] = []
        for names, content in entries:
            head = f"--{boundary}\r\nContent-Disposition: form-data; {names}\r\n\r\n"
            chunks += [head.encode(errors="replace"), *content, b"\r\n"]
        return Encoded(f"multipart/form-data; boundary={boundary}", "", [*chunks, f"--{boundary}--".encode()])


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
    read: list[Path] = []
    files = [(part, *file) for part, given in sources.items() for file in _files(part, given, read)]
    return Form(fields, files, [path.absolute() for path in read])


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


def _files(part: str, sources: Sequence[Source], read: list[Path]) -> Iterator[tuple[str, Chunks]]:
    paths = {source for source in sources if isinstance(source, Path)}
    # The service is not told the names of folders, since they may be a patient's.
    numbers: dict[Path, int] = {}
    for source in sources:
        if isinstance(source, Upload):
            yield source.name or "file", [source.content]
        elif isinstance(source, np.ndarray):
            yield "array.npy", npy_chunks(source)
        elif isinstance(source, Path):
            with opening(part, source):
                number = numbers.setdefault(source if source.is_dir() else source.parent, len(numbers))
                if source.is_dir():
                    files = list(walk(part, source, Reading()))
                    read += [Path(file.name) for file in files]
                    yield f"{number}/folder.zip", _zipped(source, files)
                    continue
                for path in _with_sidecar(source, paths):
                    read.append(path)
                    yield f"{number}/{path.name}", [path.read_bytes()]


def _zipped(folder: Path, files: Sequence[File]) -> Chunks:
    entries = (Encoded("", Path(file.name).relative_to(folder).as_posix(), [file.read()]) for file in files)
    return zipped(entries, "").chunks


def _with_sidecar(path: Path, given: Collection[Path]) -> Iterator[Path]:
    yield path
    if (suffix := suffix_of(path)).startswith(".nii"):
        sidecar = path.with_name(path.name[: -len(suffix)] + ".json")
        if sidecar.is_file() and sidecar not in given:
            yield sidecar
