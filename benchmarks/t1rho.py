"""The T1ρ headline through `fit_t1rho`, beside its peers, and how it grows. The matrix has the rest."""

import os
import sys
from functools import cache, partial
from importlib.util import find_spec

import numpy as np

from benchmarks import peers
from benchmarks.harness import (
    Comparison,
    Cost,
    compare,
    cost,
    held_to_avx2,
    own_process,
    seconds,
    ten_times,
    two_threads,
)
from benchmarks.subjects import KNEES
from scanside import fit_t1rho
from scanside.runtime.pool import Pool
from scanside.runtime.run import Run
from scanside.t1rho.fit import fit
from scanside.t1rho.options import T1rhoOptions
from tests import measured
from tests.calls import count_calls
from tests.t1rho.reference import PAPER_TSL_MS, simulate

SPEEDUPS = {"mono": 55_000, "stretched": 45_000, "biexp": 25_000}
MOST_CALLS = 3000


def stack(model):
    """Tissue in every voxel. Eight slices repeat: drawing every one would take longer than all the fits."""
    x, y, z = KNEES["whole"]
    return np.tile(simulate(model, (x, y, 8))[0], (1, 1, z // 8, 1))


def plain_fit(model):
    return partial(fit_t1rho, stack(model), PAPER_TSL_MS, model=model)


def against_scipy(what, model, images, tsl_ms, target=None):
    """The loop would take no memory but that of the maps."""
    call = partial(fit_t1rho, images, tsl_ms, model=model)
    loop = Cost(peers.scipy_seconds(model, images, tsl_ms), sum(each.nbytes for each in call().maps.values()))
    return Comparison.of(what, cost(call), peers.LOOP, loop, speedup_at_least=target)


def headline(stacks):
    for model, images in stacks.items():
        yield (row := against_scipy(f"{model}, 256×256×24×6", model, images, PAPER_TSL_MS, SPEEDUPS[model]))
        peak_bytes, maps_bytes = row.peaks
        allowed = maps_bytes + images.nbytes / 2
        yield Comparison(
            f"{model}, memory", peak_bytes, "output + input / 2", allowed, cost_at_most=1, unit="B"
        )
    if measured.DATA.is_dir():
        images, tsl_ms = measured.knee()
        yield against_scipy("mono, the measured knee with its air", "mono", images, tsl_ms, 7000)
        yield against_scipy("stretched, the measured knee with its air", "stretched", images, tsl_ms)
    plain = partial(fit_t1rho, stacks["biexp"], PAPER_TSL_MS)

    def all_three():
        return [plain(model=model) for model in stacks]

    yield compare("auto", partial(plain, model="auto"), "the three fits", all_three, cost_at_most=1.3)


def on_a_run(model, images):
    return partial(fit, images, PAPER_TSL_MS, T1rhoOptions(model=model))


@cache
def _one_thread_fit():
    call, pool = on_a_run("mono", stack("mono")), Pool(1)
    return lambda: call(Run(pool))


def _one_thread_seconds():
    return seconds(_one_thread_fit(), repeats=25)[0]


def two_processes():
    """They share nothing but the machine, so this is the most that a second thread could give."""
    with own_process() as first, own_process() as second:

        def per_fit_s(*processes):
            running = [process.submit(_one_thread_seconds) for process in processes]
            return 1 / sum(1 / each.result() for each in running)

        rounds = [(per_fit_s(first, second), per_fit_s(first)) for _ in range(4)]
    both_s, alone_s = np.median(rounds[1:], axis=0)
    return Comparison("mono, per knee, two processes of one thread", both_s, "one process", alone_s)


def scaling(stacks):
    for model, images in stacks.items():
        yield from two_threads(model, on_a_run(model, images), speedup_at_least=1.8)
    knees = np.tile(stacks["mono"], (1, 1, 10, 1))
    yield from two_threads("mono, ten knees", on_a_run("mono", knees), 5, speedup_at_least=1.8)
    yield two_processes()
    large, small = (partial(fit_t1rho, each, PAPER_TSL_MS) for each in (knees, stacks["mono"]))
    yield from ten_times("mono, ten knees", large, small)
    for model in ("mono", "biexp"):
        yield from held_to_avx2(model, partial(plain_fit, model))


def _calls(device):
    """On one thread, in a process of its own. The GPU is the tests' stand-in, whose calls do not count."""
    os.environ.update(SCANSIDE_THREADS="1", SCANSIDE_DEVICE=device)
    stand_in = None
    if device == "cuda":
        from pytest import MonkeyPatch

        from tests.gpu import stand_in

        stand_in.install(patch := MonkeyPatch(), host_bytes=2**24)
        patch.setattr("scanside.runtime.gpu.probe.gpu_problem", lambda index: None)
    knees = (np.tile(stack("mono"), (1, 1, count, 1)) for count in (1, 10))
    return [count_calls(partial(fit_t1rho, each, PAPER_TSL_MS), stand_in) for each in knees]


def calls():
    for device in ("cpu", "cuda")[: 1 + bool(find_spec("numba_cuda"))]:
        with own_process() as fresh:
            one, ten = fresh.submit(_calls, device).result()
        what = "Python and C calls" + ", with a stand-in GPU" * (device == "cuda")
        yield Comparison(f"mono: {what}", one, "the target", MOST_CALLS, cost_at_most=1, unit="")
        yield Comparison(f"mono, ten knees: {what}", ten, "one knee", one, cost_at_most=1.5, unit="")


def run():
    stacks = {model: stack(model) for model in SPEEDUPS}
    yield from headline(stacks)
    yield from scaling(stacks)
    yield from calls()
    if find_spec("optimistix") is None:
        print("optimistix is not timed: it is not installed.", file=sys.stderr)
        return
    ours, theirs = cost(plain_fit("mono")), peers.optimistix_cost(stacks["mono"], PAPER_TSL_MS)
    yield Comparison.of("mono, 256×256×24×6", ours, "optimistix, jit and vmap, from 16,384 voxels", theirs)
