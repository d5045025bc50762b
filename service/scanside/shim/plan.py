"""All regions of a request, under one set of limits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import Reals
from scanside.ptx.limits import Limits
from scanside.shim import sharing
from scanside.shim.drive import Driver
from scanside.shim.options import ShimOptions
from scanside.shim.refusals import Shortfall, ratios_too_low, target_too_high
from scanside.shim.region.blocks import Mask
from scanside.shim.region.regions import Regions, Response
from scanside.shim.search.starts import Starts
from scanside.shim.solve import ON_THE_LIMIT, Solution, Solver

# Each round hands out what the one before left unused. Those marked True only go on from its results.
_SHARING_ROUNDS = (True, False, True)


@dataclass(frozen=True)
class Plan:
    """A request that is ready to be solved."""

    regions: Regions
    starts: Starts
    options: ShimOptions
    limits: Limits
    target: float
    drive: float
    """Takes the baseline to the target over the whole mask."""
    levelled: bool = False
    """Whether each region's ratios are over the baseline driven to the target there, so that none is weak."""

    def with_limit(self, option: str, limit: float) -> "Plan":
        """Returns the same plan with another value for one limit."""
        options = self.options.model_copy(update={option: limit})
        return replace(self, options=options, limits=self.limits.under(options))

    def solver(self, shares: Reals | float = 1.0) -> Solver:
        """Returns the solver, in which each region may take its `shares` of the limits that all share."""
        return Solver(self.regions, self.limits, self.options, self.target, self.drive, shares, self.levelled)

    def driver(self) -> Driver:
        """Returns what drives and measures this plan's shims."""
        return Driver(self.regions, self.limits, self.target, self.drive)

    def solve(self, incumbents: Sequence[Response] = (), warm: Starts | None = None) -> Solution:
        """Returns each region's shim. Raises `InputError` if the limits cannot be met.

        Unless a shared limit binds, none is worse than an incumbent that meets the limits. `warm` are the
        leaders of problems much like this one, to search from in place of the method's own starts.
        """
        is_warm = warm is not None and self.options.method != "cnn"
        solution = self.solver().solve(
            warm if warm is not None and is_warm else self.starts, incumbents, is_warm
        )
        if len(self.regions) > 1 and self.limits.shared and self.limits.mean.any():
            return self._share(solution)
        return self._checked(solution)

    def _checked(self, solution: Solution) -> Solution:
        shims, over_ratios, over_limits, _ = solution
        if over_ratios.any():
            raise ratios_too_low(self._shortfalls(self.solver().at_baseline(shims), over_ratios), self.limits)
        if over_limits.any():
            shortfalls = self._shortfalls(self.solver().at_target(shims), over_limits)
            raise target_too_high(shortfalls, self.limits, *self.options.stated_target(self.target))
        return solution

    def _shortfalls(self, weights: NDArray[np.complex128], failing: Mask) -> list[Shortfall]:
        regions = self.regions
        return [
            Shortfall(regions.slices[at], regions.bands[at], weights[at]) for at in np.flatnonzero(failing)
        ]

    def _share(self, alone: Solution) -> Solution:
        """Shims whose sum holds the shared limits, given those that each had the whole of them."""
        solver, every = self.solver(), self.regions.every
        wanted = None if alone.over_limits.any() else sharing.taken(solver, alone.shims)
        if wanted is not None and wanted.sum(axis=0).max() <= ON_THE_LIMIT:
            return alone
        evenly = solver.nearest(np.maximum(solver.peak, len(every) * solver.mean), every)
        shims, usage = sharing.leanest(solver, self._checked(evenly).shims)
        if usage > ON_THE_LIMIT:
            self._checked(evenly._replace(shims=shims, over_limits=every))
        solution = alone
        for warm in _SHARING_ROUNDS:
            solver_of_shares = self.solver(sharing.divide(1, sharing.taken(solver, shims), wanted))
            warm = warm and self.options.method != "cnn"
            starts = np.hstack([shims.weights[:, None], solution.leaders[:, :3]]) if warm else self.starts
            shims = (solution := self._checked(solver_of_shares.solve(starts, [shims], warm))).shims
        return solution
