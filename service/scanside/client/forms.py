"""A call's parts and options as the fields and files of a form."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scanside.formats.arrays.npy import npy_chunks
from scanside.formats.files.file import File
from scanside.formats.files.folders import companions, opening, walk
from scanside.formats.files.incoming import Source, Upload
from scanside.formats.files.outgoing import Encoded
from scanside.formats.files.zips import zipped
from scanside.formats.limits import Reading
from scanside.jobs.job import Job
from scanside.jobs.options import Request
from scanside.runtime.run import Run
from scanside.wording import legible

Chunks = Sequence[bytes | memoryview]

_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})


@dataclass(frozen=True)
class OutgoingForm:
    """A request as `multipart/form-data`, and the files on disk that went into it."""

    fields: dict[str, str]
    files: list[tuple[str, str, Chunks]]
    """The part, the file's name and its content."""
    read_from: list[Path]

    def encoded(self, boundary: str) -> Encoded:
        """As views of the arrays. httpx's encoder would need a copy of each."""
        entries = [(f'name="{name}"', [text.encode()]) for name, text in self.fields.items()] + [
            (f'name="{part}"; filename="{legible(name).translate(_ESCAPES)}"', list(content))
            for part, name, content in self.files
        ]
        chunks: list[bytes | memoryview] = []
        for names, content in entries:
            head = f"--{boundary}\r\nContent-Disposition: form-data; {names}\r\n\r\n"
            chunks += [head.encode(errors="replace"), *content, b"\r\n"]
        return Encoded(f"multipart/form-data; boundary={boundary}", "", [*chunks, f"--{boundary}--".encode()])


def as_form(job: Job, parts: Mapping[str, Sequence[Source]], options: Request) -> OutgoingForm:
    """Reads the files that the parts name."""
    sources = {name: list(given) for name, given in parts.items()}
    for name in _array_options(job, options):
        sources.setdefault(name, []).append(np.array(getattr(options, name)))
    read: list[Path] = []
    files = [(part, *file) for part, given in sources.items() for file in _files(part, given, read)]
    return OutgoingForm(text_fields(job, options), files, [path.absolute() for path in read])


def text_fields(job: Job, options: Request) -> dict[str, str]:
    """The options that were set, as text."""
    names = options.model_fields_set - _array_options(job, options)
    return {name: options.as_text(name) for name in names if getattr(options, name) is not None}


def _array_options(job: Job, options: Request) -> set[str]:
    """These go as files: as text, complex numbers would lose their last bits."""
    return {name for name in job.parts if np.iscomplexobj(getattr(options, name, 0))}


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
    names = (legible(Path(file.name).relative_to(folder).as_posix()) for file in files)
    entries = (Encoded("", name, [file.read()]) for name, file in zip(names, files, strict=True))
    return zipped(entries, "", Run()).chunks


def _with_sidecar(path: Path, given: Collection[Path]) -> list[Path]:
    return [path, *(found for found in companions(path) if found not in given)]
