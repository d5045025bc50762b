"""The solver on a GPU, from host array to host array: `python -m benchmarks.gpu`.

It needs only NumPy, numba and numba-cuda, so the start is the closed-form one. torch adds a peer.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks.harness import Comparison, seconds
from scanside.t1rho.protocol import Protocol
from scanside.t1rho.tiles import FlatMaps, Stack, normalised
from tests.gpu.cases import EACH_MODEL, TSL_MS, agreement, missing_gpu, noise_of, well_determined

VOXELS, DISTINCT_VOXELS, PEER_BATCH = 2**25, 2**20, 2**22
H100_TARGET_PER_S = {"mono": 200e6, "stretched": 100e6, "biexp": 100e6}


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


def cpu_fit(stack, fitter, for_each):
    maps = FlatMaps(stack, fitter.names, fitter.codes)
    spans = stack.spans(fitter.models[-1].unknowns)
    for_each(
        lambda span: maps.store(span, fitter.fit(normalised(stack.signals(span)), noise_of(fitter))), spans
    )
    return maps.by_name


def compare(gpu, case, pool) -> Iterator[Comparison]:
    def for_each(work, spans):
        return list(pool.map(work, spans))

    distinct, copies = case.signals(DISTINCT_VOXELS), VOXELS // DISTINCT_VOXELS
    signals = np.tile(distinct, (copies, 1))
    fitter, stack = case.fitter(), Stack(signals, None)
    gpu.check(fitter, noise_of(fitter))
    fits = (
        partial(gpu.fit, stack, fitter, noise_of(fitter), for_each),
        partial(cpu_fit, stack, fitter, for_each),
    )
    share = agreement(*(fit() for fit in fits), np.tile(well_determined(distinct, case), copies))
    ours, on_cpu = seconds(*fits, repeats=3)
    what = f"{case}, {VOXELS / ours / 1e6:.3g} million voxels a second, {share:.3%} within 0.1% of the CPU"
    target_s = VOXELS / H100_TARGET_PER_S[case.model]
    yield Comparison(what, ours, "the target on an H100", target_s, cost_at_most=1)
    yield Comparison(str(case), ours, "this machine's CPU", on_cpu)
    if torch_has_gpu():
        batches, (model,) = np.array_split(signals, -(-VOXELS // PEER_BATCH)), case.signal_models
        (peer,) = seconds(lambda: [torch_fit(model, batch, "cuda") for batch in batches], repeats=1)
        yield Comparison(str(case), ours, "batched Levenberg–Marquardt in torch", peer, speedup_at_least=5)


def run() -> Iterator[Comparison]:
    if reason := missing_gpu():
        print(f"Skipped: {reason}.")
        return
    from scanside.t1rho.gpu.chunks import Gpu

    if not torch_has_gpu():
        print("The peer is skipped: there is no torch with CUDA.")
    gpu = Gpu(0)
    with ThreadPoolExecutor(min(os.cpu_count(), 32)) as pool:
        for case in EACH_MODEL:
            yield from compare(gpu, case, pool)


if __name__ == "__main__":
    for row in run():
        ratio = row.theirs / row.ours
        print(f"{row.what}: {row.ours:.3g} s; {row.peer}: {row.theirs:.3g} s, {ratio:.3g} times as long")
