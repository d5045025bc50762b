"""The service as a gateway uses it: from plain threads, with no HTTP."""

import shutil
import threading
from concurrent.futures import as_completed
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pynvml
import pytest

from scanside.errors import BusyError, DeviceError, LimitError, SetupError, StoppedError
from scanside.formats.files.incoming import Upload
from scanside.runtime.cards import SHIPPED_MODELS
from scanside.runtime.pool import shared_pool
from scanside.serving.service import Service
from tests.servers import until
from tests.serving.stand_in import JOBS, SLOW, URGENT, Orders

FOREVER = Orders(seconds=600)


@contextmanager
def started(*gateways, jobs=JOBS):
    service = Service(gateways, jobs)
    service.start()
    try:
        yield service
    finally:
        service.stop()


def submit(ticket, orders):
    return ticket.solve({"data": [Upload("a", b"abc")]}, orders, lambda result: result.encode().chunks)


def run(service, job, orders, **limits):
    with service.admit(job, door="test", **limits) as ticket:
        return submit(ticket, orders).result(60)


def sample(service, name, **labels):
    return service.metrics.registry.get_sample_value(f"scanside_{name}", labels)


def test_a_job_is_solved_counted_and_forgotten():
    with started() as service:
        assert run(service, SLOW, Orders()) == [b"abc"]
        assert sample(service, "requests_total", kind="slow", door="test", outcome="ok") == 1
        assert sample(service, "stage_seconds_count", kind="slow", stage="sleep") == 1
        assert (service.tickets, service.admission.claimed_bytes) == ([], 0)


def test_an_urgent_job_passes_running_and_queued_work():
    with started() as service, ExitStack() as stack:
        tickets = [stack.enter_context(service.admit(SLOW, door="test")) for _ in range(4)]
        slow = [submit(ticket, FOREVER) for ticket in tickets]
        until(lambda: any(ticket.progress[1] > 0 for ticket in tickets))
        assert run(service, URGENT, Orders(seconds=0.03)) == [b"abc"]
        assert not any(work.done() for work in slow)
        until(lambda: sample(service, "queue", kind="slow", state="queued") == 2)


def test_a_short_urgent_job_passes_any_number_of_long_ones():
    with started() as service, ExitStack() as stack:
        count = shared_pool().threads + 2
        tickets = [stack.enter_context(service.admit(URGENT, door="test")) for _ in range(count)]
        long = [submit(ticket, FOREVER) for ticket in tickets]
        until(lambda: all(ticket.progress[1] > 0 for ticket in tickets))
        assert run(service, URGENT, Orders(seconds=0.03)) == [b"abc"]
        assert not any(work.done() for work in long)


def test_an_upload_that_barely_starts_holds_barely_any_memory(site):
    site(memory_budget_bytes=10**6)
    with started() as service, service.admit(SLOW, door="test", announced_bytes=800_000) as stalled:
        stalled.count_received(1000)
        assert (service.admission.claimed_bytes, stalled.progress) == (4000, ("", 1000, 800_000))
        with service.admit(SLOW, door="test", announced_bytes=500_000) as other:
            other.count_received(500_000)
            assert submit(other, Orders(memory_bytes=390_000)).result(60) == [b"abc"]
            with pytest.raises(BusyError):
                stalled.count_received(100_000)


def test_leaving_stops_the_work_and_only_then_frees_its_memory():
    with started() as service:
        with service.admit(SLOW, door="test") as ticket:
            work = submit(ticket, Orders(seconds=600, memory_bytes=1000))
            until(lambda: ticket.progress[1] > 0)
            assert service.admission.claimed_bytes == 1000
        until(lambda: service.admission.claimed_bytes == 0)
        assert isinstance(work.exception(0), StoppedError)


def test_requests_that_each_need_more_memory_take_turns_within_the_budget(site):
    site(memory_budget_bytes=10**6)
    orders = Orders(seconds=0.1, memory_bytes=400_000, more_bytes=400_000)
    with started() as service, ExitStack() as stack:
        tickets = [stack.enter_context(service.admit(SLOW, door="test")) for _ in range(2)]
        works = {submit(ticket, orders): ticket for ticket in tickets}
        for work in as_completed(works, 60):
            assert work.result() == [b"abc"]
            assert works[work].claim.working_bytes == service.admission.claimed_bytes == 800_000
            works[work].claim.release()
        with pytest.raises(LimitError, match="needs 1"):
            run(service, SLOW, Orders(memory_bytes=500_000, more_bytes=500_000))


def test_a_deadline_stops_the_work():
    with started() as service, pytest.raises(StoppedError, match="deadline"):
        run(service, SLOW, FOREVER, timeout_s=0.05)


def test_work_that_outlasts_the_drain_is_told_to_come_again(site):
    site(drain_delay_s=0, drain_timeout_s=0.1)
    with started() as service:
        with service.admit(SLOW, door="test") as ticket:
            work = submit(ticket, FOREVER)
            service.drain()
            assert service.status == "draining"
            assert isinstance(work.exception(60), BusyError)
        with pytest.raises(BusyError, match="shutting down"):
            service.admit(SLOW, door="test")


def test_a_device_fault_turns_readiness_off_for_good():
    with started() as service:
        with pytest.raises(DeviceError):
            run(service, SLOW, Orders(fault="device"))
        assert (service.status, sample(service, "ready")) == ("failed", 0)
        with pytest.raises(DeviceError, match="restart"):
            service.admit(URGENT, door="test")


def test_gateways_open_before_readiness_and_close_on_the_drain():
    seen, may_open = [], threading.Event()

    @contextmanager
    def gateway(service):
        may_open.wait(60)
        seen.append(service.status)
        yield
        seen.append((service.status, run(service, SLOW, Orders())))

    with started(gateway) as service, service.admit(SLOW, door="test") as ticket:
        early = submit(ticket, Orders())
        assert (service.status, early.done()) == ("starting", False)
        may_open.set()
        assert (early.result(60), service.status) == ([b"abc"], "ready")
    assert seen == ["starting", ("draining", [b"abc"])]


def test_a_sites_model_replaces_the_shipped_one_and_a_damaged_one_stops_the_start(site, tmp_path):
    folder = shutil.copytree(SHIPPED_MODELS / "t1rho-mono", tmp_path / "t1rho-mono")
    site(models=tmp_path)
    with started() as service:
        until(lambda: service.status == "ready")
        assert [model.name for model in service.models if model.source == "site"] == ["t1rho-mono"]

    next(folder.glob("*.onnx")).write_bytes(b"damaged")
    site(models=tmp_path)
    with started() as service:
        until(lambda: service.status == "failed")
        assert isinstance(service.start_error, SetupError)
        assert str(folder) in str(service.start_error)


def test_gpu_gauges_report_what_the_driver_gives(monkeypatch):
    def unsupported(gpu):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    driver = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetMemoryInfo": lambda gpu: SimpleNamespace(used=100 + gpu, total=800),
        "nvmlDeviceGetUtilizationRates": lambda gpu: unsupported(gpu) if gpu else SimpleNamespace(gpu=40),
        "nvmlDeviceGetTemperature": lambda gpu, sensor: 61,
    }
    for name, function in driver.items():
        monkeypatch.setattr(pynvml, name, function)
    service = Service(jobs=JOBS)
    assert sample(service, "gpu_memory_used_bytes", gpu="1") == 101
    assert sample(service, "gpu_temperature_celsius", gpu="0") == 61
    assert [sample(service, "gpu_load_ratio", gpu=gpu) for gpu in "01"] == [0.4, None]
