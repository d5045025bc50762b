"""The node's disk: every image that was acknowledged, until its result has been delivered.

    spool.json          the version, and hashes of the images last delivered
    spool.lock          held by the service that owns the spool
    *.draft             what is still being written, or deleted
    SERIES/IMAGE.dcm    both names are hashes
    SERIES/open         what the series has lost on its way in, or would lose in a crash
    SERIES/note.json    why the series is still here

Results are not kept: the same images give the same result with the same UIDs.
"""

import errno
import hashlib
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from scanside.errors import SetupError

VERSION = 1
OPEN, NOTE = "open", "note.json"

DRAFT = ".draft"

_INDEX, _LOCK = "spool.json", "spool.lock"
_OWNER_ONLY = 0o700
_RECEIPTS = 16
_RECEIPT_DIGITS = 10


def name_for(*facts: str) -> str:
    """A name that stands for the facts, and tells nothing of the patient."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


class Spool:
    """A spool's folder, which may hold `most_bytes` of images. Raises `SetupError` for any other."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self.folder, self.most_bytes = folder, most_bytes
        self.used_bytes = 0
        self._lock = threading.Lock()
        self._receipts: list[str] = []
        if (index := folder / _INDEX).exists():
            try:
                fields = json.loads(index.read_bytes())
                self._receipts = fields["delivered"] if fields["version"] == VERSION else []
            except (ValueError, KeyError, TypeError):
                raise SetupError(
                    f"{index}: is damaged. Move the spool away, and send its series again."
                ) from None
            if fields["version"] != VERSION:
                raise SetupError(
                    f"{folder}: is a spool of version {fields['version']}, and this release reads {VERSION}. "
                    "Let the release that wrote it deliver its work, or name another folder."
                )
        elif any(
            path.name not in ("lost+found", _LOCK) and path.suffix != DRAFT for path in folder.glob("*")
        ):
            raise SetupError(f"{folder}: holds other files, so it cannot be the spool. Name an empty folder.")

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Makes it, or takes it over from a process that ended in any way."""
        self.folder.mkdir(_OWNER_ONLY, parents=True, exist_ok=True)
        self.folder.chmod(_OWNER_ONLY)
        _sync_folder(self.folder.parent)
        try:
            lock = FileLock(self.folder / _LOCK, mode=0o600).acquire(blocking=False)
        except Timeout:
            raise SetupError(f"{self.folder}: another service uses this spool. Give each its own.") from None
        with lock:
            for folder in [self.folder, *self.series()]:
                for draft in folder.glob(f"*{DRAFT}"):
                    shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
            self._write_index()
            self.recount()
            yield

    def series(self) -> list[Path]:
        """The folder of each series."""
        return sorted(path for path in self.folder.glob("[0-9a-f]" * 24) if path.is_dir())

    def recount(self) -> None:
        """Sets `used_bytes` from the disk."""
        self.used_bytes = sum(map(_size_of, self.series()))

    def store(self, draft: Path, path: Path) -> None:
        """Moves an image to its place, where it would survive a power cut. `OSError` if there is no room."""
        more_bytes = draft.stat().st_size - (path.stat().st_size if path.exists() else 0)
        if self.used_bytes + more_bytes > self.most_bytes:
            raise OSError(errno.ENOSPC, "The spool is full")
        _commit(draft, path)
        self.used_bytes += more_bytes

    def delete(self, path: Path) -> None:
        """Deletes one image."""
        self.used_bytes -= path.stat().st_size
        path.unlink()

    def make_series(self, folder: Path) -> None:
        """Makes a series' folder, so that it would survive a power cut."""
        folder.mkdir(_OWNER_ONLY, exist_ok=True)
        _sync_folder(self.folder)

    def remove(self, folder: Path) -> None:
        """Deletes a series."""
        self.used_bytes -= _size_of(folder)
        shutil.rmtree(folder, ignore_errors=True)

    def record_delivery(self, images: Collection[Path]) -> None:
        """Before the images go, so that whatever a crash leaves of them is known for a remnant."""
        receipt = " ".join(sorted(_marks(images)))
        with self._lock:
            self._receipts = [*(other for other in self._receipts if other != receipt), receipt][-_RECEIPTS:]
            with suppress(OSError):  # On a full disk, the images must still go.
                self._write_index()

    def is_remnant(self, images: Collection[Path]) -> bool:
        """Whether these are some, but not all, of a set that was delivered."""
        marks = _marks(images)
        return any(marks < set(receipt.split()) for receipt in self._receipts)

    def _write_index(self) -> None:
        write_safely(
            self.folder / _INDEX, json.dumps({"version": VERSION, "delivered": self._receipts}).encode()
        )


def images_in(folder: Path) -> list[Path]:
    """The files of a series' images."""
    return sorted(folder.glob("*.dcm"))


def _size_of(folder: Path) -> int:
    with suppress(FileNotFoundError):
        return sum(path.stat().st_size for path in images_in(folder))
    return 0


def drop(folder: Path) -> None:
    """Deletes a series beside the running service. Once renamed, it gets no more files."""
    shutil.rmtree(folder.rename(folder.with_suffix(DRAFT)))


def read_note(folder: Path) -> dict[str, str | int]:
    """Why a series is still here: its `state`, `reason`, `job` and `series`. Empty while it waits."""
    with suppress(FileNotFoundError):
        return dict(json.loads((folder / NOTE).read_bytes()))
    return {}


def write_note(folder: Path, **fields: object) -> None:
    """See `read_note`."""
    with suppress(OSError):  # It only informs; the images are the record.
        write_safely(folder / NOTE, json.dumps(fields).encode())


def write_safely(path: Path, content: bytes) -> None:
    """Writes the whole file or none of it, so that it would survive a power cut."""
    descriptor, draft = tempfile.mkstemp(DRAFT, dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(content)
        _commit(Path(draft), path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _commit(draft: Path, path: Path) -> None:
    with draft.open("rb+") as stream:
        os.fsync(stream.fileno())
    draft.replace(path)
    _sync_folder(path.parent)


def _marks(images: Collection[Path]) -> set[str]:
    return {path.name[:_RECEIPT_DIGITS] for path in images}


def _sync_folder(folder: Path) -> None:
    """Makes the names in a folder last. Windows cannot open a folder, and has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
