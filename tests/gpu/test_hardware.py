"""On a real GPU. The last tests need the whole installation; the others only NumPy, numba and numba-cuda."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import scanside
from scanside.runtime.gpu.probe import gpu_problem
from scanside.t1rho.tiles import Stack
from tests.gpu.cases import (
    DTYPES,
    EACH_MODEL,
    EACH_OPTION,
    LAYOUTS,
    TSL_MS,
    Case,
    assert_fits_as_on_the_cpu,
    assert_same,
    hard_signals,
    noise_of,
    on_cpu,
    scan_with_uneven_noise,
    side_by_side,
    stored_scan,
)

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module", autouse=True)
def gpu():
    if reason := gpu_problem(0):
        pytest.skip(reason)
    from scanside.t1rho.gpu.chunks import Gpu

    return Gpu(0, 8, 2**28)


@pytest.fixture
def on_each_device(request):
    pytest.importorskip("pydantic")
    pytest.importorskip("onnxruntime")
    site = request.getfixturevalue("site")
    return lambda job: [site(device=device) or job() for device in ("cuda", "cpu")]


def fit(gpu, signals, fitter):
    return gpu.fit(Stack(signals, None), fitter, noise_of(fitter), side_by_side)


@pytest.mark.parametrize("case", EACH_MODEL + EACH_OPTION, ids=str)
def test_the_maps_have_the_cpus_bits(gpu, case):
    fitter, signals = case.fitter(), hard_signals(case, 1_000_000)
    assert_same(fit(gpu, signals, fitter), on_cpu(signals, fitter))


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [*((dtype, "C") for dtype in DTYPES), *(("i2", each) for each in LAYOUTS), ("c8", "Fortran")],
)
def test_any_dtype_memory_order_and_mask(gpu, dtype, layout):
    assert_fits_as_on_the_cpu(gpu, side_by_side, *stored_scan((101, 99, 33), dtype, layout))


def test_fits_at_once_give_each_voxel_the_bits_that_it_has_alone(gpu):
    """Their maps are more than can be pinned."""
    case = Case("mono")
    fitter, signals = case.fitter(), case.signals(100_003)
    alone = fit(gpu, signals, fitter)
    with ThreadPoolExecutor(4) as pool:
        fits = {
            count: pool.submit(fit, gpu, np.tile(signals, (count, 1)), fitter) for count in (40, 60, 80, 100)
        }
    for count, repeated in fits.items():
        assert_same(repeated.result(), {name: np.tile(values, count) for name, values in alone.items()})


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_read_pinned_maps(gpu):
    case = Case("mono")
    t1rho_ms = fit(gpu, case.signals(100_000), case.fitter())["t1rho_ms"]
    total = np.nansum(t1rho_ms)
    if not (child := os.fork()):
        os._exit(int(np.nansum(t1rho_ms) != total))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("method", ["hybrid", "dl"])
@pytest.mark.parametrize("case", EACH_MODEL, ids=str)
def test_the_whole_fit_runs_there_with_its_network(on_each_device, case, method):
    images = case.signals(2**20).reshape(256, 256, 16, -1)
    options = {"model": case.model, "method": method, "motion": "none"}
    found, expected = on_each_device(lambda: scanside.fit_t1rho(images, TSL_MS, **options))
    assert (found.device, expected.device) == ("cuda:0", "cpu")
    assert_same(found.maps, expected.maps)


@pytest.mark.parametrize("model", ["mono", "biexp", "auto"])
def test_so_does_a_scan_with_a_floor_and_a_noise_map(on_each_device, model):
    images, tsl_ms = scan_with_uneven_noise()
    found, expected = on_each_device(lambda: scanside.fit_t1rho(images, tsl_ms, model=model))
    assert (found.device, found.summary["noise"]["coils"] > 1) == ("cuda:0", True)
    assert_same(found.maps, expected.maps)


def test_the_shim_network_runs_there(on_each_device, capfd):
    if "CUDAExecutionProvider" not in pytest.importorskip("onnxruntime").get_available_providers():
        pytest.skip("this build of ONNX Runtime has no CUDA support")
    rng = np.random.default_rng(0)
    b1 = 1 + 0.3 * rng.standard_normal((24, 24, 8, 2)) @ [1, 1j]
    found, expected = on_each_device(lambda: scanside.design_shim(b1, np.ones((24, 24), bool)))
    assert (found.device, capfd.readouterr().err) == ("cpu, network on cuda:0", "")
    np.testing.assert_allclose(found.shims[0].magnitude, expected.shims[0].magnitude, atol=1e-2)
