"""The CUDA kernels, as far as they can be checked without a GPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

import scanside
from benchmarks.gpu import torch_fit
from scanside.runtime.simd.cuda import machine_code, ptx
from scanside.runtime.simd.tracing import leaves
from scanside.t1rho.fitter import Fitter
from scanside.t1rho.gpu.chunks import Gpu
from scanside.t1rho.noise_model import Noise
from scanside.t1rho.options import T1rhoOptions
from scanside.t1rho.protocol import Protocol
from scanside.t1rho.tiles import Stack
from tests.gpu.cases import (
    EACH_MODEL,
    EACH_OPTION,
    SIGMA,
    TSL_MS,
    Case,
    assert_same,
    hard_signals,
    in_turn,
    noise_of,
    on_cpu,
)
from tests.gpu.stand_in import OneLaneDriver, install


def with_network(model):
    return Fitter(Protocol(TSL_MS), T1rhoOptions(model=model), is_complex=False)


@pytest.mark.parametrize(
    ("fitter", "dtype", "capability"),
    [
        (lambda: with_network("mono"), np.int16, (7, 5)),
        (lambda: with_network("biexp"), np.float32, (9, 0)),
        (Case("stretched", "rician", regularised=True).fitter, np.uint16, (9, 0)),
        (Case("auto", uncertainty=True, is_complex=True).fitter, np.complex64, (7, 5)),
    ],
    ids=["mono", "biexp", "floor and prior", "auto and complex"],
)
def test_kernels_assemble_with_exact_float32_and_no_state_in_memory(fitter, dtype, capability, monkeypatch):
    fitter = fitter()
    with monkeypatch.context() as patch:
        driver = install(patch)
        Gpu(0, 1, 0).fit(Stack(np.ones((9, 6), dtype), None), fitter, noise_of(fitter), in_turn)
    assert len(driver.kernels) == 3
    for program, kinds, constants in driver.kernels:
        text = ptx(program, kinds, capability, **constants)
        assert ".target sm_{}{}".format(*capability) in text
        assert not re.findall(r"\.f64|\.local|\.approx|\.ftz|\bcall\b", text)
        # The assembler may fuse a product whose rounding is not named. That is harmless for a power of two.
        assert not re.findall(r"mul\.f32(?!.*0f..[08]00000)", text)
        # What `Context.prepare` passes: the count, then five words and two for each axis of each array.
        axes = leaves(kinds)[1::3]
        assert re.findall(r"^\s*\.param \.(\w+)", text, re.MULTILINE) == ["u64"] * (
            1 + 5 * len(axes) + 2 * sum(axes)
        )
        code, name = machine_code(program, kinds, capability, **constants)
        assert name.encode() in code
        if constants:  # The product with zero that finds NaN.
            assert re.search(r"fma\.rn\.f32\s+%f\d+, %f\d+, 0f00000000, %f\d+;", text)


@pytest.mark.parametrize("case", EACH_MODEL + EACH_OPTION, ids=str)
def test_a_threads_instructions_give_the_bits_of_the_cpus_vectors(case, monkeypatch):
    install(monkeypatch, OneLaneDriver)
    fitter, signals = case.fitter(), hard_signals(case, 6000)
    assert_same(
        Gpu(0, 1, 0).fit(Stack(signals, None), fitter, noise_of(fitter), in_turn), on_cpu(signals, fitter)
    )


def test_so_do_they_with_a_network(monkeypatch):
    install(monkeypatch, OneLaneDriver)
    fitter, signals = with_network("stretched"), hard_signals(Case("stretched"), 6000)
    assert_same(
        Gpu(0, 1, 0).fit(Stack(signals, None), fitter, Noise(SIGMA), in_turn), on_cpu(signals, fitter)
    )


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
    paths = os.pathsep.join(map(str, (Path(scanside.__file__).parents[1], Path(__file__).parents[2])))
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": paths})
    assert output.strip() == b"set()"
