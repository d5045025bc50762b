"""Each job over HTTP, beside its compute plus a bare FastAPI echo of the same bytes."""

from dataclasses import replace

import scanside
from benchmarks.harness import Comparison, seconds
from benchmarks.loopback import KNEE_SHAPE, bare_echo, connect, knee_call, one_slice, shim_call
from scanside import samples
from tests import measured
from tests.servers import running


def cases():
    """`(what, request, the same job in Python, repeats, target)`."""
    knee = samples.knee(KNEE_SHAPE)
    yield "Knee, 256×256×24×6", knee_call(knee), lambda: scanside.fit_t1rho(knee.images, knee.tsl_ms), 9, 1.2
    flat = samples.knee((256, 256, 1))
    yield "One knee slice", knee_call(flat), lambda: scanside.fit_t1rho(flat.images, flat.tsl_ms), 31, None
    slices = {"One slice's shim": one_slice()}
    if measured.DATA.is_dir():
        b1, mask, _ = measured.b1_set("head-7t")
        slices["One slice's shim, measured 7 T head"] = {
            "b1": b1[:, :, 16].copy(),
            "mask": mask[:, :, 16].copy(),
        }
        head = {"b1": b1, "mask": mask}
        whole = shim_call(head, mode="slice")
        yield (
            "Measured 7 T head, by slice",
            whole,
            lambda: scanside.design_shim(**head, mode="slice"),
            15,
            None,
        )
    for what, arrays in slices.items():
        yield what, shim_call(arrays), lambda arrays=arrays: scanside.design_shim(**arrays), 301, 1.5


def compare(server, echo, what, call, compute, repeats, target):
    ours, bare = connect(server), connect(echo)
    reply_bytes = len(call.answer(ours))
    raw, form = replace(call, path=f"/{reply_bytes}"), replace(call, path=f"/form/{reply_bytes}")
    served, computed, raw_echo, form_echo = seconds(
        lambda: call.answer(ours),
        compute,
        lambda: raw.answer(bare),
        lambda: form.answer(bare),
        repeats=repeats,
    )
    yield Comparison(
        what, served, "compute + FastAPI echo of the form", computed + form_echo, cost_at_most=target
    )
    yield Comparison(what, served, "compute + FastAPI echo, form unparsed", computed + raw_echo)


def run():
    with running() as server, bare_echo() as echo:
        for case in cases():
            yield from compare(server, echo, *case)
