"""Which device does a job, and each way that a GPU can fail. The host stands in for the GPU."""

import ctypes
import io
import itertools
import shutil
import timeit
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("numba_cuda")
pytest.importorskip("pydantic")

from fastapi.testclient import TestClient

from scanside import design_shim, fit_t1rho
from scanside.api.app import create_app
from scanside.cli.doctor import doctor
from scanside.errors import DeviceError, SetupError, StoppedError
from scanside.formats.files.incoming import Upload
from scanside.jobs.catalog import JOBS
from scanside.runtime import device
from scanside.runtime.cards import SHIPPED_MODELS, read_card
from scanside.runtime.gpu import probe
from scanside.runtime.run import Run
from scanside.serving.service import Service
from scanside.t1rho import fit
from scanside.t1rho.gpu import choice, costs
from scanside.t1rho.network import LAYER_INPUTS
from scanside.t1rho.options import T1rhoOptions
from tests.gpu.cases import TSL_MS, Case, assert_same, scan_with_uneven_noise
from tests.gpu.stand_in import install
from tests.servers import npy, until

IMAGES = Case("biexp").signals(4800).reshape(40, 40, 3, -1)


def fitted(images=IMAGES, **options):
    return fit_t1rho(images, TSL_MS, motion="none", **options)


@pytest.fixture
def gpu(monkeypatch, site):
    """The stand-in driver, with ONNX Runtime's sessions as one more of its steps."""
    driver = install(monkeypatch)

    def cuda_session(graph, index):
        return driver.step("session", lambda: device._session(graph, "CPUExecutionProvider"))

    monkeypatch.setattr(probe, "installation_problem", lambda: None)
    monkeypatch.setattr(probe, "gpu_problem", lambda index: None)
    monkeypatch.setattr(device, "cuda_session", cuda_session)
    monkeypatch.setattr(costs, "TRIAL_VALUES", 2**15)
    choice._card.cache_clear()
    site(device="auto")
    yield driver
    choice._card.cache_clear()


def measuring(monkeypatch, cpu, gpu):
    """Each kernel is timed on the CPU, then on the GPU."""
    answers = itertools.cycle([costs.Cost(*cpu), costs.Cost(*gpu)])
    monkeypatch.setattr(costs, "measure", lambda fit, signals: next(answers))


@pytest.fixture
def every_job_is_large(monkeypatch):
    monkeypatch.setattr(choice, "_SMALL_VALUES", 0)
    monkeypatch.setattr(choice, "_forecast_s", lambda *fit: 1e3)
    measuring(monkeypatch, cpu=(1, 0, 0), gpu=(0, 0, 0))


def broken(*work):
    raise RuntimeError("CUDA_ERROR_ILLEGAL_ADDRESS")


def nothing(work):
    pass


FAULTS = {
    "no memory": ("allocate", broken, "ILLEGAL_ADDRESS"),
    "launch raises": ("launch", broken, "ILLEGAL_ADDRESS"),
    "launch does nothing": ("launch", nothing, "differ from the CPU"),
    "download raises": ("download", broken, "ILLEGAL_ADDRESS"),
    "download does nothing": ("download", nothing, "differ from the CPU"),
}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model": "auto", "uncertainty": True},
        {"model": "biexp", "method": "dl"},
        {"model": "stretched", "method": "nls", "noise": "rician", "bounds": "beta=0.7:0.9"},
        {"model": "biexp", "method": "rnls", "spatial_weight": 0, "preset": "ultrafast"},
    ],
    ids=str,
)
def test_under_cuda_even_a_small_fit_runs_there_and_matches(gpu, site, options):
    site(device="cpu")
    expected = fitted(**options)
    assert (expected.device, gpu.calls) == ("cpu", {})
    site(device="cuda:1")
    found = fitted(**options)
    assert (found.device, found.cpu_fallback, found.warnings) == ("cuda:1", None, expected.warnings)
    assert_same(found.maps, expected.maps)


def test_so_does_a_scan_with_a_floor_and_a_noise_map(gpu, site):
    images, tsl_ms = scan_with_uneven_noise()
    expected = fit_t1rho(images, tsl_ms)
    assert (expected.device, expected.summary["noise"]["coils"] > 1) == ("cpu", True)
    assert np.divide(*expected.summary["noise"]["sigma_range"]) < 0.7
    site(device="cuda")
    found = fit_t1rho(images, tsl_ms)
    assert found.device == "cuda:0"
    assert_same(found.maps, expected.maps)


def test_a_site_model_for_one_list_of_times_does_not_stop_the_warm_up(gpu, site, tmp_path):
    folder = shutil.copytree(SHIPPED_MODELS / "t1rho-mono", tmp_path / "t1rho-mono")
    card = read_card(folder)
    card.serves["tsl_ms"] = TSL_MS.tolist()
    (folder / "card.json").write_text(card.model_dump_json())
    site(device="cuda", models=tmp_path)
    fit.warm_up()
    assert fitted().device == "cuda:0"


def test_under_auto_a_small_job_does_not_even_look_for_a_gpu(gpu, monkeypatch):
    monkeypatch.setattr(probe, "gpu_problem", broken)
    assert fitted().device == design_shim(np.tile([1, 1j], (8, 8, 2)), np.ones((8, 8), bool)).device == "cpu"
    assert not gpu.calls


def test_under_auto_a_ready_kernel_gets_the_fits_that_it_was_timed_to_be_quicker_at(gpu, monkeypatch):
    measuring(monkeypatch, cpu=(0, 0, 1), gpu=(6 * 1000, 1, 0))
    assert (fitted().device, gpu.calls) == ("cpu", {})
    fit.warm_up()
    assert [fitted(model=name).device for name in ("mono", "stretched", "biexp")] == ["cuda:0"] * 3
    assert fitted(noise_coils=4).device == "cuda:0"
    assert fitted(IMAGES[:9]).device == fitted(mask=np.indices((40, 40, 3))[0] < 12).device == "cpu"
    assert fitted(uncertainty=True).device == "cpu"


def test_under_auto_a_kernel_is_readied_once_the_cpu_has_spent_as_long(gpu, every_job_is_large, monkeypatch):
    monkeypatch.setattr(choice, "_forecast_s", lambda *fit: 0.4 * choice._FIRST_SETUP_S)
    assert [fitted().device for _ in range(4)] == ["cpu", "cpu", "cuda:0", "cuda:0"]


def test_costs_are_those_of_the_timed_device(monkeypatch):
    clock = SimpleNamespace(s=0.0)

    def work(stack):
        clock.s += 3e-4 + 2e-9 * stack.size + 5e-9 * stack.fitted * 6

    monkeypatch.setattr(costs, "repeat", partial(timeit.repeat, timer=lambda: clock.s))
    np.testing.assert_allclose(
        costs.measure(work, np.ones((2048, 6), np.int8)), (3e-4, 2e-9, 5e-9), rtol=0.25
    )


def test_under_auto_real_timings_give_a_choice_and_no_fault(gpu, monkeypatch):
    monkeypatch.setattr(choice, "_SMALL_VALUES", 0)
    monkeypatch.setattr(choice, "_FIRST_SETUP_S", 0)
    first, second = fitted(), fitted()
    assert (first.device, second.cpu_fallback) == ("cuda:0", None)
    assert_same(first.maps, second.maps)


@pytest.mark.parametrize("setting", ["auto", "cuda"])
def test_the_network_that_chooses_neighbours_runs_on_the_gpu(gpu, site, every_job_is_large, setting):
    site(device=setting)
    result = fitted(method="rnls")
    assert (result.device, result.cpu_fallback, gpu.calls["launch"]) == ("cpu, network on cuda:0", None, 0)


@pytest.mark.parametrize("answer", [broken, lambda: [np.ones(1)]], ids=["fails", "differs"])
def test_under_auto_the_cpu_takes_that_network_over_from_a_faulty_gpu(gpu, site, answer):
    gpu.faults["session"] = lambda work: SimpleNamespace(run=lambda names, inputs: answer())
    found = fitted(method="rnls")
    assert (found.device, gpu.calls["session"]) == ("cpu", 1)
    site(device="cpu")
    assert_same(found.maps, fitted(method="rnls").maps)


@pytest.mark.parametrize("has_served", [False, True], ids=["at once", "later"])
@pytest.mark.parametrize(("step", "fault", "cause"), FAULTS.values(), ids=FAULTS)
def test_under_auto_a_fault_gives_the_cpus_maps(
    gpu, site, every_job_is_large, step, fault, cause, has_served
):
    if has_served and step != "allocate":
        assert fitted(2 * IMAGES).device == "cuda:0"
    gpu.faults[step] = fault
    found = fitted()
    assert (found.device, found.cpu_fallback) == ("cpu", "fault")
    assert cause in found.warnings[-1]

    gpu.faults.clear()
    gpu.calls.clear()
    assert (fitted().cpu_fallback, gpu.calls) == ("fault", {})
    site(device="cpu")
    for name, expected in fitted().maps.items():
        np.testing.assert_array_equal(found.maps[name], expected)


@pytest.mark.parametrize(("step", "fault", "cause"), FAULTS.values(), ids=FAULTS)
def test_under_cuda_a_fault_fails_the_request(gpu, site, step, fault, cause):
    site(device="cuda")
    gpu.faults[step] = fault
    with pytest.raises(DeviceError, match=cause):
        fitted()


def test_a_cancelled_request_is_no_fault(gpu, every_job_is_large):
    run = Run()
    run.progress = lambda stage, done, total: stage == "fit" and run.cancelled.set()
    with pytest.raises(StoppedError):
        fit.fit(np.tile(IMAGES, (8, 1, 1, 1)), TSL_MS, T1rhoOptions(motion="none"), run)
    assert fitted().device == "cuda:0"


@pytest.fixture
def service(gpu):
    service = Service(jobs={"t1rho": JOBS["t1rho"]})
    yield service
    service.stop()


def served(service):
    np.save(file := io.BytesIO(), IMAGES)
    with service.admit(JOBS["t1rho"], door="test") as ticket:
        parts = {"images": [Upload("images.npy", file.getvalue())]}
        options = JOBS["t1rho"].options.parse({"tsl_ms": TSL_MS, "motion": "none"})
        return ticket.solve(parts, options, lambda result: result).result(60)


@pytest.mark.parametrize("step", ["allocate", "launch"])
def test_under_auto_the_service_outlives_a_broken_gpu_and_counts_it(gpu, service, every_job_is_large, step):
    gpu.faults[step] = broken
    service.start()
    assert (served(service).device, service.status) == ("cpu", "ready")
    count = service.metrics.registry.get_sample_value("scanside_cpu_fallbacks_total", {"reason": "fault"})
    assert count == 1


def test_under_cuda_a_gpu_with_wrong_answers_stops_the_start(gpu, site, service):
    site(device="cuda")
    gpu.faults["launch"] = nothing
    service.start()
    until(lambda: service.status != "starting")
    assert "differ from the CPU" in str(service.start_error)


def test_under_cuda_a_later_fault_turns_readiness_off(gpu, site, service):
    site(device="cuda")
    service.start()
    assert (served(service).device, service.status) == ("cuda:0", "ready")
    gpu.faults["download"] = broken
    with pytest.raises(DeviceError):
        served(service)
    assert service.status == "failed"


def test_pinned_memory_comes_out_of_the_services_budget(gpu, site):
    site(device="cuda", memory_budget_bytes=2**30)
    service = Service(jobs={"t1rho": JOBS["t1rho"]})
    service.start()
    try:
        assert served(service).device == "cuda:0"
        assert 0 < sum(gpu.pinned.values()) <= 2**30 - service.admission.budget_bytes == 2**27
    finally:
        service.stop()


def test_an_upload_lands_in_pinned_memory_and_goes_up_from_there(gpu, site, service, monkeypatch):
    site(device="cuda")
    monkeypatch.setattr(choice, "_SMALL_VALUES", 0)
    service.start()
    service.warm.wait(300)
    lent, sources, lend, on_host = [], [], choice.upload_memory, gpu.on_host
    monkeypatch.setattr(choice, "upload_memory", lambda size: lent.append(lend(size)) or lent[-1])
    gpu.on_host = lambda address, size: sources.append(address) or on_host(address, size)
    mask = np.random.default_rng(0).random(IMAGES.shape[:-1]) < 0.9
    files = {"mask": ("mask.npy", npy(mask)), "images": ("images.npy", npy(IMAGES))}
    fields = {"tsl_ms": ",".join(map(str, TSL_MS)), "motion": "none", "format": "npz"}
    reply = TestClient(create_app(service), "http://localhost").post("/v1/t1rho", files=files, data=fields)
    start = np.frombuffer(lent[0], np.uint8).ctypes.data
    assert any(0 <= address - start < len(lent[0]) for address in sources)
    site(device="cpu")
    np.testing.assert_equal(JOBS["t1rho"].from_npz(reply.content).maps, fitted(mask=mask).maps)


@pytest.mark.parametrize(("answer", "cause"), [(broken, "ILLEGAL"), (lambda: [np.ones((1, 32))], "differs")])
def test_under_cuda_a_network_must_run_and_match_the_cpu(gpu, site, answer, cause):
    site(device="cuda")
    gpu.faults["session"] = lambda work: SimpleNamespace(run=lambda names, inputs: answer())
    session, _ = device.open_session((SHIPPED_MODELS / "t1rho-mono/voxels.onnx").read_bytes(), wants_gpu=True)
    shapes = [(12, 6), (12, 1), (12, 12), (12, 1), (1, 12), (1, 1), (6, 32)]
    inputs = {
        name: np.ones(shape, np.float32)
        for name, shape in zip((*LAYER_INPUTS, "signals"), shapes, strict=True)
    }
    with pytest.raises(DeviceError, match=cause):
        session.run(None, inputs)


def test_onnx_runtime_does_not_warn_of_plugins(capfd):
    with suppress(SetupError):
        device.cuda_session((SHIPPED_MODELS / "t1rho-mono/voxels.onnx").read_bytes(), 0)
    assert "plugin" not in capfd.readouterr().err


def test_under_cuda_the_shim_says_where_its_network_ran(gpu, site):
    site(device="cuda")
    assert design_shim(np.tile([1, 1j], (8, 8, 2)), np.ones((8, 8), bool)).device == "cpu, network on cuda:0"


def test_the_doctor_tries_the_gpu_even_under_auto(gpu, capsys):
    doctor()
    assert "cuda:0 agrees with the CPU" in capsys.readouterr().out
    choice._card.cache_clear()
    gpu.faults["launch"] = nothing
    with pytest.raises(SetupError, match=r"failed: gpu\."):
        doctor()


def driver(code=0, gpus=1):
    def count(into):
        into._obj.value = gpus
        return 0

    return lambda name: SimpleNamespace(cuInit=lambda flags: code, cuDeviceGetCount=count)


def no_driver(name):
    raise OSError(name)


@pytest.mark.parametrize(
    ("library", "package", "numpy", "cause"),
    [
        (no_driver, "numba_cuda", "2.4.6", "no NVIDIA driver"),
        (driver(), None, "2.4.6", "Install the `gpu` extra"),
        (driver(), "numba_cuda", "2.5.0rc1", "cannot use NumPy 2.5.0rc1. Run `pip install"),
        (driver(code=100), "numba_cuda", "2.4.6", "CUDA error 100"),
        (driver(gpus=0), "numba_cuda", "2.4.6", "there is no GPU 0"),
    ],
)
def test_without_a_gpu_auto_is_silent_and_cuda_names_the_cause(
    monkeypatch, site, every_job_is_large, library, package, numpy, cause
):
    monkeypatch.setattr(probe, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": library}))
    monkeypatch.setattr(probe, "find_spec", lambda name: package)
    monkeypatch.setattr(probe, "np", SimpleNamespace(lib=np.lib, __version__=numpy))
    for name in ("installation_problem", "gpu_problem"):
        monkeypatch.setattr(probe, name, getattr(probe, name).__wrapped__)
    site(device="auto")
    result = fitted()
    assert (result.device, result.cpu_fallback) == ("cpu", None)
    site(device="cuda")
    for method in ("hybrid", "nls"):
        with pytest.raises(SetupError, match=cause):
            fitted(method=method)
