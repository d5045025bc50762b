"""The CUDA kernel, as far as it can be checked without a GPU. Needs only NumPy, numba and numba-cuda."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

import numba
from cuda.bindings import nvjitlink
from numba import cuda

import scanside
from benchmarks.gpu import torch_fit
from scanside.errors import DeviceError
from scanside.runtime.simd.cuda import compiled
from scanside.t1rho.gpu.chunks import Gpu
from scanside.t1rho.kernels.scaling import normalise
from scanside.t1rho.noise_model import Noise
from scanside.t1rho.protocol import Protocol
from scanside.t1rho.status import Status
from scanside.t1rho.tiles import Stack
from tests.gpu.cases import EACH_MODEL, EACH_OPTION, SIGMA, TSL_MS, Case, agreement, in_turn, noise_of, on_cpu
from tests.gpu.stand_in import HostChannel, NumpyChannel, install

EVERYTHING = [Case("stretched", "rician", regularised=True), Case("auto", uncertainty=True, is_complex=True)]


def python(*arguments, **variables):
    paths = os.pathsep.join(
        str(Path(file).parents[up]) for file, up in ((scanside.__file__, 1), (__file__, 2))
    )
    environment = os.environ | {"PYTHONPATH": paths} | variables
    return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)


def assembled(ptx, architecture):
    linker = nvjitlink.create(1, [f"-arch={architecture}"])
    nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx.encode(), len(ptx), "kernel")
    nvjitlink.complete(linker)
    size = nvjitlink.get_linked_cubin_size(linker)
    nvjitlink.destroy(linker)
    return size


@pytest.mark.parametrize("capability", [(7, 5), (9, 0)], ids=["sm_75", "sm_90"])
@pytest.mark.parametrize("case", EACH_MODEL + EVERYTHING, ids=str)
def test_kernels_assemble_with_no_float64_and_no_state_in_memory(case, capability, monkeypatch):
    launches = []

    class Recording(NumpyChannel):
        def run(self, program, arrays, constants):
            launches.append((compiled(program, **constants), numba.typeof(arrays)))
            super().run(program, arrays, constants)

    install(monkeypatch, Recording)
    Gpu(0).check(fitter := case.fitter(), noise_of(fitter))
    assert len(launches) == 2
    architecture = "sm_{}{}".format(*capability)
    for kernel, arrays in launches:
        ptx, _ = cuda.compile_ptx(kernel.py_func, numba.void(numba.int64, arrays), cc=capability)
        assert f".target {architecture}" in ptx
        assert "fma.rn.f32" in ptx
        assert not re.findall(r"\.f64|\.local|\.approx|\.ftz|\bcall\b", ptx)
        assert assembled(ptx, architecture) > 0


def test_the_compiler_keeps_the_product_with_zero_that_finds_nan():
    column = numba.float32[:, ::1]
    signature = numba.void(numba.int64, numba.types.Tuple([column, numba.types.Tuple([column])]))
    ptx, _ = cuda.compile_ptx(compiled(normalise).py_func, signature, cc=(9, 0))
    assert re.search(r"fma\.rn\.f32\s+%f\d+, %f\d+, 0f00000000, %f\d+;", ptx)


def test_the_known_signals_expose_a_kernel_that_misses_nan(monkeypatch):
    class Blind(NumpyChannel):
        def upload(self, span):
            self.memory[span] = np.nan_to_num(self.host[span], posinf=np.inf)

    install(monkeypatch, Blind)
    with pytest.raises(DeviceError, match="known signals"):
        Gpu(0).check(Case("mono").fitter(), Noise(SIGMA))


def test_under_the_simulator_each_model_matches_the_cpu():
    lines = python("-m", "tests.gpu.simulated", NUMBA_ENABLE_CUDASIM="1").splitlines()
    assert lines == [f"{case} 1.0" for case in EACH_MODEL]


@pytest.mark.parametrize("case", EACH_MODEL + EACH_OPTION, ids=str)
def test_a_threads_instructions_match_the_cpu_kernel(case, monkeypatch):
    install(monkeypatch, HostChannel)
    gpu, fitter, signals = Gpu(0), case.fitter(), case.signals(6000)
    gpu.check(fitter, noise_of(fitter))
    assert (
        agreement(gpu.fit(Stack(signals, None), fitter, noise_of(fitter), in_turn), on_cpu(signals, fitter))
        >= 0.999
    )


@pytest.mark.parametrize("order", "CF")
def test_a_masked_stack_larger_than_the_memory_goes_through_in_chunks(order, monkeypatch):
    install(monkeypatch, HostChannel, floats=2**12)
    case = Case("mono")
    images = np.array(1000 * case.signals(9000).reshape(30, 30, 10, -1), np.int16, order=order)
    images[3] = 0
    mask = np.random.default_rng(0).random(images.shape[:-1]) < 0.7
    mask[10:20, :, 2:8], mask[20:] = False, True
    stack = Stack(images, mask)
    with ThreadPoolExecutor(12) as pool:
        flat = Gpu(0).fit(stack, case.fitter(), Noise(SIGMA), lambda work, spans: list(pool.map(work, spans)))
    maps = {name: stack.volume(values) for name, values in flat.items()}
    for name, expected in on_cpu(images[mask], case.fitter()).items():
        np.testing.assert_allclose(maps[name][mask], expected, rtol=1e-4)
    assert (maps["status"][~mask] == Status.NOT_FITTED).all()
    assert np.isnan(maps["t1rho_ms"][~mask]).all()


@pytest.mark.parametrize("row", range(8))
def test_the_known_signals_expose_an_error_in_any_one_map(row, monkeypatch):
    class Skewed(NumpyChannel):
        def run(self, program, arrays, constants):
            super().run(program, arrays, constants)
            if constants:
                arrays[0][row] = 1.003 * arrays[0][row] + (row == 7)

    install(monkeypatch, Skewed)
    with pytest.raises(DeviceError, match="known signals"):
        Gpu(0).check(Case("stretched", uncertainty=True).fitter(), Noise(SIGMA))


@pytest.mark.parametrize("case", EACH_MODEL, ids=str)
def test_the_benchmarks_peer_really_finds_the_minima(case):
    pytest.importorskip("torch")
    signals, (model,) = case.signals(500), case.signal_models
    found = model.signal(torch_fit(model, signals, "cpu").T[..., None], Protocol(TSL_MS))
    nrmsr = np.linalg.norm(found - signals, axis=1) / np.linalg.norm(signals, axis=1)
    assert np.mean(nrmsr < 1.01 * on_cpu(signals, case.fitter())["nrmsr"]) > 0.9


def test_the_gpu_tests_and_benchmark_need_no_other_package():
    script = (
        "import sys, benchmarks.gpu, scanside.t1rho.gpu.chunks, tests.conftest, tests.gpu.test_hardware\n"
        "print({'pydantic', 'fastapi', 'onnxruntime', 'nibabel', 'torch'} & set(sys.modules))"
    )
    assert python("-c", script).strip() == "set()"
