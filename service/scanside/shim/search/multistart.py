"""Screens a region's starts and refines the best, with the effort that the problem needs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import Reals
from scanside.runtime.simd.lanes import LANES
from scanside.shim.region.blocks import Mask
from scanside.shim.region.regions import Regions
from scanside.shim.search.refine import refine
from scanside.shim.search.screen import Goal, screen
from scanside.shim.search.starts import STARTS, Starts
from scanside.shim.sqp.model import Problems


class Optima(NamedTuple):
    """Each region's weights that meet the limits, best first, at a mean field of its `unit`."""

    weights: Starts
    counts: NDArray[np.int64]
    """How many of each region's are valid."""

    def ranks(self) -> Iterator[tuple[NDArray[np.complex128], Mask]]:
        """Yields every region's best weights, then its next and so on, with the regions that have any."""
        for rank in range(self.counts.max()):
            weights = self.weights[:, rank]
            valid = (rank < self.counts) & np.isfinite(weights).all(axis=1)  # A start may have diverged.
            yield np.where(valid[:, None], weights, 1), valid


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


def search(regions: Regions, problems: Problems, starts: Starts, among: Mask) -> Optima:
    """Returns the optima that are found from the starts, in the regions `among`."""
    _, count, channels = starts.shape
    effort = _THOROUGH if channels > 8 or count > STARTS or problems.voxel_rows else _QUICK
    rounds, cutoff, radius, growth = _FOR_PHASES if problems.phase_only else effort
    size, starts = regions.samples.screened, _on_live_channels(starts, regions)
    minimax, never = problems.scales[:, problems.forms.shape[2] :], np.full(len(among), np.inf)
    goal = Goal(
        1 / np.maximum(problems.scales[:, 0], 1e-9), never, problems.null_weight, problems.phase_only, rounds
    )
    costs = np.zeros(starts.shape[:2])
    if problems.uniform:
        most_driven = np.divide(1, minimax[:, 0], out=never, where=minimax[:, 0] > 0)
        starts, costs = _screen(regions, starts, goal._replace(most_driven=most_driven), among)
        if problems.phase_only:
            costs[:, :LANES] = 0  # Phases converge slowly in the screen, so its best are all refined.
    elif problems.voxel_rows:
        # A descent cannot move a null across a voxel, and the screen's null term can.
        starts[:, count // 2 :], _ = _screen(regions, starts[:, count // 2 :], goal, among)
    elif not minimax[:, 1:].any():
        starts, _ = _screen(regions, starts, goal._replace(most_power=np.full(len(among), _NO_POWER)), among)
    else:
        starts, costs, size = starts[:, :STARTS].copy(), costs[:, :STARTS].copy(), -(-size // 2)
    return Optima(starts, refine(problems, starts, costs, growth * size * among, cutoff, radius, regions.run))


def project(regions: Regions, problems: Problems, starts: Starts, among: Mask) -> Optima:
    """Returns each start as it is if it meets the limits, else moved until it does, or not at all."""
    hard_rows = np.full(len(among), problems.forms.shape[2])
    aimless = problems._replace(uniform=False, voxel_rows=False, row_counts=hard_rows)
    starts, whole = _on_live_channels(starts, regions), regions.blocks.counts * among
    return Optima(starts, refine(aimless, starts, np.zeros(starts.shape[:2]), whole, 1.0, -1.0, regions.run))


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
