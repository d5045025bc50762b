"""The service under load, on loopback: start-up, refusals, a shim's latency, overload and a long run.

A wrong or lost reply stops the benchmark with an assertion.
"""

import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

from benchmarks.harness import Comparison, timed
from benchmarks.loopback import (
    KNEE_SHAPE,
    Call,
    check_health,
    connect,
    dicom_call,
    essence,
    knee_call,
    one_slice,
    repeating,
    shim_call,
)
from scanside import samples
from tests.api.test_service import PAST_A_LIMIT
from tests.api.wire import open_request
from tests.servers import running

MIB = 2**20


def shim_latency(count=500):
    knee, shim = samples.knee(KNEE_SHAPE), shim_call(one_slice())
    loads = {
        "arrays": knee_call(knee),
        "DICOM": dicom_call(knee),
        "DICOM in and out": dicom_call(knee, format="dicom"),
    }
    with running() as server:
        connection, loader, prober = connect(server), connect(server), connect(server)

        def shim_seconds():
            time.sleep(0.01)
            return timed(lambda: shim.answer(connection))

        def probe():
            time.sleep(0.05)
            health_s.append(timed(lambda: check_health(prober)))

        health_s = []
        idle_s = statistics.median(shim_seconds() for _ in range(count // 3))
        for kind, load in loads.items():
            with repeating(lambda load=load: load.answer(loader), probe):
                p99_s = np.percentile([shim_seconds() for _ in range(count)], 99)
            yield Comparison(
                f"A shim's p99 beside knees as {kind}", p99_s, "idle median", idle_s, cost_at_most=10
            )
        yield Comparison(
            "Slowest health check meanwhile", max(health_s), "its median", statistics.median(health_s)
        )


def overload(duration_s=8.0, capacity=4, budget_bytes=256 * MIB):
    """Four times as many clients as the queue has places, which send again at once whatever the reply."""
    call = knee_call(samples.knee((256, 256, 6)))
    with running(max_requests=capacity, memory_budget_bytes=budget_bytes) as server:
        process = psutil.Process(server.process.pid)
        at_rest_bytes = process.memory_info().rss
        expected = essence(*call.send(connect(server)))
        resident_bytes = []

        def watch():
            time.sleep(0.005)
            resident_bytes.append(process.memory_info().rss)

        def goodput(clients):
            answered = []

            def client(connection):
                status, content = call.send(connection)
                if status != 503:
                    assert essence(status, content) == expected
                    answered.append(time.perf_counter())

            with repeating(watch, *(lambda c=c: client(c) for c in map(connect, [server] * clients))):
                time.sleep(duration_s)
            return (len(answered) - 1) / (max(answered) - min(answered))

        peak = max(goodput(clients) for clients in (2, capacity))
        what = "Time per answer at four times capacity"
        yield Comparison(what, 1 / goodput(4 * capacity), "at its peak", 1 / peak, cost_at_most=1.11)
        grown_bytes = max(resident_bytes) - at_rest_bytes
        yield Comparison(
            "Memory taken at four times capacity",
            grown_bytes,
            "budget",
            budget_bytes,
            cost_at_most=1,
            unit="B",
        )


def long_run(count=10_000, clients=4):
    knee, head = samples.knee((48, 48, 2)), samples.head((32, 32, 3))
    large, shim = knee_call(samples.knee((192, 192, 4)), model="biexp"), shim_call(one_slice())
    calls = [
        shim,
        shim_call({"b1": head.b1}, mode="slice"),
        knee_call(knee),
        knee_call(knee, model="biexp"),
        dicom_call(samples.knee((32, 32, 2))),
        shim_call({"b1": head.b1.real}),
        knee_call(knee, modle="mono"),
        Call.of("shim", {"b1": b"\x93NUMPY and no more"}),
        Call(shim.path, shim.headers, shim.body[:-20]),
    ]
    with running() as server:
        process = psutil.Process(server.process.pid)
        expected = [essence(*call.send(connect(server))) for call in calls]

        def client(seed, requests):
            rng, connection = random.Random(seed), connect(server)
            for _ in range(requests):
                if rng.random() < 0.05:  # Abandoned in the upload, or while it is being solved.
                    body = large.body[: rng.choice([len(large.body) // 2, None])]
                    with open_request(server, large.path, large.headers, body, length=len(large.body)):
                        time.sleep(0.02 * rng.random())
                else:
                    index = rng.randrange(len(calls))
                    assert essence(*calls[index].send(connection)) == expected[index]
            connection.close()

        def after(requests):
            with ThreadPoolExecutor(clients) as threads:
                list(
                    threads.map(client, range(requests, requests + clients), [requests // clients] * clients)
                )
            time.sleep(2.5)  # Once idle, it hands freed memory back.
            assert not list((server.folder / "tmp").iterdir())
            return process.memory_info().rss, process.num_threads(), process.num_fds()

        early, late = after(count // 10), after(count - count // 10)
        units = {"Memory": "B", "Threads": "threads", "File handles": "handles"}
        for (what, unit), before, now in zip(units.items(), early, late, strict=True):
            what, peer = f"{what} after {count:,} mixed requests", f"after {count // 10:,}"
            yield Comparison(what, now, peer, before, cost_at_most=1.05, unit=unit)


def refusals(spare_bytes=64 * MIB):
    """The kernel lets the service take less memory than the largest of these would expand to."""
    with running(max_decoded_bytes="32MiB", max_files=100, max_vops=50) as server:
        connection, process = connect(server), psutil.Process(server.process.pid)
        cap_bytes = process.memory_info().data + spare_bytes
        process.rlimit(psutil.RLIMIT_DATA, (cap_bytes, cap_bytes))
        slowest_s = 0
        for make in PAST_A_LIMIT.values():
            call, began = Call.of(*make()), time.perf_counter()
            assert call.send(connection)[0] == 413
            slowest_s = max(slowest_s, time.perf_counter() - began)
        check_health(connection)
    yield Comparison("Slowest refusal of input past a limit", slowest_s, "limit", 1, cost_at_most=1)


def start_up():
    with tempfile.TemporaryDirectory() as cache:
        for what, limit_s in (("the very first start", 30), ("a restart", 5)):
            began = time.perf_counter()
            with running(environment={"NUMBA_CACHE_DIR": cache}):
                ready_s = time.perf_counter() - began
            yield Comparison(f"Ready after {what}", ready_s, "limit", limit_s, cost_at_most=1)


def run():
    for measure in (start_up, refusals, shim_latency, overload, long_run):
        yield from measure()
