"""All regions of a request, under one set of limits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from scanside.ptx.limits import Limits
from scanside.runtime.run import Run
from scanside.shim.drive import Driver
from scanside.shim.messages import unreachable
from scanside.shim.options import ShimOptions
from scanside.shim.region.regions import Region, Response
from scanside.shim.search.multistart import Starts
from scanside.shim.solve import RegionSolver, Shortfall


@dataclass(frozen=True)
class Plan:
    regions: Sequence[Region]
    starts: Sequence[Starts]
    """Per region."""
    options: ShimOptions
    limits: Limits
    target: float
    drive: float
    """Takes the baseline to the target over the whole mask."""
    run: Run

    def with_limit(self, option: str, limit: float) -> "Plan":
        options = self.options.model_copy(update={option: limit})
        baseline = self.drive * self.regions[0].baseline.weights
        return replace(self, options=options, limits=Limits.of(options, self.limits.loads, baseline))

    def solver(self, index: int) -> RegionSolver:
        return RegionSolver(self.regions[index], self.limits, self.options, self.target, self.drive, self.run)

    def driver(self) -> Driver:
        return Driver(self.regions, self.limits, self.target, self.drive)

    def solve(self, incumbents: Sequence[Response] = ()) -> list[Response]:
        """Each region's shim, no worse than its incumbent where that meets the limits."""

        def solve_region(index: int) -> Response | Shortfall:
            return self.solver(index).solve(self.starts[index], incumbents[index] if incumbents else None)

        outcomes = self.run.map(solve_region, range(len(self.regions)))
        if shortfalls := [outcome for outcome in outcomes if isinstance(outcome, Shortfall)]:
            raise unreachable(shortfalls, self.limits.loads, self.options, self.target)
        return [outcome for outcome in outcomes if isinstance(outcome, Response)]
