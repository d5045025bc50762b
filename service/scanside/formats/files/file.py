"""One view of a file, whether it is on disk, in memory or inside an archive."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from scanside.errors import InputError, ScansideError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# No deflate stream expands by more than this, so a header that claims more is lying.
MOST_DEFLATE_RATIO = 1040


@dataclass(frozen=True, eq=False)
class File:
    """A file of the request's `part`, of `size` bytes, that has not been read yet."""

    part: str
    label: str
    """What messages call it. The name of an upload may hold a patient's, so that goes by its position."""
    name: str
    """Pairs a file with its sidecar. Never opened, and never shown."""
    size: int
    head: Callable[[int], bytes]
    """At most so many of the first bytes."""
    read: Callable[[], memoryview]
    in_memory: bool = False
    """Whether `read` gives a view, and so takes no memory."""
    paths: tuple[Path, ...] = ()
    """Where it, or the archive around it, is on disk. Empty for an upload."""

    @property
    def stem(self) -> str:
        """The name with its folder, but without a suffix such as `.nii.gz`."""
        return self.name.removesuffix(".gz").rpartition(".")[0] or self.name

    def error(self, cause_and_remedy: str) -> InputError:
        """An error that names the part and this file."""
        return InputError(f"{self.part}: {self.label} {cause_and_remedy}")

    def damaged(self, kind: str) -> InputError:
        """The error for a file that cannot be parsed as that `kind`."""
        return self.error(f"is damaged or cut short, and cannot be read as {kind}. Export or copy it again.")

    @contextmanager
    def parsing(self, kind: str) -> Iterator[None]:
        """Parsers fail in every way on a broken file, and their messages may quote its bytes."""
        try:
            yield
        except ScansideError:
            raise
        except (PermissionError, FileNotFoundError) as error:
            raise self.error(f"cannot be opened: {error.strerror}. Check that it can be read.") from None
        except Exception:
            raise self.damaged(kind) from None


def memory_file(part: str, label: str, name: str, content: bytes | memoryview) -> File:
    """An upload, as a view of its bytes."""
    view = memoryview(content).cast("B") if len(content) else memoryview(b"")
    return File(part, label, name, view.nbytes, lambda size: bytes(view[:size]), lambda: view, True)


def disk_file(part: str, path: Path, size: int) -> File:
    """A file on disk. No more than `size` bytes are ever read, even if it grows."""

    def head(count: int) -> bytes:
        with path.open("rb") as stream:
            return stream.read(min(count, size))

    return File(
        part, repr(path.name), path.as_posix(), size, head, lambda: memoryview(head(size)), paths=(path,)
    )


class MemoryStream(io.RawIOBase):
    """A seekable stream over a view. `BytesIO` would copy it."""

    def __init__(self, view: memoryview) -> None:
        self._view = view
        self._position = 0

    def readable(self) -> bool:
        """True."""
        return True

    def seekable(self) -> bool:
        """True."""
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Moves, but not before the start, and returns the position."""
        self._position = max(0, (0, self._position, len(self._view))[whence] + offset)
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        """Copies as much as fits, and returns its length."""
        room = memoryview(buffer)
        chunk = self._view[self._position : self._position + len(room)]
        room[: len(chunk)] = chunk
        self._position += len(chunk)
        return len(chunk)
