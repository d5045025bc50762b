"""The T1ρ fit on a GPU, from host array to host array: `python -m benchmarks.gpu`.

The solver alone needs only NumPy, numba and numba-cuda, so its start is the closed-form one. torch adds a
peer, and a whole installation adds `fit_t1rho` with its defaults.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

import numpy as np

import scanside
from benchmarks.harness import Comparison, seconds
from scanside.runtime.gpu.probe import gpu_problem
from scanside.t1rho.protocol import Protocol
from scanside.t1rho.tiles import Stack
from tests.gpu.cases import EACH_MODEL, TSL_MS, assert_same, noise_of

KNEES = {"knee": (256, 256, 24), "large knee": (512, 512, 80)}
H100_TARGET_S = {"knee": (0.006, 0.006, 0.008), "large knee": (0.045, 0.045, 0.07)}
"""For each model, through `fit_t1rho`."""


def torch_fit(model, signals, device, iteration_cap=50):
    """Batched, bounded Levenberg–Marquardt with analytic Jacobians. Finished voxels leave the batch."""
    import torch

    tensor = partial(torch.tensor, dtype=torch.float32, device=device)
    columns = model.columns(Protocol(tensor(TSL_MS)))
    low, high = map(tensor, model.solver_bounds(model.default_bounds))

    def linearised(point, observed):
        amplitude, *parameters = point.T[..., None]
        left, slopes = model.linearised(parameters, columns)
        jacobian = torch.stack([left, *(amplitude * slope for slope in slopes)], -1)
        return observed - amplitude * left, jacobian

    observed = torch.from_numpy(signals).to(device)
    found = tensor([1, *model.solver_start(40)]).repeat(len(observed), 1)
    voxels, damping = torch.arange(len(observed), device=device), torch.full_like(found[:, :1], 1e-2)
    for _ in range(iteration_cap):
        point = found[voxels]
        residual, jacobian = linearised(point, observed)
        descent = (jacobian * residual[..., None]).sum(1)
        free = ~(((point <= low) & (descent < 0)) | ((point >= high) & (descent > 0)))
        jacobian = jacobian * free[:, None]
        curvature = (jacobian[..., None] * jacobian[..., None, :]).sum(1)
        curvature += torch.diag_embed(damping * curvature.diagonal(dim1=1, dim2=2) + 1e-9)
        trial = torch.clamp(point + torch.linalg.solve_ex(curvature, descent * free).result, low, high)
        cost = residual.square().sum(1, keepdim=True)
        gain = cost - linearised(trial, observed)[0].square().sum(1, keepdim=True)
        found[voxels] = torch.where(gain > 0, trial, point)
        damping = damping * torch.where(gain > 0, 0.2, 4.0)
        going = (~(gain.abs() < 1e-4 * cost))[:, 0].nonzero()[:, 0]
        if not len(going):
            break
        voxels, observed, damping = voxels[going], observed[going], damping[going]
    return found.cpu().numpy()


def torch_has_gpu():
    if find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available()


def knee(case, shape):
    """Tissue in every voxel. A block repeats: drawing every voxel would take longer than all the fits."""
    block = case.signals(256 * 256 * 8).reshape(256, 256, 8, -1)
    return np.tile(block, (*np.floor_divide(shape, block.shape[:3]), 1))


def solver_alone(gpu, pool, case, size) -> Iterator[Comparison]:
    fitter, images = case.fitter(), knee(case, KNEES[size])
    stack = Stack(images, None)
    (ours,) = seconds(partial(gpu.fit, stack, fitter, noise_of(fitter), lambda *work: list(pool.map(*work))))
    what, signals = f"{case}, {size}, the solver alone", images.reshape(stack.size, -1)
    yield Comparison(what, ours, "one thread's copy of the images", *seconds(images.copy, repeats=1))
    if size == "knee" and torch_has_gpu():
        (peer,) = seconds(partial(torch_fit, *case.signal_models, signals, "cuda"), repeats=1)
        yield Comparison(what, ours, "batched Levenberg–Marquardt in torch", peer, speedup_at_least=5)


def whole_fit(case, size, target_s) -> Iterator[Comparison]:
    from scanside.runtime.pool import shared_pool, usable_cores
    from scanside.settings import settings

    def timed(device, threads, repeats):
        os.environ.update(SCANSIDE_DEVICE=device, SCANSIDE_THREADS=str(threads))
        settings.cache_clear()
        shared_pool.cache_clear()
        return seconds(call, repeats=repeats)[0]

    call = partial(scanside.fit_t1rho, knee(case, KNEES[size]), TSL_MS, model=case.model)
    repeats = 15 if size == "knee" else 3
    ours, found = timed("cuda", usable_cores(), 2 * repeats + 1), call()
    stages = ", ".join(f"{name} {ms:.1f}" for name, ms in found.summary["timing_ms"].items() if ms >= 0.5)
    what = f"{case}, {size}, fit_t1rho"
    yield Comparison(f"{what} ({stages} ms)", ours, "the target on an H100", target_s, cost_at_most=1)
    all_cores = timed("cpu", usable_cores(), repeats)
    assert_same(found.maps, call().maps)
    yield Comparison(what, ours, f"the CPU, {usable_cores()} threads", all_cores)
    yield Comparison(what, ours, "the CPU, 1 thread", timed("cpu", 1, repeats // 3))


def run() -> Iterator[Comparison]:
    if reason := gpu_problem(0):
        print(f"Skipped: {reason}")
        return
    from scanside.t1rho.gpu.chunks import Gpu

    if not torch_has_gpu():
        print("The peer is skipped: there is no torch with CUDA.")
    gpu = Gpu(0, os.cpu_count(), 2**31)
    with ThreadPoolExecutor(min(os.cpu_count(), 32)) as pool:
        for size, targets_s in H100_TARGET_S.items():
            for case, target_s in zip(EACH_MODEL, targets_s, strict=True):
                yield from solver_alone(gpu, pool, case, size)
                if find_spec("pydantic") and find_spec("onnxruntime"):
                    yield from whole_fit(case, size, target_s)


if __name__ == "__main__":
    for row in run():
        ours_ms, theirs_ms, ratio = 1e3 * row.ours, 1e3 * row.theirs, row.theirs / row.ours
        print(f"{row.what}: {ours_ms:.1f} ms; {row.peer}: {theirs_ms:.1f} ms, {ratio:.3g} times as long")
