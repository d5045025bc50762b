"""Times a feature beside its peer or floor, in one run."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Comparison:
    """One row of the report. A benchmark module has a `run()` that yields these."""

    what: str
    ours: float
    peer: str
    theirs: float
    speedup_at_least: float | None = None
    """A target for `theirs / ours`."""
    cost_at_most: float | None = None
    """A target for `ours / theirs`."""
    unit: str = "s"
    """Of `ours` and `theirs`: `s`, or `B` for memory."""


def seconds(*calls: Callable[[], object], repeats: int = 7) -> list[float]:
    """The median wall time of each call after one warm-up, taken in turns so that drift hits all alike."""
    rounds = [[_time(call) for call in calls] for _ in range(repeats + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def _time(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
