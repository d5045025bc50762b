"""The time and peak memory of a feature beside its peer or floor, in one run. Memory needs Linux."""

import compileall
import gc
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

SCANSIDE = Path(sys.executable).with_name("scanside")
_CHILD_POLL_S = 0.02
# A child's `ru_maxrss` starts from its parent's peak, so commands get a parent that is small.
_LAUNCHER = """import os, sys, time
start = time.perf_counter()
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, 1024 * usage.ru_maxrss)
sys.exit(status != 0)"""


@dataclass(order=True)
class Cost:
    seconds: float = 0
    peak_bytes: int = 0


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
    """Of `ours` and `theirs`: `s`, `B` for memory, or none."""
    peaks: tuple[int | None, int | None] = (None, None)
    """The bytes that each side took at most, over its idle level."""

    @classmethod
    def of(cls, what: str, ours: Cost, peer: str, theirs: Cost, **target):
        return cls(
            what, ours.seconds, peer, theirs.seconds, peaks=(ours.peak_bytes, theirs.peak_bytes), **target
        )


@dataclass
class Findings:
    """What the report ends with."""

    ratios: list[tuple[str, str, float]] = field(default_factory=list)
    missed: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)

    def note(self, kind, where, ratio):
        self.ratios.append((kind, where, ratio))


def own_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), warnings.simplefilter, ("ignore",))


def compare(what, ours, peer, theirs, repeats=5, **target) -> Comparison:
    """Two calls in this process."""
    our_s, their_s = seconds(ours, theirs, repeats=repeats)
    return Comparison(
        what, our_s, peer, their_s, peaks=(peak_bytes(ours, repeats), peak_bytes(theirs, repeats)), **target
    )


def ten_times(what, large, small):
    peer = "a tenth of the voxels"
    yield (row := compare(what, large, peer, small, cost_at_most=11))
    yield Comparison(f"{what}: memory", row.peaks[0], peer, row.peaks[1], cost_at_most=11, unit="B")


def two_threads(what, call, repeats=15, **target):
    """`call` takes a `Run`."""
    from scanside.runtime.pool import Pool, usable_cores
    from scanside.runtime.run import Run

    if usable_cores() > 1:
        two, one = (lambda pool=pool: call(Run(pool)) for pool in (Pool(2), Pool(1)))
        yield compare(f"{what}, two threads", two, "one thread", one, repeats, **target)


def held_to_avx2(what, make_call):
    """`make_call` runs in a new process for each side, since numba picks its target on import."""
    from numba.core.codegen import get_host_cpu_features

    def with_variables(**variables):
        with patch.dict(os.environ, variables), own_process() as fresh:
            return fresh.submit(_cost_of_made, make_call).result()

    if "+avx512f" in get_host_cpu_features():
        narrow = with_variables(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2,+fma")
        yield Comparison.of(
            f"{what}, kernels held to AVX2", narrow, "AVX-512", with_variables(), cost_at_most=2
        )


def _cost_of_made(make_call):
    return cost(make_call(), repeats=11)


def cost(call, repeats=5) -> Cost:
    return Cost(seconds(call, repeats=repeats)[0], peak_bytes(call))


def seconds(*calls: Callable[[], object], repeats: int = 7) -> list[float]:
    """The median wall time of each call after one warm-up, taken in turns so that drift hits all alike."""
    rounds = [[timed(call) for call in calls] for _ in range(repeats + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def peak_bytes(call: Callable[[], object], repeats: int = 3) -> int:
    """The most of up to three runs, whose results are held: a thread's heap would reuse a freed one."""
    peaks, held = [], []
    for _ in range(min(repeats, 3)):
        shed_memory()
        with watching() as used:
            held.append(call())
        peaks.append(used.peak_bytes)
    return max(peaks)


def shed_memory() -> None:
    """Else a call could reuse what an earlier one freed, and seem to take nothing."""
    from scanside.runtime.memory import return_freed_memory

    gc.collect()
    return_freed_memory()


@contextmanager
def watching(pid="self", with_children=True):
    """The block's time, and how far the process's resident memory rose, with that of children it started."""
    cost = Cost()
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # Lowers the high-water mark to the present level.
    idle_bytes = _high_water_bytes(pid)
    with _new_descendants(pid) as peaks:
        start = time.perf_counter()
        yield cost
        cost.seconds = time.perf_counter() - start
    cost.peak_bytes = _high_water_bytes(pid) - idle_bytes + with_children * max(peaks, default=0)


def compile_bytecode():
    """As pip does when it installs. An editable copy may have none, and would be compiled at each command."""
    for package in ("service", "models"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)


def command_cost(command, folder=None) -> Cost:
    """From start to exit. The peak is the whole process's, with that of children it started."""
    with _new_descendants("self", below=2) as peaks:
        done = subprocess.run(
            [sys.executable, "-Sc", _LAUNCHER, *map(str, command)], cwd=folder, capture_output=True, text=True
        )
    assert not done.returncode, done.stderr[-500:]
    elapsed_s, own_bytes = done.stdout.split()
    return Cost(float(elapsed_s), int(own_bytes) + max(peaks, default=0))


@contextmanager
def _new_descendants(pid, below=0):
    """Gives a list that ends up with the sum of their high-water marks, each time that it was looked at."""
    known, ended, sums = set(_descendants(pid)), threading.Event(), []

    def watch():
        seen = set()
        while not ended.wait(_CHILD_POLL_S):
            # Until it has run its own program, a child shows its parent's memory.
            earlier, seen = seen, set(_descendants(pid, below)) - known
            with suppress(OSError, TypeError):  # One ended meanwhile.
                sums.append(sum(map(_high_water_bytes, earlier & seen)))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield sums
    finally:
        ended.set()
        watcher.join()


def _descendants(pid, below=0):
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            for child in (thread / "children").read_text().split():
                yield from [child] * (below <= 0)
                yield from _descendants(child, below - 1)


def _high_water_bytes(pid) -> int:
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
