"""Which starts each method tries, and on how many voxels."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from scanside.shim.cost import mean_gram
from scanside.shim.lanes import LANES
from scanside.shim.model import Problem
from scanside.shim.refine import refine
from scanside.shim.regions import Region
from scanside.shim.screen import screen

NULL_WEIGHT = 10.0

Starts = NDArray[np.complex128]
"""`(starts, channels)`"""


# Two batches of the screen. Phases alone have many more optima.
_STARTS, _PHASE_STARTS = 2 * LANES, 8 * LANES
_PAPER_STARTS = 100

# Each stage takes this many times more voxels than the last, and only the optima that rival the best.
_GROWTH, _SAMPLE_RIVALRY = 4, 1.1
_SAMPLE_TOLERANCE, _TOLERANCE = 3e-3, 2e-5
# The problem is all but convex once the field's phase is fixed, so fields this alike share an optimum.
_SAME_BASIN, _SAME_PHASE_BASIN = 0.02, 0.002


@cache
def _scatter(count: int, channels: int) -> Starts:
    """Factors for the baseline: 1, then in turn near 1 and anywhere."""
    draws = np.random.default_rng(0).normal(size=(count, 2 * channels)).view(np.complex128)
    draws[::2] = 1 + 0.6 * draws[::2]
    draws[0] = 1
    return draws


def own_starts(baseline: NDArray[np.complex128], phase_only: bool = False) -> Starts:
    """Seeded. They follow the baseline's phases, so that a channel's cable length changes nothing."""
    starts: Starts = _scatter(_PHASE_STARTS if phase_only else _STARTS, len(baseline)) * np.exp(
        1j * np.angle(baseline)
    )
    starts[0] = baseline / np.abs(baseline).max()
    return starts


def paper_starts(baseline: NDArray[np.complex128]) -> Starts:
    """The baseline as CP, and 100 seeded draws of any phase and a magnitude from 1/√channels to √channels."""
    random, shape = np.random.default_rng(0), (_PAPER_STARTS, len(baseline))
    magnitude = random.uniform(shape[1] ** -0.5, shape[1] ** 0.5, shape)
    phase = np.angle(baseline) + random.uniform(-np.pi, np.pi, shape)
    return np.vstack([baseline / np.abs(baseline).max(), magnitude * np.exp(1j * phase)])


def search(region: Region, problem: Problem, starts: Starts) -> Starts:
    """The optima that meet the limits, best first, each at a mean field of `region.unit`."""
    blocks, channels = region.blocks, starts.shape[1]
    size = max(16, channels, len(blocks) // 32)
    starts = _on_live_channels(starts, region)
    # With more channels, or more starts to tell apart, the screen needs longer and its ranking says less.
    rounds, rivalry = (48, 2.0) if channels > 8 or len(starts) > _STARTS else (14, 1.2)
    radius = _SAME_PHASE_BASIN if problem.phase_only else _SAME_BASIN
    minimised = problem.scales[problem.forms.shape[2] :]
    if problem.uniformity:
        starts, costs = _screen(blocks[:size], problem, starts, 1 / max(problem.scales[0], 1e-9), rounds)
        if problem.phase_only:
            costs[:LANES] = 0  # Phases converge slowly in the screen, so its best are all refined.
    elif not minimised[1:].any():
        # Under a power limit that nothing meets, the screen finds the most efficient shims.
        starts, costs = _screen(blocks[:size], problem, starts, 1e-6, rounds)[0], np.zeros(len(starts))
    else:
        starts = starts[:_STARTS]
        costs, size = np.zeros(len(starts)), size // 2
    size *= _GROWTH
    while 3 * size <= len(blocks) and len(starts) > 1:
        starts, costs = _refine(blocks[:size], problem, starts, costs, rivalry, _SAMPLE_TOLERANCE, radius)
        rivals = np.count_nonzero(costs <= _SAMPLE_RIVALRY * costs[0]) if costs[0] < np.inf else 1
        starts, costs, size = starts[:rivals], np.zeros(rivals), size * _GROWTH
    starts, costs = _refine(blocks, problem, starts, costs, rivalry, _TOLERANCE, radius)
    return starts[np.isfinite(costs)]


def project(region: Region, problem: Problem, starts: Starts) -> Starts:
    """Each start as it is if it meets the limits, else moved until it does; without those that never do."""
    aimless = problem._replace(uniformity=0.0, scales=problem.scales[: problem.forms.shape[2]])
    moved, costs = _refine(
        region.blocks, aimless, _on_live_channels(starts, region), np.zeros(len(starts)), 1.0, 0.0, -1.0
    )
    return moved[np.isfinite(costs)]


def _on_live_channels(starts: Starts, region: Region) -> Starts:
    """A new array. A start that drove only idle channels drives all the others instead."""
    if region.live.all():
        return starts.copy()
    kept = starts * region.live
    return np.where(kept.any(axis=1, keepdims=True), kept, region.live)


def _screen(
    sample: NDArray[np.float32], problem: Problem, starts: Starts, most_power: float, rounds: int
) -> tuple[Starts, NDArray[np.float64]]:
    gram = mean_gram(sample)
    live = problem.live
    gains, modes = np.linalg.eigh((gram[::2, ::2] - 1j * gram[::2, 1::2]) * (live[:, None] & live))
    modes *= live[:, None]
    batches = -(-len(starts) // LANES)
    filled = np.resize(starts, (batches, LANES, starts.shape[1])).view(np.float64)
    lanes = filled.swapaxes(1, 2).astype(np.float32, order="C")
    costs = np.empty((batches, LANES), np.float32)
    screen(
        sample,
        modes.view(np.float64),
        np.maximum(gains, 0),
        most_power,
        problem.null_weight,
        problem.phase_only,
        rounds,
        lanes,
        costs,
    )
    best = costs.ravel()[: len(starts)].argsort(kind="stable")
    screened = lanes.swapaxes(1, 2).reshape(batches * LANES, -1)[best].astype(np.float64)
    return screened.view(np.complex128), costs.ravel()[best].astype(np.float64)


def _refine(
    blocks: NDArray[np.float32],
    problem: Problem,
    starts: Starts,
    costs: NDArray[np.float64],
    rivalry: float,
    tolerance: float,
    radius: float,
) -> tuple[Starts, NDArray[np.float64]]:
    count = refine(blocks, problem, starts.view(np.float64), costs, rivalry, tolerance, radius)
    order = costs[:count].argsort(kind="stable")
    return starts[order], costs[order]
