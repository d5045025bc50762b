"""On a real GPU. The last tests need the whole installation; the others only NumPy, numba and numba-cuda."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import scanside
from scanside.t1rho.tiles import Stack
from tests.gpu.cases import (
    EACH_MODEL,
    EACH_OPTION,
    TSL_MS,
    Case,
    agreement,
    missing_gpu,
    noise_of,
    on_cpu,
    well_determined,
)

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module", autouse=True)
def gpu():
    if reason := missing_gpu():
        pytest.skip(reason)
    from scanside.t1rho.gpu.chunks import Gpu

    return Gpu(0)


@pytest.fixture
def on_each_device(request):
    pytest.importorskip("pydantic")
    pytest.importorskip("onnxruntime")
    site = request.getfixturevalue("site")
    return lambda job: [site(device=device) or job() for device in ("cuda", "cpu")]


def fit(gpu, signals, fitter):
    with ThreadPoolExecutor(12) as pool:
        return gpu.fit(
            Stack(signals, None), fitter, noise_of(fitter), lambda work, spans: list(pool.map(work, spans))
        )


@pytest.mark.parametrize("case", EACH_MODEL + EACH_OPTION, ids=str)
def test_the_maps_match_the_cpus(gpu, case):
    fitter, signals = case.fitter(), case.signals(200_000)
    gpu.check(fitter, noise_of(fitter))
    found, expected = fit(gpu, signals, fitter), on_cpu(signals, fitter)
    assert agreement(found, expected, well_determined(signals, case)) >= 0.999


def test_overlapping_chunks_give_each_voxel_the_bits_that_it_has_alone(gpu):
    case = Case("mono")
    fitter, signals = case.fitter(), case.signals(100_003)
    alone, repeated = fit(gpu, signals, fitter), fit(gpu, np.tile(signals, (100, 1)), fitter)
    for name, values in alone.items():
        np.testing.assert_array_equal(repeated[name], np.tile(values, 100))


@pytest.mark.parametrize("method", ["hybrid", "dl"])
@pytest.mark.parametrize("case", EACH_MODEL, ids=str)
def test_the_whole_fit_runs_there_with_its_network(on_each_device, case, method):
    signals = case.signals(2**20)
    images = signals.reshape(256, 256, 16, -1)
    options = {"model": case.model, "method": method, "motion": "none"}
    found, expected = on_each_device(lambda: scanside.fit_t1rho(images, TSL_MS, **options))
    assert (found.device, expected.device) == ("cuda:0", "cpu")
    voxels = well_determined(signals, case).reshape(images.shape[:-1])
    assert agreement(found.maps, expected.maps, voxels) >= 0.999


def test_the_shim_network_runs_there(on_each_device):
    rng = np.random.default_rng(0)
    b1 = 1 + 0.3 * rng.standard_normal((24, 24, 8, 2)) @ [1, 1j]
    found, expected = on_each_device(lambda: scanside.design_shim(b1, np.ones((24, 24), bool)))
    assert found.device == "cpu, network on cuda:0"
    np.testing.assert_allclose(found.shims[0].magnitude, expected.shims[0].magnitude, atol=1e-2)
