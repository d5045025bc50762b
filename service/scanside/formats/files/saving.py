"""Writes results to disk: whole files or none, and over nothing unless forced."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from scanside.errors import InputError
from scanside.formats.files.outgoing import Encoded


def save_files(
    files: Mapping[Path, Encoded], force: bool, earlier: Iterable[Path] = (), inputs: Iterable[Path] = ()
) -> None:
    """The first path appears last, so that its presence means that all are there.

    `earlier` are the files of a result that this one replaces. None of them is left to pass for its own.
    `inputs` are those that it was made from, which not even `force` replaces.
    """
    drafts = {path: _draft_of(path) for path in files}
    with _reporting(next(iter(files))):
        stale = [path for path in earlier if path not in files]
        _refuse_inputs([path for path in (*files, *stale) if path.exists()], inputs)
        for path in (*files, *stale):
            _refuse_existing(path, force and not path.is_dir())
        try:
            for path, file in files.items():
                _write(drafts[path], file)
            for path in stale:
                path.unlink(missing_ok=True)
                with suppress(OSError):  # Only a folder that this left empty goes.
                    path.parent.rmdir()
            for path in reversed(drafts):
                _refuse_existing(path, force)
                drafts[path].replace(path)
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)


def save_folder(
    folder: Path, files: Sequence[Encoded], force: bool, earlier: Iterable[Path], inputs: Iterable[Path]
) -> None:
    """A new folder appears whole. One that exists keeps its other files."""
    if folder.is_dir():
        save_files({folder / file.filename: file for file in files}, force, earlier, inputs)
        return
    draft = _draft_of(folder)
    with _reporting(folder):
        _refuse_existing(folder, force=False)
        try:
            for file in files:
                _write(draft / file.filename, file)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{secrets.token_hex(8)}.partial")


def _refuse_inputs(existing: Sequence[Path], inputs: Iterable[Path]) -> None:
    def identity(path: Path) -> tuple[int, int]:
        status = path.stat()
        return status.st_dev, status.st_ino

    used = set(map(identity, filter(Path.exists, inputs))) if existing else set()
    for path in existing:
        if identity(path) in used:
            raise InputError(
                f"output: {str(path)!r} is one of the inputs, so it is kept. Choose another name."
            )


def _refuse_existing(path: Path, force: bool) -> None:
    if not force and os.path.lexists(path):
        raise InputError(
            f"output: {str(path)!r} exists. Choose another path, or overwrite a file with force."
        )


def _write(path: Path, file: Encoded) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as stream:
        stream.writelines(file.chunks)


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"output: {str(path)!r} cannot be written: {error.strerror}. Choose another path."
        ) from None
