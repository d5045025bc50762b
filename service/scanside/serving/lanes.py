"""The threads that jobs run on, and how urgent work gets ahead of the rest."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from scanside.jobs.job import Job
from scanside.runtime.pool import shared_pool
from scanside.runtime.run import Priority, Run

Reply = TypeVar("Reply")

# One job spreads over every core. A second fills the gaps while the first reads or writes.
_NORMAL_JOBS_AT_ONCE = 2


class Lanes:
    """Urgent jobs never wait in line behind the others."""

    def __init__(self) -> None:
        self._lanes = {
            True: ThreadPoolExecutor(max(2, shared_pool().threads), "scanside-urgent"),
            False: ThreadPoolExecutor(_NORMAL_JOBS_AT_ONCE, "scanside-normal"),
        }

    def new_run(self, job: Job, deadline: float) -> Run:
        return Run(priority=Priority.URGENT if job.urgent else Priority.NORMAL, deadline=deadline)

    def submit(self, job: Job, work: Callable[[], Reply]) -> Future[Reply]:
        return self._lanes[job.urgent].submit(work)

    def close(self) -> None:
        for lane in self._lanes.values():
            lane.shutdown(wait=False, cancel_futures=True)
