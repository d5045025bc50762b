"""How much memory requests may share, and keeping the process within it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from scanside.settings import settings

_SHARE_OF_LIMIT = 0.8
_AT_REST_BYTES = 512 * 2**20
_LEAST_BUDGET_BYTES = 128 * 2**20

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_ARENA_MAX = -8


def memory_budget_bytes() -> int:
    """The site's budget, or most of what the machine or container leaves beside the idle service."""
    limit = min([psutil.virtual_memory().total, *cgroup_limits()])
    spare = max(int(_SHARE_OF_LIMIT * (limit - _AT_REST_BYTES)), _LEAST_BUDGET_BYTES)
    return int(settings().memory_budget_bytes or spare)


def cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """The memory limits that Docker, Kubernetes or systemd put on this process and on its parents."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in ("", "memory"):
            name = "memory.limit_in_bytes" if controller else "memory.max"  # cgroup v1, v2
            folder = Path(group.lstrip("/"))
            for level in (folder, *folder.parents):
                with suppress(OSError, ValueError):  # Absent, or "max".
                    yield int((root / "sys/fs/cgroup" / controller / level / name).read_text())


def share_one_heap() -> None:
    """Call it before any thread starts. Else glibc keeps what each one frees, where no other can reuse it."""
    if _GLIBC is not None:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def return_freed_memory() -> None:
    """So that an idle service is not as large as it was at its busiest."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)


def in_mib(size_bytes: int) -> str:
    """A size for a message, as `1,024.0 MiB`."""
    return f"{size_bytes / 2**20:,.1f} MiB"
