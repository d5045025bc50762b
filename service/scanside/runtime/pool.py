"""The worker threads that every request shares, serving the most urgent tile first."""

import os
import threading
from bisect import insort
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from scanside.settings import settings


@dataclass(eq=False)
class _Batch:
    work: Callable[[int], None]
    count: int
    priority: int
    started: int = 0
    running: int = 0
    error: BaseException | None = None
    finished: threading.Event = field(default_factory=threading.Event)


class Pool:
    """Runs serial `nogil` kernels on its threads; numba's own threading aborts under concurrent callers."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._waiting: list[_Batch] = []
        self._changed = threading.Condition(threading.Lock())
        self._workers = [
            threading.Thread(target=self._serve, name=f"scanside-worker-{index}", daemon=True)
            for index in range(threads)
        ]
        for worker in self._workers:
            worker.start()

    def for_each(self, work: Callable[[int], None], count: int, priority: int) -> None:
        """Calls `work(0)` to `work(count - 1)` and waits. The first error stops the rest and is raised."""
        # A hand-over costs more than one small tile, and a worker that waited on the pool could deadlock it.
        if count <= 1 or threading.current_thread() in self._workers:
            for index in range(count):
                work(index)
            return
        batch = _Batch(work, count, priority)
        with self._changed:
            insort(self._waiting, batch, key=lambda waiting: waiting.priority)
            self._changed.notify(count)
        try:
            batch.finished.wait()
        except BaseException:  # Ctrl-C: the workers must not go on alone.
            with self._changed:
                self._withdraw(batch)
            raise
        if batch.error is not None:
            try:
                raise batch.error
            finally:
                batch.error = None  # Else a cycle through the traceback keeps the request's arrays alive.

    def _withdraw(self, batch: _Batch) -> None:
        if batch in self._waiting:
            self._waiting.remove(batch)

    def _serve(self) -> None:
        while True:
            self._run_next_tile()

    def _run_next_tile(self) -> None:
        with self._changed:
            while not self._waiting:
                self._changed.wait()
            batch = self._waiting[0]
            index = batch.started
            batch.started += 1
            batch.running += 1
            if batch.started == batch.count:
                self._withdraw(batch)
        try:
            batch.work(index)
        except BaseException as error:
            batch.error = batch.error or error
        with self._changed:
            batch.running -= 1
            if batch.error is not None:
                self._withdraw(batch)
            if batch.running == 0 and batch not in self._waiting:
                batch.finished.set()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def shared_pool() -> Pool:
    return Pool(settings().threads or usable_cores())


if hasattr(os, "register_at_fork"):
    # A forked child, as under multiprocessing, inherits the pool but not its threads.
    os.register_at_fork(after_in_child=shared_pool.cache_clear)
