"""The shim's headline through `design_shim`, beside SigPy, and how it grows. The matrix has the rest."""

from functools import partial

from benchmarks import peers
from benchmarks.harness import Comparison, compare, cost, held_to_avx2, own_process, ten_times, two_threads
from benchmarks.subjects import HEADS
from scanside import design_shim, samples
from scanside.shim.design import design
from scanside.shim.options import ShimOptions
from tests.measured import DATA, b1_set
from tests.shim.cases import random_vops


def against_sigpy(b1, mask):
    """Gives a function that makes a row."""
    with own_process() as fresh:
        peer = fresh.submit(peers.sigpy_cost, b1, mask).result()

    def row(what, target=None, **options):
        ours = cost(partial(design_shim, b1, mask, **options), repeats=21)
        return Comparison.of(what, ours, peers.SIGPY, peer, speedup_at_least=target)

    return row


def measured_rows():
    b1, mask, _ = b1_set("head-7t")
    row, head = against_sigpy(b1, mask), partial(design_shim, b1, mask)
    yield row("head-7t by slice", 40, mode="slice")
    by_slice = partial(head, mode="slice")
    yield compare("head-7t, one shim for the volume", head, "the same by slice", by_slice, 21, cost_at_most=1)
    on_a_run = partial(design, b1, ShimOptions(mode="slice"), mask=mask)
    yield from two_threads("head-7t by slice", on_a_run, 21, speedup_at_least=1.8)
    yield row("head-7t by slice, `mls` with 101 starts", 2, mode="slice", method="mls")
    timed = {"mode": "slice", "b1_unit": "nT/V", "flip_angle_deg": 30, "pulse_ms": 2, "tr_ms": 500}
    yield row(
        "head-7t by slice, with a binding limit on the TR's watts",
        **timed,
        max_channel_power_w=0.8 * max(head(**timed).channel_power_w),
    )
    yield against_sigpy(*b1_set("head-7t-slice")[:2])("head-7t-slice")

    b1, mask, vops = b1_set("cardiac")
    heart = partial(design_shim, b1, mask)
    yield compare("cardiac, 419 VOPs", partial(heart, vops=vops), "with none", heart, 21, cost_at_most=3)


def simulated_head(mode="slice", size="whole"):
    head = samples.head(HEADS[size])
    return partial(design_shim, head.b1, head.mask, mode=mode)


def run():
    if DATA.is_dir():
        yield from measured_rows()
    small, large = simulated_head(), simulated_head(size="tenfold")
    for mode in ("slice", "volume"):
        what = f"Simulated head, 304×304×32, mode `{mode}`"
        yield from ten_times(what, partial(large, mode=mode), partial(small, mode=mode))
    few, many = (partial(small, mode="volume", vops=random_vops(0, count, 8)) for count in (1000, 10_000))
    yield compare("Simulated head, 10,000 VOPs", many, "with 1,000", few, 3, cost_at_most=10)
    yield from held_to_avx2("Simulated head by slice", simulated_head)
