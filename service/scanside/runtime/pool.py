"""The worker threads that requests share."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from scanside.settings import settings

_TILE_BYTES = 2**24


@dataclass(eq=False)
class _Batch:
    work: Callable[[int], None]
    count: int
    outer: tuple["_Batch", ...]
    """The batches whose tiles it is part of."""
    changed: threading.Condition
    """Its caller waits on this, for its end or for inner tiles to help with."""
    started: int = 0
    running: int = 0
    errors: dict[int, BaseException] = field(default_factory=dict)


class Pool:
    """Runs serial `nogil` kernels side by side; numba's own threading aborts under concurrent callers.

    A caller works on its own tiles, and workers join in while fewer than `threads` threads are at work. So a
    small job waits for no thread to wake, and a tile may itself have tiles.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        _keep_tile_buffers()
        self._waiting: list[_Batch] = []
        self._within: dict[int, tuple[_Batch, ...]] = {}
        """For each thread at work, the batch of its tile, after the outer ones."""
        self._lock = threading.Lock()
        self._wanted = threading.Condition(self._lock)
        for index in range(1, threads):
            threading.Thread(target=self._serve, name=f"scanside-worker-{index}", daemon=True).start()

    def for_each(self, work: Callable[[int], None], count: int) -> None:
        """Calls `work(0)` to `work(count - 1)`. An error stops the rest; the earliest tile's is raised."""
        if count <= 1:
            for index in range(count):
                work(index)
            return
        with self._lock:
            batch = _Batch(
                work, count, self._within.get(threading.get_ident(), ()), threading.Condition(self._lock)
            )
            self._waiting.append(batch)
            self._wanted.notify(count - 1)
            for outer in batch.outer:
                outer.changed.notify()
            try:
                while (own := self._waiting_within(batch)) or batch.running:
                    if own:
                        self._run_tile(own[0])
                    else:
                        self._wanted.notify(bool(self._waiting))
                        batch.changed.wait()
            except BaseException as error:  # Ctrl-C: the workers must not go on alone.
                for abandoned in self._waiting_within(batch):
                    abandoned.errors[abandoned.count] = error
                    self._waiting.remove(abandoned)
                raise
            self._wanted.notify(bool(self._waiting))  # A worker may take this thread's place.
        if batch.errors:
            try:
                raise batch.errors[min(batch.errors)]
            finally:
                batch.errors.clear()  # Else a cycle through the traceback keeps the request's arrays alive.

    def _waiting_within(self, batch: _Batch) -> list[_Batch]:
        return [other for other in self._waiting if other is batch or batch in other.outer]

    def _serve(self) -> None:
        with self._lock:
            while True:
                self._wanted.wait_for(lambda: self._waiting and len(self._within) < self.threads)
                self._run_tile(self._waiting[0])

    def _run_tile(self, batch: _Batch) -> None:
        """Called with the lock, which it lets go of for the work."""
        me, index = threading.get_ident(), batch.started
        before, self._within[me] = self._within.get(me), (*batch.outer, batch)
        batch.started += 1
        batch.running += 1
        if batch.started == batch.count:
            self._waiting.remove(batch)
        self._lock.release()
        try:
            batch.work(index)
        except BaseException as error:
            batch.errors[index] = error
        finally:
            self._lock.acquire()
        if before is None:
            del self._within[me]
        else:
            self._within[me] = before
        batch.running -= 1
        if batch.errors and batch in self._waiting:
            self._waiting.remove(batch)
        if batch.running == 0:
            batch.changed.notify()


def _keep_tile_buffers() -> None:
    """glibc keeps about as much freed memory as the largest block that it has seen freed.

    Until that is a tile's worth, each tile faults its buffers in anew, which can take longer than its fit.
    """
    np.empty(_TILE_BYTES, np.uint8)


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
