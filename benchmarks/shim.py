"""The shim's headline through `design_shim`, beside SigPy, and how it grows. The matrix has the rest."""

from functools import partial
from unittest.mock import patch

from benchmarks import peers
from benchmarks.harness import (
    Comparison,
    compare,
    cost,
    held_to_avx2,
    own_process,
    seconds,
    ten_times,
    timed,
    two_threads,
)
from benchmarks.subjects import HEADS
from scanside import design_shim, samples
from scanside.runtime.pool import shared_pool
from scanside.shim.design import design
from scanside.shim.options import ShimOptions
from tests.calls import count_calls
from tests.measured import DATA, b1_set
from tests.shim.cases import random_vops


def against_sigpy(b1, mask, most_slices=None, repeats=21):
    """Gives a function that makes a row."""
    with own_process() as fresh:
        peer = fresh.submit(peers.sigpy_cost, b1, mask, most_slices).result()

    def row(what, target=None, **options):
        ours = cost(partial(design_shim, b1, mask, **options), repeats)
        return Comparison.of(what, ours, peers.SIGPY, peer, speedup_at_least=target)

    return row


def measured_rows():
    b1, mask, _ = b1_set("head-7t")
    row, head = against_sigpy(b1, mask), partial(design_shim, b1, mask)
    yield row("head-7t by slice", 60, mode="slice")
    by_slice = partial(head, mode="slice")
    yield compare("head-7t, one shim for the volume", head, "the same by slice", by_slice, 21, cost_at_most=1)
    on_a_run = partial(design, b1, ShimOptions(mode="slice"), mask=mask)
    yield from two_threads("head-7t by slice", on_a_run, 21, speedup_at_least=1.8)
    with patch.object(shared_pool(), "threads", 1):  # So that one thread makes them all.
        calls = count_calls(by_slice)
    yield Comparison(
        "head-7t by slice: Python and C calls", calls, "the target", 4000, cost_at_most=1, unit=""
    )
    yield row("head-7t by slice, `phase_only`", mode="slice", phase_only=True)
    yield row("head-7t by slice, `mls` with 101 starts", 2, mode="slice", method="mls")
    in_a_tr = {"mode": "slice", "b1_unit": "nT/V", "flip_angle_deg": 30, "pulse_ms": 2, "tr_ms": 500}
    yield row(
        "head-7t by slice, with a binding limit on the TR's watts",
        **in_a_tr,
        max_channel_power_w=0.8 * max(head(**in_a_tr).channel_power_w),
    )
    yield against_sigpy(*b1_set("head-7t-slice")[:2])("head-7t-slice")

    b1, mask, vops = b1_set("cardiac")
    heart = partial(design_shim, b1, mask)
    yield compare("cardiac, 419 VOPs", partial(heart, vops=vops), "with none", heart, 21, cost_at_most=3)


def sixteen_channel_rows():
    """The costly objectives and curves, each beside the plain shims under the same VOPs."""
    b1, mask, vops = b1_set("head-9t4-16ch")
    plain, what = partial(design_shim, b1, mask, vops=vops, mode="slice"), "head-9t4-16ch by slice"
    (plain_s,), peer = seconds(plain), "the plain shims"
    phases = {"phase_only": True, "max_sar_ratio": 2}
    for name, options in (("sar-efficiency", {"objective": "sar-efficiency"}), ("phase_only", phases)):
        yield Comparison(f"{what}, `{name}`", *seconds(partial(plain, **options), repeats=3), peer, plain_s)
    for points in (8, 32):
        each_s = timed(partial(plain, **phases, tradeoff="sar", tradeoff_points=points)) / points
        name = f"{what}, a phase-only SAR curve of {points} points, per point"
        yield Comparison(name, each_s, peer, plain_s, cost_at_most=5)


def many_channel_rows():
    head = samples.head(HEADS["whole"], channels=32)
    yield against_sigpy(head.b1, head.mask, 4, 3)("Simulated head by slice, 32 channels", 15, mode="slice")
    middle = partial(design, head.b1[:, :, 16], ShimOptions(), mask=head.mask[:, :, 16])
    yield from two_threads("One slice of it", middle, 9)


def simulated_head(mode="slice", size="whole"):
    head = samples.head(HEADS[size])
    return partial(design_shim, head.b1, head.mask, mode=mode)


def run():
    if DATA.is_dir():
        yield from measured_rows()
        yield from sixteen_channel_rows()
    yield from many_channel_rows()
    small, large = simulated_head(), simulated_head(size="tenfold")
    for mode in ("slice", "volume"):
        what = f"Simulated head, 304×304×32, mode `{mode}`"
        yield from ten_times(what, partial(large, mode=mode), partial(small, mode=mode))
    few, many = (partial(small, mode="volume", vops=random_vops(0, count, 8)) for count in (1000, 10_000))
    yield compare("Simulated head, 10,000 VOPs", many, "with 1,000", few, 3, cost_at_most=10)
    yield from held_to_avx2("Simulated head by slice", simulated_head)
