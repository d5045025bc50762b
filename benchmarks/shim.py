"""Shim design through `design_shim`, beside SigPy and beside its own simpler cases."""

import math
import multiprocessing
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from sigpy.mri.rf import calc_shims
from threadpoolctl import threadpool_limits

from benchmarks.harness import Comparison, seconds
from scanside import design_shim, samples
from tests.measured import DATA, b1_set
from tests.shim.cases import complex_weights, random_vops

SIGPY = "SigPy `calc_shims` by slice, one start"


def sigpy_seconds(b1, mask):
    """In a process of its own: after our larger cases, it took up to twice as long in this one."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(time_sigpy, b1, mask).result()


def time_sigpy(b1, mask):
    """From the baseline, on maps that are masked and scaled to a mean field of 1 beforehand."""
    b1, mask = b1.reshape(*b1.shape[:2], -1, b1.shape[-1]), mask.reshape(*mask.shape[:2], -1)
    baseline = design_shim(b1, mask).baseline
    start = complex_weights(baseline.magnitude, baseline.phase_deg)
    planes = []
    for index in np.flatnonzero(mask.any(axis=(0, 1))):
        inside = mask[:, :, index]
        maps = np.nan_to_num(b1[:, :, index]) * inside[..., None]
        planes.append((inside.astype(float), np.moveaxis(maps / np.abs(maps @ start)[inside].mean(), -1, 0)))

    def solve():
        for inside, maps in planes:
            calc_shims(inside, maps, start[:, None].copy(), dt=4e-6)

    # BLAS's threads slow it on some inputs, so it gets the better setting.
    with threadpool_limits(1):
        (one_thread,) = seconds(solve, repeats=2)
    return min(one_thread, *seconds(solve, repeats=2))


def peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measured_rows():
    b1, mask, _ = b1_set("head-7t")
    head = partial(design_shim, b1, mask, mode="slice")
    peer = sigpy_seconds(b1, mask)
    by_slice, volume = seconds(head, partial(head, mode="volume"), repeats=21)
    yield Comparison("head-7t by slice", by_slice, SIGPY, peer, speedup_at_least=40)
    yield Comparison(
        "head-7t, one shim for the volume", volume, "the same by slice", by_slice, cost_at_most=1
    )
    mls = seconds(partial(head, method="mls"))[0]
    yield Comparison("head-7t by slice, `mls` with 101 starts", mls, SIGPY, peer, speedup_at_least=2)
    for what, call in {
        "by slice, `cnn`": partial(head, method="cnn"),
        "by slice, with no mask": partial(design_shim, b1, mode="slice"),
        "by slice, in Fortran order": partial(design_shim, np.asfortranarray(b1), mask, mode="slice"),
        "at multiband 2": partial(head, mode="multislice"),
        "by slice, `efficiency`": partial(head, objective="efficiency"),
        "by slice, `phase_only`": partial(head, phase_only=True),
        "by slice, with an 8-point trade-off curve": partial(head, tradeoff="power"),
    }.items():
        yield Comparison(f"head-7t {what}", seconds(call, repeats=5)[0], SIGPY, peer)

    b1, mask, _ = b1_set("head-7t-slice")
    yield Comparison(
        "head-7t-slice", seconds(partial(design_shim, b1, mask))[0], SIGPY, sigpy_seconds(b1, mask)
    )

    b1, mask, vops = b1_set("head-9t4-16ch")
    head, peer = partial(design_shim, b1, mask, mode="slice"), sigpy_seconds(b1, mask)
    for what, given in {
        "": {},
        ", 80 VOPs": {"vops": vops},
        ", `sar-efficiency`": {"vops": vops, "objective": "sar-efficiency"},
    }.items():
        yield Comparison(
            f"head-9t4-16ch by slice{what}", seconds(partial(head, **given), repeats=3)[0], SIGPY, peer
        )

    b1, mask, vops = b1_set("cardiac")
    heart = partial(design_shim, b1, mask)
    more = np.concatenate(
        [vops, *(0.9 * vops + 0.1 * np.roll(vops, shift, axis=0) for shift in range(1, 10))]
    )
    without, with_vops, with_more = seconds(
        heart, partial(heart, vops=vops), partial(heart, vops=more), repeats=21
    )
    yield Comparison("cardiac, 419 VOPs", with_vops, "with none", without, cost_at_most=3)
    yield Comparison("cardiac, 4,190 VOPs", with_more, "with 419", with_vops, cost_at_most=10)


def synthetic_rows():
    for channels in (8, 16, 32):
        head = samples.head((64, 64, 8), channels)
        ours = seconds(partial(design_shim, head.b1, head.mask, mode="slice"), repeats=3)[0]
        yield Comparison(
            f"Synthetic head, {channels} channels, by slice", ours, SIGPY, sigpy_seconds(head.b1, head.mask)
        )

    side = round(96 * math.sqrt(10))
    heads = samples.head((96, 96, 32)), samples.head((side, side, 32))
    for mode in ("slice", "volume"):
        calls = [partial(design_shim, head.b1, head.mask, mode=mode) for head in heads]
        small, large = seconds(*calls, repeats=3)
        what, peer = f"Synthetic head, {side}×{side}×32, mode `{mode}`", "a tenth of the voxels"
        yield Comparison(what, large, peer, small, cost_at_most=10)
        small, large = map(peak_bytes, calls)
        yield Comparison(f"{what}: peak memory", large, peer, small, cost_at_most=11, unit="B")

    few, many = seconds(
        *(partial(calls[0], vops=random_vops(0, count, 8)) for count in (1000, 10_000)), repeats=3
    )
    yield Comparison("Synthetic head, 10,000 VOPs", many, "with 1,000", few, cost_at_most=10)


def run():
    if DATA.is_dir():
        yield from measured_rows()
    yield from synthetic_rows()
