"""All regions of a request, under one set of limits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from scanside.ptx.forms import Reals
from scanside.ptx.limits import Limits
from scanside.runtime.run import Run
from scanside.shim import sharing
from scanside.shim.drive import Driver
from scanside.shim.options import ShimOptions
from scanside.shim.refusals import ratios_too_low, target_too_high
from scanside.shim.region.region import Region, Response
from scanside.shim.search.starts import Starts
from scanside.shim.solve import ON_THE_LIMIT, RegionSolver, Shortfall

# Each round hands out what the round before left unused.
_SHARING_ROUNDS = 3


@dataclass(frozen=True)
class Plan:
    """A request that is ready to be solved."""

    regions: Sequence[Region]
    starts: Sequence[Starts]
    """Per region."""
    options: ShimOptions
    limits: Limits
    target: float
    drive: float
    """Takes the baseline to the target over the whole mask."""
    run: Run
    levelled: bool = False
    """Whether each region's ratios are over the baseline driven to the target there, so that none is weak."""

    def with_limit(self, option: str, limit: float) -> "Plan":
        """Returns the same plan with another value for one limit."""
        options = self.options.model_copy(update={option: limit})
        return replace(self, options=options, limits=self.limits.under(options))

    def solver(self, index: int, share: Reals | float = 1.0) -> RegionSolver:
        """Returns the solver of one region, which may take that `share` of the limits that all share."""
        region = self.regions[index]
        return RegionSolver(
            region, self.limits, self.options, self.target, self.drive, self.run, share, self.levelled
        )

    def driver(self) -> Driver:
        """Returns what drives and measures this plan's shims."""
        return Driver(self.regions, self.limits, self.target, self.drive)

    def solve(self, incumbents: Sequence[Response] = ()) -> list[Response]:
        """Returns each region's shim. Raises `InputError` if the limits cannot be met.

        Unless a shared limit binds, each is no worse than its incumbent, where that meets the limits.
        """
        outcomes = self._solve_each(incumbents)
        if len(self.regions) > 1 and self.limits.shared and self.limits.mean.any():
            return self._share(outcomes)
        return self._shims(outcomes)

    def _solve_each(
        self, incumbents: Sequence[Response], shares: Reals | None = None
    ) -> list[Response | Shortfall]:
        def solve_region(index: int) -> Response | Shortfall:
            solver = self.solver(index, 1.0 if shares is None else shares[index])
            return solver.solve(self.starts[index], incumbents[index] if incumbents else None)

        return self.run.map(solve_region, range(len(self.regions)))

    def _shims(self, outcomes: Sequence[Response | Shortfall]) -> list[Response]:
        shortfalls = [outcome for outcome in outcomes if isinstance(outcome, Shortfall)]
        if relative := [shortfall for shortfall in shortfalls if shortfall.relative]:
            raise ratios_too_low(relative, self.limits)
        if shortfalls:
            raise target_too_high(shortfalls, self.limits, *self.options.stated_target(self.target))
        return [outcome for outcome in outcomes if isinstance(outcome, Response)]

    def _share(self, alone: Sequence[Response | Shortfall]) -> list[Response]:
        """Shims whose sum holds the shared limits, given those that each had the whole of them."""
        solvers = [self.solver(index) for index in range(len(alone))]
        shims, wanted = [outcome for outcome in alone if isinstance(outcome, Response)], None
        if (
            len(shims) == len(alone)
            and (wanted := sharing.taken(solvers, shims)).sum(axis=0).max() <= ON_THE_LIMIT
        ):
            return shims
        evenly = self.run.map(
            lambda each: each.nearest(np.maximum(each.peak, len(alone) * each.mean)), solvers
        )
        shims, usage = sharing.leanest(solvers, self._shims(evenly), self.run)
        if usage > ON_THE_LIMIT:
            self._shims(
                [
                    Shortfall(each.region, False, each.at_target(shim))
                    for each, shim in zip(solvers, shims, strict=True)
                ]
            )
        for _ in range(_SHARING_ROUNDS):
            shims = self._shims(
                self._solve_each(shims, sharing.divide(1, sharing.taken(solvers, shims), wanted))
            )
        return shims
