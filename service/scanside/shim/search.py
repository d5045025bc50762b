"""Which starts each method tries, and on how many voxels."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.run import Run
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
# Starts that go on to more voxels when none met the limits on a sample.
_RETRIES = 3

_SAMPLE_TOLERANCE, _TOLERANCE = 3e-3, 2e-5
# The relative error with which one block of voxels ranks two optima; it falls with the root of their number.
_BLOCK_NOISE = 1.6


class _Effort(NamedTuple):
    rounds: int
    """Of the screen."""
    rivalry: float
    """A screened start is refined while its estimate is within this factor of the best result."""
    radius: float
    """Of a basin. Once the field's phase is fixed the problem is convex, so like fields share an optimum."""
    growth: int
    """From the screen's sample to that of the first refinement."""


_QUICK = _Effort(14, 1.5, 0.05, 3)
# With more channels the cost is flatter, so the screen needs longer and its ranking says less.
_THOROUGH = _Effort(48, 2.0, 0.02, 3)
_FOR_PHASES = _Effort(48, 2.0, 0.0005, 6)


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


def search(region: Region, problem: Problem, starts: Starts, run: Run) -> Starts:
    """The optima that meet the limits, best first, each at a mean field of `region.unit`."""
    blocks, channels = region.blocks, starts.shape[1]
    effort = _THOROUGH if channels > 8 or len(starts) > _STARTS else _QUICK
    rounds, rivalry, radius, growth = _FOR_PHASES if problem.phase_only else effort
    size = max(max(16, channels) * region.sparsity, len(blocks) // 32)
    starts = _on_live_channels(starts, region)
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
    size *= growth
    while 2 * size <= len(blocks) and len(starts) > 1:
        starts, costs = refine(blocks[:size], problem, starts, costs, rivalry, _SAMPLE_TOLERANCE, radius, run)
        within = costs[0] * (1 + _BLOCK_NOISE / math.sqrt(size))
        rivals = np.count_nonzero(costs <= within) if within < math.inf else _RETRIES
        starts, size = starts[:rivals], 4 * size
        costs = np.zeros(len(starts))
    starts, costs = refine(blocks, problem, starts, costs, rivalry, _TOLERANCE, radius, run)
    return starts[np.isfinite(costs)]


def project(region: Region, problem: Problem, starts: Starts, run: Run) -> Starts:
    """Each start as it is if it meets the limits, else moved until it does; without those that never do."""
    aimless = problem._replace(uniformity=0.0, scales=problem.scales[: problem.forms.shape[2]])
    moved, costs = refine(
        region.blocks, aimless, _on_live_channels(starts, region), np.zeros(len(starts)), 1.0, 0.0, -1.0, run
    )
    return moved[np.isfinite(costs)]


def _on_live_channels(starts: Starts, region: Region) -> Starts:
    """A new array. A start that drove only idle channels drives all the others instead."""
    if region.live.all():
        return starts.copy()
    kept = starts * region.live
    return np.asarray(np.where(kept.any(axis=1, keepdims=True), kept, region.live))


def _screen(
    sample: NDArray[np.float32], problem: Problem, starts: Starts, most_power: float, rounds: int
) -> tuple[Starts, NDArray[np.float64]]:
    """The screened starts and their estimated costs, lowest first."""
    # Each even row of the real matrix, read as complex, is the conjugate of the complex one's.
    gram = mean_gram(sample)[::2].view(np.complex128).conj()
    gains, modes = np.linalg.eigh(gram * problem.live * problem.live[:, None])
    modes *= problem.live[:, None]
    costs = np.empty(len(starts))
    null_weight, phase_only = problem.null_weight, problem.phase_only
    screen(
        sample,
        modes.view(np.float64),
        gains,
        most_power,
        null_weight,
        phase_only,
        rounds,
        starts.view(np.float64),
        costs,
    )
    order = costs.argsort(kind="stable")
    return starts[order], costs[order]
