"""The targets for HTTP, over a kept connection. The echo parses the form here, and not in the matrix."""

from contextlib import closing
from dataclasses import replace
from functools import partial

import scanside
from benchmarks.harness import Comparison, seconds, watching
from benchmarks.loopback import KNEE_SHAPE, bare_echo, connect, knee_call, one_slice, shim_call
from scanside import samples
from tests.servers import running


def against_echo(what, call, compute, repeats, target):
    """Each server is new, so that its memory rises from the idle level."""
    with running() as server, bare_echo() as echo:
        with closing(connect(server)) as ours, closing(connect(echo)) as bare:
            with watching(server.process.pid) as served:
                form = replace(call, path=f"/form/{len(call.answer(ours))}")
            with watching(echo.process.pid) as echoed:
                form.answer(bare)
            calls = partial(call.answer, ours), compute, partial(form.answer, bare)
            served.seconds, *floors_s = seconds(*calls, repeats=repeats)
        echoed.seconds = sum(floors_s)
    return Comparison.of(what, served, "compute + FastAPI echo of the form", echoed, cost_at_most=target)


def run():
    knee, head = samples.knee(KNEE_SHAPE), one_slice()
    fit = partial(scanside.fit_t1rho, knee.images, knee.tsl_ms)
    yield against_echo("Knee, 256×256×24×6", knee_call(knee), fit, 9, 1.2)
    yield against_echo("One slice's shim", shim_call(head), partial(scanside.design_shim, **head), 301, 1.5)
