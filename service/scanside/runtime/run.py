"""One request's handle on the workers: its priority, cancellation, progress and stage timings."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from scanside.errors import StoppedError
from scanside.runtime.blas import one_blas_thread
from scanside.runtime.pool import ALERTS, Pool, shared_pool

Tile = TypeVar("Tile")
Outcome = TypeVar("Outcome")
Other = TypeVar("Other")
OnProgress = Callable[[str, int, int], None]

# A kernel comes back this often for the deadline, the progress report and Ctrl-C, which only Python sees.
_TURN_S, _FIRST_TURN_TILES = 0.1, 32


class Cancellation(threading.Event):
    """An event that also reaches the threads that are inside a kernel."""

    def set(self) -> None:
        """Stops the work at its next tile."""
        super().set()
        ALERTS[0] += 1


class Turn(NamedTuple):
    """One thread's stay in a kernel that `Run.share` runs. The kernel passes it to `kernels.next_tile`."""

    thread: int
    """From 0 to under the pool's `threads`, to index scratch memory by."""
    tiles: int
    taken: NDArray[np.int64]
    """The count of tiles that all threads have taken."""
    left: NDArray[np.int64]
    """How many more this turn may take."""
    alerts: NDArray[np.int64]
    alerts_seen: int


@dataclass
class Run:
    """Passed down to everything that works for a request, which calls `check` between its steps."""

    pool: Pool = field(default_factory=shared_pool)
    cancelled: Cancellation = field(default_factory=Cancellation)
    deadline: float | None = None
    """On the clock of `time.monotonic`."""
    progress: OnProgress | None = None
    """Called from any thread with the stage's name, its tiles done and its tiles in all, if over one."""
    claim: Callable[[int], None] = field(default=lambda _: None)
    """Call it before taking so many bytes beyond what the job announced. It raises if there is no room."""
    timing_ms: dict[str, float] = field(default_factory=dict)
    current_stage: str = ""
    parent: "Run | None" = None
    owner: object = field(default_factory=object)
    """Stands for the request in the pool, so that its branches share its rank."""

    def branch(self) -> "Run":
        """For work beside this run's own, which stops with it and can also be cancelled alone."""
        return replace(self, cancelled=Cancellation(), parent=self)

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
            with one_blas_thread:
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

    def share(self, kernel: Callable[..., None], tiles: int, *arguments: object) -> None:
        """Like `map` for compiled work: each thread calls `kernel(turn, *arguments)`, which loops over tiles.

        The kernel returns as soon as `next_tile(turn)` is negative, and a tile takes a few ms at most. Which
        thread gets a tile is a matter of chance, so the kernel stores each tile's outcome in its own place.
        """
        taken, reporting = np.zeros(1, np.int64), threading.Lock()

        def take_turns(thread: int) -> None:
            most = _FIRST_TURN_TILES
            try:
                while taken[0] < tiles:
                    alerts_seen = int(ALERTS[0])
                    self.check()
                    allowed = 1 if self.pool.is_contested(self.owner) else most
                    left, began = np.array([allowed]), time.perf_counter()
                    kernel(Turn(thread, tiles, taken, left, ALERTS, alerts_seen), *arguments)
                    most = 1 + int((allowed - left[0]) * _TURN_S / (time.perf_counter() - began + 1e-6))
                    if self.progress is not None and tiles > 1:
                        with reporting:
                            self.progress(self.current_stage, min(int(taken[0]), tiles), tiles)
            except BaseException:
                taken[0] = tiles
                raise

        self.pool.for_each(take_turns, min(tiles, self.pool.threads), self.owner)

    def both(self, first: Callable[[], Outcome], second: Callable[[], Other]) -> tuple[Outcome, Other]:
        """Two pieces of work side by side. Where both fail, the error is the first's."""
        outcomes: dict[int, Any] = {}
        self.pool.for_each(lambda index: outcomes.update({index: (first, second)[index]()}), 2, self.owner)
        return outcomes[0], outcomes[1]
