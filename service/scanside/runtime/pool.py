"""The worker threads that requests share."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from scanside.settings import settings


@dataclass(eq=False)
class _Batch:
    work: Callable[[int], None]
    count: int
    started: int = 0
    running: int = 0
    errors: dict[int, BaseException] = field(default_factory=dict)
    finished: threading.Event = field(default_factory=threading.Event)


class Pool:
    """Runs serial `nogil` kernels side by side; numba's own threading aborts under concurrent callers.

    A caller works on its own tiles, and workers join in while fewer than `threads` threads are at work. So a
    small job waits for no thread to wake, and a tile may itself have tiles.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._waiting: list[_Batch] = []
        self._busy: set[int] = set()
        self._changed = threading.Condition(threading.Lock())
        for index in range(threads if threads > 1 else 0):
            threading.Thread(target=self._serve, name=f"scanside-worker-{index}", daemon=True).start()

    def for_each(self, work: Callable[[int], None], count: int) -> None:
        """Calls `work(0)` to `work(count - 1)`. An error stops the rest; the earliest tile's is raised."""
        if count <= 1:
            for index in range(count):
                work(index)
            return
        batch, me = _Batch(work, count), threading.get_ident()
        with self._changed:
            is_nested = me in self._busy
            self._busy.add(me)
            self._waiting.append(batch)
            try:
                self._changed.notify(self.threads - len(self._busy))
                while batch in self._waiting:
                    self._run_tile(batch)
            finally:  # Also on Ctrl-C, when the workers must not go on alone.
                self._withdraw(batch)
                self._busy.discard(me)
                self._changed.notify(bool(self._waiting))
        batch.finished.wait()
        if is_nested:
            self._busy.add(me)
        if batch.errors:
            try:
                raise batch.errors[min(batch.errors)]
            finally:
                batch.errors.clear()  # Else a cycle through the traceback keeps the request's arrays alive.

    def _serve(self) -> None:
        me = threading.get_ident()
        with self._changed:
            while True:
                self._changed.wait_for(lambda: self._waiting and len(self._busy) < self.threads)
                self._busy.add(me)
                self._run_tile(self._waiting[0])
                self._busy.discard(me)

    def _run_tile(self, batch: _Batch) -> None:
        """Called with the lock, which it lets go of for the work."""
        index = batch.started
        batch.started += 1
        batch.running += 1
        if batch.started == batch.count:
            self._withdraw(batch)
        self._changed.release()
        try:
            batch.work(index)
        except BaseException as error:
            batch.errors[index] = error
        finally:
            self._changed.acquire()
        batch.running -= 1
        if batch.errors:
            self._withdraw(batch)
        if batch.running == 0 and batch not in self._waiting:
            batch.finished.set()

    def _withdraw(self, batch: _Batch) -> None:
        if batch in self._waiting:
            self._waiting.remove(batch)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def shared_pool() -> Pool:
    return Pool(settings().threads or usable_cores())


@cache
def urgent_pool() -> Pool:
    """For work that must not wait behind the tiles of a long job."""
    return Pool(settings().threads or usable_cores())


if hasattr(os, "register_at_fork"):
    # A forked child, as under multiprocessing, inherits the pool but not its threads.
    os.register_at_fork(after_in_child=shared_pool.cache_clear)
    os.register_at_fork(after_in_child=urgent_pool.cache_clear)
