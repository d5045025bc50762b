"""Screens a region's starts and refines the best, with the effort that the problem needs."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import Reals
from scanside.runtime.simd.lanes import LANES
from scanside.shim.region.blocks import Mask
from scanside.shim.region.regions import Regions
from scanside.shim.search.refine import Effort, refine
from scanside.shim.search.screen import Goal, screen
from scanside.shim.search.starts import STARTS, Starts
from scanside.shim.sqp.model import Problems

_LEADERS = 8


class Optima(NamedTuple):
    """Each region's weights that meet the limits, best first, at a mean field of its `unit`."""

    weights: Starts
    counts: NDArray[np.int64]
    """How many of each region's are valid."""

    @property
    def leaders(self) -> Starts:
        """The best few, from which to solve a problem much like this one. Some may be no optima."""
        return self.weights[:, :_LEADERS]

    def ranks(self) -> Iterator[tuple[NDArray[np.complex128], Mask]]:
        """Yields every region's best weights, then its next and so on, with the regions that have any."""
        for rank in range(self.counts.max()):
            weights = self.weights[:, rank]
            valid = (rank < self.counts) & np.isfinite(weights).all(axis=1)  # A start may have diverged.
            yield np.where(valid[:, None], weights, 1), valid


_QUICK = Effort(rounds=14, growth=3, cutoff=1.5, radius=0.07, start_radius=0.015, hope=8.0)
# With more channels the cost is flatter, so the screen needs longer and its ranking says less.
_THOROUGH = Effort(rounds=48, growth=2, cutoff=1.6, radius=0.02, start_radius=0.005, hope=8.0)
# Phases alone, and the weakest of many voxels, give more optima, with plateaus between them.
_FOR_VOXELS = Effort(rounds=48, growth=3, cutoff=2.0, radius=0.02, start_radius=0.0025, hope=math.inf)
_FOR_PHASES = Effort(rounds=48, growth=6, cutoff=2.0, radius=5e-4, start_radius=6e-5, hope=50.0)
_EACH_ALONE = Effort(rounds=0, growth=0, cutoff=1.0, radius=-1.0, start_radius=-1.0, hope=math.inf)
# Under a power limit that nothing meets, the screen finds the most efficient shims.
_NO_POWER = 1e-6
# A few such rounds also bring starts near the shims of least SAR. Many would merge those that differ in it.
_ROUNDS_FOR_SAR = 4


def search(regions: Regions, problems: Problems, starts: Starts, among: Mask, warm: bool = False) -> Optima:
    """Returns the optima that are found from the starts, in the regions `among`.

    `warm` starts are the optima of a problem much like this one, and are not screened.
    """
    _, count, channels = starts.shape
    effort = _THOROUGH if channels > 8 else _QUICK
    if problems.phase_only:
        effort = _FOR_PHASES
    elif problems.voxel_rows:
        effort = _FOR_VOXELS
    elif problems.uniform and count > STARTS:
        effort = _THOROUGH._replace(growth=_QUICK.growth)
    starts, costs = _on_live_channels(starts, regions), np.zeros((len(among), count))
    if not warm:
        starts, costs = _screened(regions, problems, starts, effort.rounds, among)
    samples = effort.growth * regions.samples.screened * among
    return Optima(starts, refine(problems, starts, costs, samples, effort, regions.run))


def _screened(
    regions: Regions, problems: Problems, starts: Starts, rounds: int, among: Mask
) -> tuple[Starts, Reals]:
    """The starts after the screen that suits the objective, and its estimates where they are of use."""
    count = starts.shape[1]
    minimax, never = problems.scales[:, problems.forms.shape[2] :], np.full(len(among), np.inf)
    most_power = 1 / np.maximum(problems.scales[:, 0], 1e-9)
    goal = Goal(most_power, never, problems.null_weight, problems.phase_only, rounds)
    if problems.uniform:
        most_driven = np.divide(1, minimax[:, 0], out=never, where=minimax[:, 0] > 0)
        starts, costs = _screen(regions, starts, goal._replace(most_driven=most_driven), among)
        if problems.phase_only:
            costs[:, :LANES] = 0  # Phases converge slowly in the screen, so its best are all refined.
        return starts, costs
    if problems.voxel_rows:
        # A descent cannot move a null across a voxel, and the screen's null term can.
        starts[:, count // 2 :], _ = _screen(regions, starts[:, count // 2 :], goal, among)
    else:
        goal = goal._replace(most_power=np.full(len(among), _NO_POWER), null_weight=0.0)
        if minimax[:, 1:].any():
            first, others = starts[:, :1], starts[:, 1 : 1 + STARTS]
            others, _ = _screen(regions, others, goal._replace(rounds=_ROUNDS_FOR_SAR), among)
            starts = np.hstack([first, others])
        else:
            starts, _ = _screen(regions, starts, goal, among)
    return starts, np.zeros(starts.shape[:2])


def project(regions: Regions, problems: Problems, starts: Starts, among: Mask) -> Optima:
    """Returns each start as it is if it meets the limits, else moved until it does, or not at all."""
    hard_rows = np.full(len(among), problems.forms.shape[2])
    aimless = problems._replace(uniform=False, voxel_rows=False, row_counts=hard_rows)
    starts, whole = _on_live_channels(starts, regions), regions.blocks.counts * among
    return Optima(
        starts, refine(aimless, starts, np.zeros(starts.shape[:2]), whole, _EACH_ALONE, regions.run)
    )


def _on_live_channels(starts: Starts, regions: Regions) -> Starts:
    """A new array. A start that drove only idle channels drives all the others instead."""
    if regions.live.all():
        return starts.copy()
    kept = starts * regions.live[:, None]
    return np.ascontiguousarray(np.where(kept.any(axis=2, keepdims=True), kept, regions.live[:, None]))


def _screen(regions: Regions, starts: Starts, goal: Goal, among: Mask) -> tuple[Starts, Reals]:
    """Returns the improved starts and their estimated costs, in rising order of those."""
    starts, costs, (chosen,) = starts.copy(), np.zeros(starts.shape[:2]), among.nonzero()
    tiles, blocks = len(chosen) * -(-starts.shape[1] // LANES), regions.blocks
    given = (chosen, blocks.values, blocks.bounds, regions.samples, goal)
    regions.run.share(screen, tiles, *given, starts.view(np.float64), costs)
    costs[~(costs < np.inf)] = np.inf
    order = np.arange(len(costs))[:, None], costs.argsort(axis=1, kind="stable")
    return starts[order], costs[order]
