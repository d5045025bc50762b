"""The worker threads that requests share, and which request goes first."""

import os
import threading
import time
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from scanside.settings import settings

_TILE_BYTES = 2**24
# An urgent request drops a rank at each of these ages. All other work ranks below the last.
_RANK_AGES_S = (0.05, 0.5, 5.0)
_LOWEST_RANK = len(_RANK_AGES_S) + 1
# Outranked work pauses for this much of each period, so that it is slowed and never stopped.
_PAUSE_S, _PERIOD_S = 0.02, 0.025

ALERTS = np.zeros(1, np.int64)
"""Changes whenever work is cancelled or becomes urgent. Kernels watch it, and return to Python to ask."""


@dataclass(eq=False)
class _Batch:
    work: Callable[[int], None]
    count: int
    owner: object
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

    Priority is a multilevel feedback queue. An urgent request starts at the top rank and sinks as it ages,
    so a short one outranks a long one though nobody knew which it would be. Outranked work pauses, in
    `give_way` and by getting no workers. A place at the head of a queue would not be enough: most of a shim
    runs outside any tile, where it would share the cores and the GIL with the others.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        _keep_tile_buffers()
        self._waiting: list[_Batch] = []
        self._within: dict[int, tuple[_Batch, ...]] = {}
        """For each thread at work, the batch of its tile, after the outer ones."""
        self._urgent_since: dict[object, float] = {}
        self._lock = threading.Lock()
        self._wanted = threading.Condition(self._lock)
        self._urgent_ended = threading.Condition(self._lock)
        self._workers = 0
        self._start_workers(threads - 1)

    def set_urgent(self, owner: object, urgent: bool) -> None:
        """Gives a request the top rank, or the lowest. `owner` is any object that stands for it."""
        with self._lock:
            if urgent:
                self._urgent_since.setdefault(owner, time.monotonic())
                ALERTS[0] += 1
                if self._within:  # Workers that pause inside a long tile need stand-ins.
                    self._start_workers(2 * (self.threads - 1))
            elif self._urgent_since.pop(owner, None) is not None:
                self._urgent_ended.notify_all()
                self._wanted.notify(self.threads * bool(self._waiting))

    def is_contested(self, owner: object) -> bool:
        """Whether another request is urgent, so that this one may have to give way at any moment."""
        return len(self._urgent_since) > (owner in self._urgent_since)

    def give_way(self, owner: object) -> None:
        """Pauses, for 20 ms at most, while another request outranks this one."""
        if not self._urgent_since or not self.is_contested(owner):
            return
        with self._lock:
            self._urgent_ended.wait_for(lambda: not self._pause_s(owner), self._pause_s(owner))

    def for_each(self, work: Callable[[int], None], count: int, owner: object = None) -> None:
        """Calls `work(0)` to `work(count - 1)`. An error stops the rest; the earliest tile's is raised."""
        if count <= 1:
            for index in range(count):
                work(index)
            return
        with self._lock:
            within = self._within.get(threading.get_ident(), ())
            batch = _Batch(work, count, owner, within, threading.Condition(self._lock))
            self._waiting.append(batch)
            self._wanted.notify(min(count, self.threads) - 1)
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

    def _pause_s(self, owner: object) -> float:
        """How much longer that request must give way; 0 if it may work."""
        if not self._urgent_since:
            return 0
        now, since = time.monotonic(), self._urgent_since.get(owner)
        rank = _LOWEST_RANK if since is None else bisect(_RANK_AGES_S, now - since)
        least_age_s = now - max(self._urgent_since.values())
        return max(_PAUSE_S - least_age_s % _PERIOD_S, 0) if rank > bisect(_RANK_AGES_S, least_age_s) else 0

    def _start_workers(self, count: int) -> None:
        while self._workers < count:
            self._workers += 1
            threading.Thread(target=self._serve, name=f"scanside-worker-{self._workers}", daemon=True).start()

    def _serve(self) -> None:
        with self._lock:
            while True:
                pauses_s = [self._pause_s(batch.owner) for batch in self._waiting]
                at_work = sum(not self._pause_s(batches[-1].owner) for batches in self._within.values())
                if 0 in pauses_s and at_work < self.threads:
                    self._run_tile(self._waiting[pauses_s.index(0)])
                elif pauses_s and self._urgent_since:  # Pauses begin and end unannounced.
                    self._wanted.wait(min(pauses_s) or _PERIOD_S - _PAUSE_S)
                else:
                    self._wanted.wait()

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
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def shared_pool() -> Pool:
    """The process's one pool, of `SCANSIDE_THREADS` threads or one per core."""
    return Pool(settings().threads or usable_cores())


if hasattr(os, "register_at_fork"):
    # A forked child, as under multiprocessing, inherits the pool but not its threads.
    os.register_at_fork(after_in_child=shared_pool.cache_clear)
