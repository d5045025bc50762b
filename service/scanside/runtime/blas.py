"""Holds NumPy's BLAS to one thread while any request computes, and gives the caller's setting back after.

Its idle threads spin against our workers, and its sums would depend on how many there are.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy  # noqa: F401  (only a library that is loaded can be found)
from threadpoolctl import ThreadpoolController


class _Limit:
    """The setting is the whole process's, so the first request in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._lift = ExitStack()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._lift.enter_context(_libraries().limit(limits=1))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._lift.close()


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


one_blas_thread = _Limit().held
