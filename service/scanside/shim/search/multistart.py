"""Screens a region's starts and refines the best, with the effort that the problem needs."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.run import Run
from scanside.runtime.simd.lanes import LANES
from scanside.shim.region.region import Region
from scanside.shim.search.refine import refine
from scanside.shim.search.screen import screen
from scanside.shim.search.starts import STARTS, Starts
from scanside.shim.sqp.model import Problem


class _Effort(NamedTuple):
    rounds: int
    """Of the screen."""
    cutoff: float
    """A screened start is refined while its estimate is within this factor of the best result."""
    radius: float
    """Of a basin. Once the field's phase is fixed the problem is convex, so like fields share an optimum."""
    growth: int
    """From the screen's sample to that of the first refinement."""


_QUICK = _Effort(14, 1.5, 0.05, 3)
# With more channels the cost is flatter, so the screen needs longer and its ranking says less.
_THOROUGH = _Effort(48, 2.0, 0.02, 3)
_FOR_PHASES = _Effort(48, 2.0, 0.0005, 6)
# Under a power limit that nothing meets, the screen finds the most efficient shims.
_NO_POWER = 1e-6


def search(region: Region, problem: Problem, starts: Starts, run: Run) -> Starts:
    """Returns the optima that meet the limits, best first, each at a mean field of `region.unit`."""
    effort = _THOROUGH if starts.shape[1] > 8 or len(starts) > STARTS or problem.voxel_rows else _QUICK
    rounds, cutoff, radius, growth = _FOR_PHASES if problem.phase_only else effort
    size, starts = len(region.samples.screened), _on_live_channels(starts, region)
    most_power, minimax = 1 / max(problem.scales[0], 1e-9), problem.scales[problem.forms.shape[2] :]
    costs = np.zeros(len(starts))
    if problem.uniform:
        most_driven = 1 / minimax[0] if len(minimax) and minimax[0] else math.inf
        costs = _screen(region, problem, starts, most_power, most_driven, rounds)
        if problem.phase_only:
            costs[:LANES] = 0  # Phases converge slowly in the screen, so its best are all refined.
    elif problem.voxel_rows:
        # A descent cannot move a null across a voxel, and the screen's null term can.
        _screen(region, problem, starts[len(starts) // 2 :], most_power, math.inf, rounds)
    elif not minimax[1:].any():
        _screen(region, problem, starts, _NO_POWER, math.inf, rounds)
    else:
        starts, costs, size = starts[:STARTS], costs[:STARTS], -(-size // 2)
    optima = refine(problem, starts, costs, growth * size, cutoff, radius, run)
    return optima[np.isfinite(optima).all(axis=1)]  # A start may have diverged.


def project(region: Region, problem: Problem, starts: Starts, run: Run) -> Starts:
    """Returns each start as it is if it meets the limits, else moved until it does, or not at all."""
    hard_rows = problem.scales[: problem.forms.shape[2]]
    aimless = problem._replace(uniform=False, voxel_rows=False, scales=hard_rows)
    starts = _on_live_channels(starts, region)
    return refine(aimless, starts, np.zeros(len(starts)), len(region.blocks), 1.0, -1.0, run)


def _on_live_channels(starts: Starts, region: Region) -> Starts:
    """A new array. A start that drove only idle channels drives all the others instead."""
    if region.live.all():
        return starts.copy()
    kept = starts * region.live
    return np.asarray(np.where(kept.any(axis=1, keepdims=True), kept, region.live))


def _screen(
    region: Region, problem: Problem, starts: Starts, most_power: float, most_driven: float, rounds: int
) -> NDArray[np.float64]:
    """Improves and sorts the starts in place, and returns their estimated costs."""
    (screened, modes, gains, _), costs = region.samples, np.empty(len(starts))
    goal = (most_power, most_driven, problem.null_weight, problem.phase_only)
    screen(screened, modes, gains, *goal, rounds, starts.view(np.float64), costs)
    return costs
