import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

from scanside.errors import StoppedError
from scanside.runtime.kernels import kernel, next_tile
from scanside.runtime.pool import Pool
from scanside.runtime.run import Run
from scanside.runtime.simd.pointers import peek


@pytest.mark.parametrize("threads", [1, 3])
def test_outcomes_keep_their_order_even_when_maps_nest(threads):
    run = Run(Pool(threads))
    assert run.map(lambda n: sum(run.map(abs, range(n))), range(50)) == [sum(range(n)) for n in range(50)]


def test_the_caller_and_the_workers_are_never_more_than_the_pools_threads():
    run, together = Run(Pool(3)), threading.Barrier(3, timeout=60)
    lock, working, most = threading.Lock(), set(), []

    def work(tile):
        with lock:
            working.add(tile)
            most.append(len(working))
        together.wait()
        with lock:
            working.remove(tile)

    run.map(work, range(30))
    assert max(most) == 3


def test_a_thread_that_is_done_with_its_half_joins_the_tiles_of_the_other():
    run, together = Run(Pool(2)), threading.Barrier(2, timeout=60)
    halves = [lambda: sorted(run.map(lambda _: together.wait(), range(2))), lambda: "short"]
    assert run.both(*halves) == ([0, 1], "short")
    assert run.both(*halves[::-1]) == ("short", [0, 1])


def test_the_error_is_that_of_the_earliest_tile_and_not_of_the_first_to_fail():
    later_failed = threading.Event()

    def fail(tile):
        if tile == 0:
            later_failed.wait(60)
        later_failed.set()
        raise ValueError(f"tile {tile}")

    with pytest.raises(ValueError, match="tile 0"):
        Run(Pool(2)).map(fail, range(2))


def test_many_callers_with_nested_tiles_and_errors_each_get_their_own_outcome():
    pool = Pool(3)

    def request(seed):
        run, fails = Run(pool), seed % 3 == 0

        def inner(tile):
            time.sleep(0.0001 * (tile % 3))
            return seed // (tile != 4 or not fails)

        try:
            return sum(map(sum, run.map(lambda _: run.map(inner, range(6)), range(4))))
        except ZeroDivisionError:
            return None

    with ThreadPoolExecutor(5) as callers:
        outcomes = list(callers.map(request, range(150), timeout=120))
    assert outcomes == [24 * seed if seed % 3 else None for seed in range(150)]
    assert not pool._waiting and not pool._within


def test_an_error_stops_the_other_tiles_and_spares_the_pool():
    run, seen = Run(Pool(1)), []
    with pytest.raises(ZeroDivisionError):
        run.map(lambda n: seen.append(1 / n), [1, 0, 2, 4])
    assert seen == [1]
    assert run.map(abs, [-1, -2]) == [1, 2]


def test_work_stops_when_cancelled_or_late():
    run, seen = Run(Pool(1)), []
    with pytest.raises(StoppedError, match="cancelled"):
        run.map(lambda n: (seen.append(n), run.cancelled.set()), range(9))
    assert seen == [0]
    with pytest.raises(StoppedError, match="deadline"):
        Run(deadline=time.monotonic() - 1).map(abs, [1, 2])


def test_a_branch_stops_with_its_run_but_does_not_stop_it():
    run = Run(Pool(1))
    dropped, kept = run.branch(), run.branch()
    dropped.cancelled.set()
    assert run.map(abs, [-1]) == kept.map(abs, [-1]) == [1]
    run.cancelled.set()
    with pytest.raises(StoppedError, match="cancelled"):
        kept.check()


def test_work_pauses_for_urgent_work_that_is_much_younger_and_is_never_stopped(monkeypatch):
    now, pool, pauses_s = [0.0], Pool(1), []
    monkeypatch.setattr("scanside.runtime.pool.time", SimpleNamespace(monotonic=lambda: now[0]))
    pool._urgent_ended.wait_for = lambda condition, timeout_s: timeout_s and pauses_s.append(timeout_s)
    normal, long, short = Run(pool), Run(pool), Run(pool)

    def paused(at_s):
        now[0] = at_s
        return [pauses_s.clear() or run.branch().check() or bool(pauses_s) for run in (normal, long, short)]

    assert paused(0) == [False, False, False]
    long.set_urgent(True)
    assert paused(1.005) == [True, False, True]
    short.set_urgent(True)
    assert paused(1.015) == [True, True, False]
    assert paused(2.01) == [True, False, False]
    for now[0] in (2.016, 2.026, 2.031):
        normal.check()
    assert pauses_s == pytest.approx([0.009, 0.019])
    long.set_urgent(False)
    short.set_urgent(False)
    assert paused(3) == [False, False, False]


def test_urgent_work_has_all_the_threads_while_other_work_is_inside_long_tiles():
    pool, inside, release = Pool(2), threading.Barrier(3, timeout=60), threading.Event()
    with ThreadPoolExecutor(1) as caller:
        caller.submit(Run(pool).map, lambda _: (inside.wait(), release.wait(60)), range(2))
        inside.wait()
        urgent, together = Run(pool), threading.Barrier(2, timeout=60)
        urgent.set_urgent(True)
        assert sorted(urgent.map(lambda _: together.wait(), range(2))) == [0, 1]
        release.set()


def test_outranked_work_still_gets_workers_now_and_then():
    pool, together = Pool(2), threading.Barrier(2, timeout=60)
    Run(pool).set_urgent(True)
    assert sorted(Run(pool).map(lambda _: together.wait(), range(2))) == [0, 1]


def test_progress_names_the_stage_and_counts_tiles():
    calls = []
    run = Run(Pool(1), progress=lambda *call: calls.append(call))
    with run.stage("refine"):
        run.map(abs, [1, 2])
    assert calls == [("refine", 1, 2), ("refine", 2, 2)]
    assert list(run.timing_ms) == ["refine"]


@kernel
def visit(turn, visits, gate):
    """Each tile lasts until the gate is open."""
    while True:
        tile = next_tile(turn)
        if tile < 0:
            return
        visits[tile] += 1
        while not peek(gate):
            pass


@pytest.mark.parametrize("threads", [1, 3])
def test_a_shared_kernel_takes_each_tile_once_and_seldom_returns(threads):
    reports, visits = [], np.zeros(100_000, int)
    Run(Pool(threads), progress=lambda *step: reports.append(step)).share(
        visit, len(visits), visits, np.ones(1, int)
    )
    assert (visits == 1).all()
    assert reports == sorted(reports) and reports[-1] == ("", len(visits), len(visits))
    assert len(reports) < 100


@pytest.mark.parametrize("event", ["cancelled", "outranked"])
def test_a_shared_kernel_returns_at_the_next_tile(event):
    run, visits, gate, done = Run(Pool(1)), np.zeros(5, int), np.zeros(1, int), []
    run.progress = lambda stage, tiles, total: done.append(tiles)
    with ThreadPoolExecutor(1) as caller:
        work = caller.submit(run.branch().share, visit, len(visits), visits, gate)
        while not visits[0] and not work.done():
            time.sleep(0.001)
        run.cancelled.set() if event == "cancelled" else Run(run.pool).set_urgent(True)
        gate[0] = 1
    assert isinstance(work.exception(), StoppedError) == (event == "cancelled")
    assert done == ([1] if event == "cancelled" else [1, 2, 3, 4, 5])


def _overlap_two_requests():
    blas = ThreadpoolController().select(user_api="blas")

    def fewest_threads():
        return min(library["num_threads"] for library in blas.info())

    first, second = Run().stage("first"), Run().stage("second")
    with blas.limit(limits=2), ThreadPoolExecutor(1) as caller:
        caller.submit(first.__enter__).result()
        with second:
            caller.submit(first.__exit__, None, None, None).result()
            assert fewest_threads() == 1
        assert fewest_threads() == 2


def test_blas_has_one_thread_until_the_last_request_ends():
    """In a new process, since the setting is shared with whatever other tests have loaded or left running."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        fresh.submit(_overlap_two_requests).result()


def _exit_with_a_sum():
    raise SystemExit(sum(Run().map(abs, [-3, -4])))


def test_a_forked_child_gets_workers_of_its_own():
    Run().map(abs, [1, 2])
    child = multiprocessing.get_context("fork").Process(target=_exit_with_a_sum, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 7
