"""`fit_t1rho`, default path and options, against a SciPy loop and against its own plain fit."""

import importlib.util
import os
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.harness import Comparison, seconds
from scanside import fit_t1rho
from scanside.runtime.pool import Pool, usable_cores
from scanside.runtime.run import Run
from scanside.t1rho.fit import fit
from scanside.t1rho.options import T1rhoOptions
from tests import measured
from tests.t1rho.reference import PAPER_TSL_MS, scipy_fit, simulate

KNEE = (256, 256, 24)
SPEEDUPS = {"mono": 14_000, "stretched": 10_000, "biexp": 9_000}
LOOP = "SciPy loop, one core, from a sample"


def stack(model, tsl_ms=PAPER_TSL_MS, shape=KNEE):
    """Eight different slices, repeated: drawing every one would take longer than all the fits."""
    slices = simulate(model, (*shape[:2], min(8, shape[2])), tsl_ms)[0]
    return np.ascontiguousarray(np.tile(slices, (1, 1, max(1, shape[2] // 8), 1)))


def against_scipy(what, model, images, tsl_ms, target=None, **options):
    signals = images.reshape(-1, len(tsl_ms))
    sample = np.random.default_rng(0).choice(signals, 600).astype(float)
    scipy_fit(model, tsl_ms, signals.max(axis=0).astype(float))
    start, done = time.perf_counter(), 0
    while done < len(sample) and time.perf_counter() < start + 1:
        if sample[done].any():
            scipy_fit(model, tsl_ms, sample[done])
        done += 1
    loop_s = (time.perf_counter() - start) / done * len(signals)
    (ours,) = seconds(lambda: fit_t1rho(images, tsl_ms, model=model, **options), repeats=5)
    return Comparison(what, ours, LOOP, loop_s, speedup_at_least=target)


def against_plain(what, call, plain, target=None, peer="the plain fit"):
    ours, theirs = seconds(call, plain, repeats=5)
    return Comparison(what, ours, peer, theirs, cost_at_most=target)


def peak_bytes(call):
    tracemalloc.start()
    maps = call().maps
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, sum(each.nbytes for each in maps.values())


def headline(stacks) -> Iterator[Comparison]:
    for model, images in stacks.items():
        yield against_scipy(f"{model}, 256×256×24×6", model, images, PAPER_TSL_MS, SPEEDUPS[model])
    for model, images in stacks.items():
        peak, output = peak_bytes(partial(fit_t1rho, images, PAPER_TSL_MS, model=model))
        allowed = output + images.nbytes / 2
        yield Comparison(
            f"{model}, NumPy's peak memory", peak, "output + input / 2", allowed, cost_at_most=1, unit="B"
        )
    if measured.DATA.is_dir():
        images, tsl_ms = measured.knee()
        yield against_scipy(
            "mono, the measured knee with its air", "mono", images, tsl_ms, SPEEDUPS["mono"] / 2
        )
        yield against_scipy("stretched, the measured knee with its air", "stretched", images, tsl_ms)


def untuned(mono) -> Iterator[Comparison]:
    lists = {
        "4 times": np.array([1.0, 10, 30, 60]),
        "32 times": np.geomspace(0.2, 100, 32),
        "2 to 55 ms": np.array([2.0, 10, 25, 35, 45, 55]),
    }
    for name, tsl_ms in lists.items():
        for model in ("mono", "biexp"):
            yield against_scipy(
                f"{model}, {name}, 8 slices", model, stack(model, tsl_ms, (256, 256, 8)), tsl_ms
            )
    yield against_scipy("mono, one slice", "mono", mono[:, :, :1].copy(), PAPER_TSL_MS)
    air = np.hypot(*np.random.default_rng(0).standard_normal((2, *mono.shape), np.float32))
    plain, ball = partial(fit_t1rho, mono, PAPER_TSL_MS), np.hypot(*np.ogrid[-128:128, -128:128]) < 100
    inputs = {
        "int16": (1000 * mono).astype(np.int16),
        "Fortran order": np.asfortranarray(mono),
        "noise alone": air,
    }
    for name, images in inputs.items():
        yield against_plain(f"mono, {name}", partial(fit_t1rho, images, PAPER_TSL_MS), plain)
    yield against_plain("mono, half masked", partial(plain, mask=np.repeat(ball[..., None], 24, 2)), plain)


def options(stacks) -> Iterator[Comparison]:
    for model in ("mono", "biexp"):
        images = stacks[model]
        plain = partial(fit_t1rho, images, PAPER_TSL_MS, model=model)
        turned, magnitude = images * np.complex64(0.6 + 0.8j), np.abs(images)
        yield against_plain(f"{model}, uncertainty", partial(plain, uncertainty=True), plain, 1.3)
        yield against_plain(
            f"{model}, complex", partial(fit_t1rho, turned, PAPER_TSL_MS, model=model), plain, 2.5
        )
        rician = partial(fit_t1rho, magnitude, PAPER_TSL_MS, model=model, noise="rician")
        yield against_plain(f"{model}, Rician", rician, plain, 2.5)
        yield against_plain(f"{model}, spatial rnls", partial(plain, method="rnls"), plain, 10)
        for method in ("dl", "nls"):
            yield against_plain(f"{model}, {method}", partial(plain, method=method), plain)
    plain = partial(fit_t1rho, stacks["biexp"], PAPER_TSL_MS)
    labels = np.repeat(np.arange(256, dtype=np.uint8) // 16, 256 * 24).reshape(KNEE)
    yield against_plain("mono, 15 regions over the whole volume", partial(plain, labels=labels), plain)
    yield against_plain(
        "auto",
        partial(plain, model="auto"),
        lambda: [plain(model=model) for model in stacks],
        1.3,
        "the three fits",
    )


def scaling(stacks) -> Iterator[Comparison]:
    pools = [Pool(2), Pool(1)] if usable_cores() > 1 else []
    for model, images in stacks.items() if pools else ():
        call = partial(fit, images, PAPER_TSL_MS, T1rhoOptions(model=model))
        two, one = seconds(*(lambda pool=pool, call=call: call(Run(pool)) for pool in pools))
        yield Comparison(f"{model}, two threads", two, "one thread", one, speedup_at_least=1.8)
    large, small = (
        partial(fit_t1rho, each, PAPER_TSL_MS)
        for each in (np.tile(stacks["mono"], (1, 1, 10, 1)), stacks["mono"])
    )
    yield against_plain("mono, ten knees", large, small, 11, "one knee")
    peaks = peak_bytes(large)[0], peak_bytes(small)[0]
    yield Comparison("mono, ten knees' memory", peaks[0], "one knee", peaks[1], cost_at_most=11, unit="B")


def with_avx2() -> Iterator[Comparison]:
    from numba.core.codegen import get_host_cpu_features

    if "+avx512f" not in get_host_cpu_features():
        return
    script = (
        "from benchmarks.t1rho import *; images = stack('biexp')\n"
        "print(*seconds(lambda: fit_t1rho(images, PAPER_TSL_MS, model='biexp')))"
    )
    held = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    narrow, wide = (
        float(subprocess.check_output([sys.executable, "-c", script], env=os.environ | e)) for e in (held, {})
    )
    yield Comparison("biexp, kernels held to AVX2", narrow, "AVX-512", wide, cost_at_most=2)


def against_optimistix(images) -> Iterator[Comparison]:
    """Only where it is installed. Its fit is unbounded, in float32, and compiled before the timing."""
    if importlib.util.find_spec("optimistix") is None:
        return
    import jax
    import optimistix

    solver, times = optimistix.LevenbergMarquardt(1e-4, 1e-4), PAPER_TSL_MS.astype(np.float32)

    def residuals(x, signal):
        return x[0] * jax.numpy.exp(-times * jax.numpy.exp(-x[1])) - signal

    @jax.jit
    @jax.vmap
    def solve(signal):
        start = jax.numpy.array([1, np.log(40)])
        return optimistix.least_squares(residuals, solver, start, signal, max_steps=50, throw=False).value

    sample = images.reshape(-1, 6)[:16384]
    ours, theirs = seconds(
        lambda: fit_t1rho(images, PAPER_TSL_MS), lambda: solve(sample).block_until_ready(), repeats=3
    )
    yield Comparison(
        "mono, 256×256×24×6",
        ours,
        "optimistix, jit and vmap, from 16,384 voxels",
        theirs * images.size / sample.size,
    )


def run() -> Iterator[Comparison]:
    stacks = {model: stack(model) for model in SPEEDUPS}
    yield from headline(stacks)
    yield from untuned(stacks["mono"])
    yield from options(stacks)
    yield from scaling(stacks)
    yield from with_avx2()
    yield from against_optimistix(stacks["mono"])
