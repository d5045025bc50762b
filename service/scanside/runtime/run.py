"""One request's handle on the workers: its priority, cancellation, progress and stage timings."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from scanside.errors import StoppedError
from scanside.runtime.blas import one_blas_thread
from scanside.runtime.pool import Pool, shared_pool

Tile = TypeVar("Tile")
Outcome = TypeVar("Outcome")
Other = TypeVar("Other")
OnProgress = Callable[[str, int, int], None]


@dataclass
class Run:
    """Passed down to everything that works for a request, which calls `check` between its steps."""

    pool: Pool = field(default_factory=shared_pool)
    cancelled: threading.Event = field(default_factory=threading.Event)
    deadline: float | None = None
    """On the clock of `time.monotonic`."""
    progress: OnProgress | None = None
    """Called from any thread with the stage's name, its tiles done and its tiles in all, if over one."""
    timing_ms: dict[str, float] = field(default_factory=dict)
    current_stage: str = ""
    parent: "Run | None" = None
    owner: object = field(default_factory=object)
    """Stands for the request in the pool, so that its branches share its rank."""

    def branch(self) -> "Run":
        """For work beside this run's own, which stops with it and can also be cancelled alone."""
        return replace(self, cancelled=threading.Event(), parent=self)

    def set_urgent(self, urgent: bool) -> None:
        """While it is urgent, other work on the pool gives way to it. Whoever sets it must also unset it."""
        self.pool.set_urgent(self.owner, urgent)

    def check(self) -> None:
        """Pauses briefly if more urgent work is running, then raises `StoppedError` if nobody waits."""
        self.pool.give_way(self.owner)
        self.raise_if_stopped()

    def raise_if_stopped(self) -> None:
        """As `check` without the pause, for threads that watch the work and do none of it."""
        if self.parent is not None:
            self.parent.raise_if_stopped()
        if self.cancelled.is_set():
            raise StoppedError("The request was cancelled.")
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise StoppedError("The request's deadline passed. Send less at once, or allow more time.")

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Names the work inside for `progress`, and adds its wall time to `timing_ms`."""
        self.check()
        outer, self.current_stage = self.current_stage, name
        start = time.perf_counter()
        try:
            with one_blas_thread():
                yield
        finally:
            self.current_stage = outer
            self.timing_ms[name] = self.timing_ms.get(name, 0.0) + 1e3 * (time.perf_counter() - start)

    def map(self, work: Callable[[Tile], Outcome], tiles: Sequence[Tile]) -> list[Outcome]:
        """`work` on each tile, on the pool. Outcomes keep the tiles' order, so reductions are repeatable."""
        outcomes: list[Any] = [None] * len(tiles)
        done = itertools.count(1)

        def run_tile(index: int) -> None:
            self.check()
            outcomes[index] = work(tiles[index])
            if self.progress is not None and len(tiles) > 1:
                self.progress(self.current_stage, next(done), len(tiles))

        self.pool.for_each(run_tile, len(tiles), self.owner)
        return outcomes

    def both(self, first: Callable[[], Outcome], second: Callable[[], Other]) -> tuple[Outcome, Other]:
        """Two pieces of work side by side. Where both fail, the error is the first's."""
        outcomes: dict[int, Any] = {}
        self.pool.for_each(lambda index: outcomes.update({index: (first, second)[index]()}), 2, self.owner)
        return outcomes[0], outcomes[1]
