"""Which starts each method tries, and on how many voxels."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.run import Run
from scanside.runtime.simd.lanes import LANES
from scanside.shim.region.regions import Region
from scanside.shim.search.refine import refine
from scanside.shim.search.screen import screen
from scanside.shim.sqp.model import Problem

NULL_WEIGHT = 10.0

Starts = NDArray[np.complex128]
"""`(starts, channels)`"""


# Two batches of the screen. Phases alone have many more optima.
_STARTS, _PHASE_STARTS = 2 * LANES, 8 * LANES
_PAPER_STARTS = 100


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
    effort = _THOROUGH if starts.shape[1] > 8 or len(starts) > _STARTS else _QUICK
    rounds, rivalry, radius, growth = _FOR_PHASES if problem.phase_only else effort
    size = len(region.samples.screened)
    starts = _on_live_channels(starts, region)
    minimised = problem.scales[problem.forms.shape[2] :]
    if problem.uniformity:
        costs = _screen(region, problem, starts, 1 / max(problem.scales[0], 1e-9), rounds)
        if problem.phase_only:
            costs[:LANES] = 0  # Phases converge slowly in the screen, so its best are all refined.
    elif not minimised[1:].any():
        # Under a power limit that nothing meets, the screen finds the most efficient shims.
        _screen(region, problem, starts, 1e-6, rounds)
        costs = np.zeros(len(starts))
    else:
        starts = starts[:_STARTS]
        costs, size = np.zeros(len(starts)), size // 2
    return refine(region.blocks, problem, starts, costs, growth * size, rivalry, radius, run)


def project(region: Region, problem: Problem, starts: Starts, run: Run) -> Starts:
    """Each start as it is if it meets the limits, else moved until it does; without those that never do."""
    aimless = problem._replace(uniformity=0.0, scales=problem.scales[: problem.forms.shape[2]])
    starts, blocks = _on_live_channels(starts, region), region.blocks
    return refine(blocks, aimless, starts, np.zeros(len(starts)), len(blocks), 1.0, -1.0, run)


def _on_live_channels(starts: Starts, region: Region) -> Starts:
    """A new array. A start that drove only idle channels drives all the others instead."""
    if region.live.all():
        return starts.copy()
    kept = starts * region.live
    return np.asarray(np.where(kept.any(axis=1, keepdims=True), kept, region.live))


def _screen(
    region: Region, problem: Problem, starts: Starts, most_power: float, rounds: int
) -> NDArray[np.float64]:
    """Improves and sorts the starts in place, and gives their estimated costs."""
    (screened, modes, gains, _), costs = region.samples, np.empty(len(starts))
    goal = (most_power, problem.null_weight, problem.phase_only)
    screen(screened, modes, gains, *goal, rounds, starts.view(np.float64), costs)
    return costs
