"""Which device does a job, and each way that a GPU can fail. The host stands in for the GPU."""

import ctypes
import io
import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("numba_cuda")
pytest.importorskip("pydantic")

from scanside import design_shim, fit_t1rho
from scanside.cli.doctor import doctor
from scanside.errors import DeviceError, SetupError, StoppedError
from scanside.formats.files.incoming import Upload
from scanside.jobs.catalog import JOBS
from scanside.runtime import device
from scanside.runtime.cards import SHIPPED_MODELS, read_card
from scanside.runtime.networks import load_network
from scanside.runtime.run import Run
from scanside.serving.service import Service
from scanside.t1rho import fit
from scanside.t1rho.gpu import choice
from scanside.t1rho.options import T1rhoOptions
from tests.gpu.cases import TSL_MS, Case, agreement
from tests.gpu.stand_in import NumpyChannel, install
from tests.servers import until

IMAGES = Case("biexp").signals(4800).reshape(40, 40, 3, -1)


def fitted(images=IMAGES, **options):
    return fit_t1rho(images, TSL_MS, motion="none", **options)


@pytest.fixture
def gpu(monkeypatch, site):
    """Counts what the GPU is asked to do. `faults` maps a step to what happens in its place."""
    gpu = SimpleNamespace(calls=Counter(), faults={})

    def step(name, work):
        gpu.calls[name] += 1
        return gpu.faults.get(name, work)()

    class Channel(NumpyChannel):
        def __init__(self, *arguments):
            step("allocate", lambda: NumpyChannel.__init__(self, *arguments))

        def run(self, *arguments):
            step("launch", lambda: NumpyChannel.run(self, *arguments))

        def download(self, span):
            step("download", lambda: NumpyChannel.download(self, span))

    def cuda_session(graph, index):
        return step("session", lambda: device._session(graph, "CPUExecutionProvider"))

    install(monkeypatch, Channel)
    monkeypatch.setattr(device, "gpu_problem", lambda index: None)
    monkeypatch.setattr(device, "cuda_session", cuda_session)
    choice._card.cache_clear()
    site(device="auto")
    yield gpu
    choice._card.cache_clear()


@pytest.fixture
def every_job_is_large(monkeypatch):
    monkeypatch.setattr(choice, "_CPU_S_PER_TERM", 1.0)


def broken():
    raise RuntimeError("CUDA_ERROR_ILLEGAL_ADDRESS")


def nothing():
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
    assert agreement(found.maps, expected.maps) > 0.99


@pytest.mark.parametrize("model", ["biexp", "auto"])
@pytest.mark.parametrize("tsl_ms", [(1, 10, 30, 60), (20, 22, 24, 26, 28)], ids=str)
def test_values_that_the_times_leave_open_are_no_fault(gpu, site, tsl_ms, model):
    site(device="cuda")
    rng = np.random.default_rng(0)
    exact = np.exp(-np.array(tsl_ms) / rng.uniform(10, 100, (10, 10, 1)))
    for images in (exact, np.ones_like(exact), rng.rayleigh(size=exact.shape)):
        assert fit_t1rho(images, tsl_ms, model=model, uncertainty=True, motion="none").device == "cuda:0"


def test_a_site_model_for_one_list_of_times_does_not_stop_the_warm_up(gpu, site, tmp_path):
    folder = shutil.copytree(SHIPPED_MODELS / "t1rho-mono", tmp_path / "t1rho-mono")
    card = read_card(folder)
    card.serves["tsl_ms"] = TSL_MS.tolist()
    (folder / "card.json").write_text(card.model_dump_json())
    site(device="cuda", models=tmp_path)
    fit.warm_up()
    assert fitted().device == "cuda:0"


def test_under_auto_a_small_job_does_not_even_look_for_a_gpu(gpu, monkeypatch):
    monkeypatch.setattr(device, "gpu_problem", lambda index: broken())
    assert fitted().device == design_shim(np.tile([1, 1j], (8, 8, 2)), np.ones((8, 8), bool)).device == "cpu"
    assert not gpu.calls


def test_under_auto_a_middling_job_goes_only_to_a_kernel_that_is_ready(gpu, monkeypatch):
    monkeypatch.setattr(choice, "_WORTH_LAUNCHING_S", 0)
    assert (fitted().device, gpu.calls) == ("cpu", {})
    fit.warm_up()
    assert [fitted(model=name).device for name in ("mono", "stretched", "biexp")] == ["cuda:0"] * 3
    assert fitted(uncertainty=True).device == "cpu"


@pytest.mark.parametrize(("setting", "where"), [("auto", "cpu"), ("cuda", "cpu, network on cuda:0")])
def test_what_the_kernel_does_not_cover_runs_on_the_cpu(gpu, site, every_job_is_large, setting, where):
    site(device=setting)
    result = fitted(method="rnls")
    assert (result.device, result.cpu_fallback, gpu.calls["launch"]) == (where, "uncovered", 0)
    assert "spatial penalty" in result.warnings[-1]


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


@pytest.mark.parametrize("step", ["session", "launch"])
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


@pytest.mark.parametrize(("answer", "cause"), [(broken, "ILLEGAL"), (lambda: [np.ones((1, 32))], "differs")])
def test_under_cuda_a_network_must_run_and_match_the_cpu(gpu, site, answer, cause):
    layers = fit.Fitter(fit.Protocol(TSL_MS), T1rhoOptions(), is_complex=False).networks[0].layers
    site(device="cuda")
    gpu.faults["session"] = lambda: SimpleNamespace(run=lambda names, inputs: answer())
    with pytest.raises(DeviceError, match=cause):
        load_network("t1rho-mono").run("voxels", signals=np.ones((6, 32), np.float32), **layers)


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
    ("library", "package", "cause"),
    [
        (no_driver, "numba_cuda", "no NVIDIA driver"),
        (driver(), None, "Install the `gpu` extra"),
        (driver(code=100), "numba_cuda", "CUDA error 100"),
        (driver(gpus=0), "numba_cuda", "there is no GPU 0"),
    ],
)
def test_without_a_gpu_auto_is_silent_and_cuda_names_the_cause(
    monkeypatch, site, every_job_is_large, library, package, cause
):
    monkeypatch.setattr(device, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": library}))
    monkeypatch.setattr(device, "find_spec", lambda name: package)
    monkeypatch.setattr(device, "gpu_problem", device.gpu_problem.__wrapped__)
    site(device="auto")
    result = fitted()
    assert (result.device, result.cpu_fallback) == ("cpu", None)
    site(device="cuda")
    for method in ("hybrid", "nls"):
        with pytest.raises(SetupError, match=cause):
            fitted(method=method)
