"""Holds NumPy's BLAS to one thread while any request computes, and gives the caller's setting back after.

Its idle threads spin against our workers, and its sums would depend on how many there are.
"""

import threading
from contextlib import ContextDecorator
from functools import cache

import numpy  # noqa: F401  (only a library that is loaded can be found)
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController


class _Limit(ContextDecorator):
    """The setting is the whole process's, so the first request in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._before: list[tuple[LibController, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._before = [
                    (each, threads) for each in _libraries() if (threads := each.num_threads) != 1
                ]
                for library, _ in self._before:
                    _set_threads(library, 1)
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                for library, threads in self._before:
                    _set_threads(library, threads)


def _set_threads(library: LibController, threads: int) -> None:
    """threadpoolctl heeds only the first thread that asks, but our requests begin and end on any."""
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(threads)
    OpenBLASController.clear_controlling_thread()


@cache
def _libraries() -> list[LibController]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


one_blas_thread = _Limit()
