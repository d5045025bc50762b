"""The files in a folder, and the order in which people number them."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from scanside.errors import InputError
from scanside.formats.files.file import File, disk_file
from scanside.formats.limits import Reading

_COMPANIONS = {
    **dict.fromkeys((".nii", ".nii.gz"), (".json",)),
    **dict.fromkeys((".mhd", ".nhdr"), (".raw", ".zraw", ".raw.gz")),
    ".par": (".rec",),
    ".rec": (".par",),
}


def walk(part: str, root: Path, reading: Reading) -> Iterator[File]:
    """A folder's files at every depth, without the litter. Linked folders are followed, each once."""

    def fail(error: OSError) -> None:
        raise error

    # A link back up would bring in the folders beside this one, which are other subjects'.
    seen = {root.resolve(), *root.resolve().parents}
    for folder, folders, names in os.walk(root, onerror=fail, followlinks=True):
        inside = {Path(folder, name).resolve(): name for name in sorted(folders) if not is_litter(name)}
        folders[:] = [name for real, name in inside.items() if real not in seen]
        seen.update(inside)
        reading.count_files(part, len(names))
        for path in (Path(folder, name) for name in names if not is_litter(name)):
            status = path.stat()
            if stat.S_ISREG(status.st_mode):
                yield disk_file(part, path, status.st_size)


def companions(path: Path) -> list[Path]:
    """The files beside `path` that belong with it: a NIfTI's sidecar, or the other half of a pair."""
    name = path.name.lower()
    suffix = next((suffix for suffix in _COMPANIONS if name.endswith(suffix)), None)
    if suffix is None:
        return []
    stem = path.name[: -len(suffix)]
    spellings = (
        (path.with_name(stem + end), path.with_name(stem + end.upper())) for end in _COMPANIONS[suffix]
    )
    return [found for pair in spellings if (found := next(filter(Path.is_file, pair), None))]


def is_litter(name: str) -> bool:
    """What operating systems leave in folders."""
    *folders, last = name.split("/")
    return "__MACOSX" in (*folders, last) or last.startswith(".")


def natural_order(name: str) -> list[str]:
    """A key that sorts `tsl5` before `tsl10`."""
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)]


def numbers_in(names: Iterable[str]) -> Iterator[tuple[float, ...]]:
    """Each name's last number, then each one's last but one, and so on."""
    numbers = [list(map(float, re.findall(r"\d+(?:\.\d+)?", name[-200:]))) for name in names]
    return zip(*map(reversed, numbers), strict=False)


@contextmanager
def opening(part: str, path: Path) -> Iterator[None]:
    """Words the failure to open a path, or something inside it."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{part}: {str(error.filename or path)!r} cannot be opened: {error.strerror}. Check the path."
        ) from None
