"""The threads that jobs run on, and how urgent work gets ahead of the rest."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from scanside.jobs.job import Job
from scanside.runtime.pool import shared_pool, urgent_pool
from scanside.runtime.run import Run

Reply = TypeVar("Reply")
Progress = Callable[[str, int, int], None]

# One job spreads over every core. A second fills the gaps while the first reads or writes.
_NORMAL_JOBS_AT_ONCE = 2
# Bounded, so that an unbroken stream of urgent jobs slows the others and does not stop them.
_LONGEST_PAUSE_S = 0.02


class Lanes:
    """Urgent jobs have threads of their own, and while one runs the others pause between their tiles.

    A place at the head of the pool's queue would not be enough: most of a shim runs outside any tile, where
    it would share the cores and the GIL with the workers.
    """

    def __init__(self) -> None:
        self._urgent = ThreadPoolExecutor(max(2, shared_pool().threads), "scanside-urgent")
        self._normal = ThreadPoolExecutor(_NORMAL_JOBS_AT_ONCE, "scanside-normal")
        self._urgent_count = 0
        self._urgent_ended = threading.Condition()

    def new_run(self, job: Job, deadline: float, progress: Progress) -> Run:
        if job.urgent:
            return Run(urgent_pool(), deadline=deadline, progress=progress)

        def give_way(stage: str, done: int, total: int) -> None:
            progress(stage, done, total)
            with self._urgent_ended:
                if self._urgent_count:
                    self._urgent_ended.wait(_LONGEST_PAUSE_S)

        return Run(deadline=deadline, progress=give_way)

    def submit(self, job: Job, work: Callable[[], Reply]) -> Future[Reply]:
        if not job.urgent:
            return self._normal.submit(work)
        self._count_urgent(+1)
        future = self._urgent.submit(work)
        future.add_done_callback(lambda _: self._count_urgent(-1))
        return future

    def close(self) -> None:
        for lane in (self._urgent, self._normal):
            lane.shutdown(wait=False, cancel_futures=True)

    def _count_urgent(self, change: int) -> None:
        with self._urgent_ended:
            self._urgent_count += change
            if not self._urgent_count:
                self._urgent_ended.notify_all()
