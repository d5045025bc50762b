"""A crowded service: a short shim beside long work, and memory with every door in use."""

import statistics
import time
from contextlib import closing

import numpy as np
import psutil

from benchmarks.harness import Comparison, timed
from benchmarks.loopback import (
    KNEE_SHAPE,
    connect,
    dicom_files,
    essence,
    knee_call,
    one_slice,
    repeating,
    shim_call,
)
from benchmarks.site import HAS_DCMTK, mrd_stream, open_site
from scanside import samples
from tests.api.wire import open_request
from tests.formats import scans
from tests.servers import running


def long_tradeoff():
    head = samples.head((96, 96, 24), channels=16)
    factors = np.random.default_rng(0).standard_normal((500, 16, 4)).view(complex)
    arrays = {"b1": head.b1, "mask": head.mask, "vops": factors @ factors.conj().swapaxes(1, 2)}
    return shim_call(arrays, mode="slice", tradeoff="sar", tradeoff_points=32)


def shim_beside_long_work(count=600):
    shim, tradeoff, knee = shim_call(one_slice()), long_tradeoff(), knee_call(samples.knee(KNEE_SHAPE))
    with running() as server, closing(connect(server)) as connection:
        expected, tradeoffs_s = essence(*shim.send(connection)), []

        def shim_seconds():
            time.sleep(0.01)
            began = time.perf_counter()
            reply = shim.send(connection)
            seconds = time.perf_counter() - began
            assert essence(*reply) == expected
            return seconds

        def trace():
            tradeoffs_s.append(timed(lambda: tradeoff.ask(server.address)))

        idle_s = statistics.median(shim_seconds() for _ in range(count // 3))
        with repeating(trace, trace, lambda: knee.ask(server.address)):
            time.sleep(0.5)
            p99_s = np.percentile([shim_seconds() for _ in range(count)], 99)
    what = f"A shim's p99 beside knees and two trade-offs of {statistics.median(tradeoffs_s):.0f} s"
    yield Comparison(what, p99_s, "idle median", idle_s, cost_at_most=10)


def memory_at_all_doors(duration_s=10, budget_bytes=256 * 2**20):
    """Six HTTP clients, a stalled upload that announced most of the budget, a scanner and two MRD streams."""
    knee = samples.knee((256, 256, 12))
    times, stream = {"tsl_ms": list(knee.tsl_ms)}, mrd_stream(knee.images)
    with open_site([("t1rho", times)], memory_budget_bytes=budget_bytes) as site:
        process, resident_bytes, served = psutil.Process(site.server.process.pid), [], set()
        series = scans.folder_of(dicom_files(knee, ImagesInAcquisition=12 * 6), site.folder / "series")
        at_rest_bytes = process.memory_info().rss

        def watch():
            time.sleep(0.005)
            resident_bytes.append(process.memory_info().rss)

        def post(call):
            with closing(connect(site.server)) as connection:
                status, _ = call.send(connection)
            assert status in (200, 503)
            served.add(call.path) if status == 200 else time.sleep(0.05)

        def over_mrd():
            if b"ERROR" not in b"".join(site.over_mrd(times, stream)):
                served.add("mrd")

        calls = [knee_call(knee)] * 4 + [shim_call(one_slice())] * 2
        with (
            open_request(site.server, calls[0].path, calls[0].headers, b"--", length=budget_bytes * 3 // 4),
            repeating(watch, over_mrd, over_mrd, *(lambda call=call: post(call) for call in calls)),
        ):
            ends = time.monotonic() + duration_s
            if HAS_DCMTK:
                site.round_trip(series)
            time.sleep(max(ends - time.monotonic(), 0))
        assert served == {"/v1/t1rho", "/v1/shim", "mrd"}
    grown_bytes = max(resident_bytes) - at_rest_bytes
    what = "Memory taken with every door in use"
    yield Comparison(what, grown_bytes, "budget", budget_bytes, cost_at_most=1, unit="B")


def run():
    yield from shim_beside_long_work()
    yield from memory_at_all_doors()
