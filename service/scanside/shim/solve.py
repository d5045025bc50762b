"""One region's shim: within every limit in float64, and no worse than a baseline that is."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.limits import Limits
from scanside.runtime.run import Run
from scanside.shim.options import ShimOptions
from scanside.shim.region.regions import Region, Response
from scanside.shim.search.multistart import NULL_WEIGHT, Starts, own_starts, project, search
from scanside.shim.sqp.model import Problem

# The baseline sits exactly on a ratio of 1, give or take rounding.
_ON_THE_LIMIT = 1 + 1e-12


@dataclass(frozen=True)
class Shortfall:
    """No shim of a region meets the limits. `usage` is each form of the nearest one, over its limit."""

    region: str
    relative: bool
    """Whether the relative limits fail by themselves, whatever the target."""
    usage: NDArray[np.float64]


class RegionSolver:
    def __init__(
        self, region: Region, limits: Limits, options: ShimOptions, target: float, drive: float, run: Run
    ) -> None:
        """`drive` takes the baseline to the target over the whole mask."""
        self.region, self.limits, self.options, self.run = region, limits, options, run
        # Relative limits hold at the baseline's mean field in this region, and absolute ones at the target.
        self.relative = limits.relative * (drive * region.baseline.spread.mean / region.unit) ** 2
        self.absolute = limits.absolute * (target * region.share_of_target / region.unit) ** 2
        self.scales = np.maximum(self.relative, self.absolute)
        self.null_weight = NULL_WEIGHT if options.objective == "uniform" and options.method != "mls" else 0.0
        self.minimised = {"efficiency": limits.loads.power, "sar-efficiency": limits.loads.local_sar}.get(
            options.objective
        )

    def solve(self, starts: Starts, incumbent: Response | None = None) -> Response | Shortfall:
        """From the method's `starts`. The result is no worse than `incumbent`, if that meets the limits."""
        known = [shim for shim in (self._baseline(), incumbent) if shim is not None and self._holds(shim)]
        if not self.region.too_small:
            known += islice(self._improve(starts), 1)
        elif not known:
            known += islice(self._improve(self.region.baseline.weights[None]), 1)
        if not known:
            nearest = self._nearest()
            if isinstance(nearest, Shortfall):
                return nearest
            known = [nearest, *islice(self._improve(nearest.weights[None]), 1)]
        return reduce(lambda best, shim: shim if self._beats(shim, best) else best, known)

    def lowest(
        self, factors: NDArray[np.float64], scales: NDArray[np.float64], *extra: NDArray[np.complex128]
    ) -> Response | None:
        """The shim whose largest form times its factor is least, within the limits that `scales` give."""
        starts = np.vstack([*extra, own_starts(self.region.baseline.weights)])
        found = search(self.region, self._problem(scales, factors), starts, self.run)
        within = (shim for shim in map(self._respond, found) if self._meets(shim, scales))
        return next(within, None)

    def selecting(self, rows: slice) -> NDArray[np.float64]:
        """Factors that are 1 for these forms and 0 for the others."""
        factors = np.zeros(len(self.scales))
        factors[rows] = 1
        return factors

    def loads(self, shim: Response) -> NDArray[np.float64]:
        """Its forms at the mean field that `scales` are meant for."""
        return np.asarray(
            self.limits.loads.of(shim.weights[None])[0] * (self.region.unit / shim.spread.mean) ** 2
        )

    def _improve(self, starts: Starts) -> Iterator[Response]:
        problem = self._problem(
            self.scales, None if self.minimised is None else self.selecting(self.minimised)
        )
        if self.options.method == "cnn" or self.region.too_small:
            shims = sorted(
                map(self._respond, project(self.region, problem, starts, self.run)), key=self._cost
            )
            return filter(self._holds, shims)
        found = search(self.region, problem, starts, self.run)
        return filter(self._holds, map(self._respond, found))

    def _nearest(self) -> Response | Shortfall:
        """A shim within the limits, sought for its own sake; else how near one can come."""
        shim = self._baseline() or self._respond(self.region.live.astype(np.complex128))
        free = np.zeros(len(self.scales))
        for factors, scales in ((self.relative, free), (self.absolute, self.relative)):
            if factors.any():
                shim = self.lowest(factors, scales, shim.weights) or shim
                usage = self.loads(shim) * factors
                if usage.max() > _ON_THE_LIMIT:
                    return Shortfall(self.region.name, factors is self.relative, usage)
        return shim

    def _problem(self, scales: NDArray[np.float64], factors: NDArray[np.float64] | None) -> Problem:
        if factors is not None:
            # Only their ratios matter, and the solver wants a cost near 1.
            factors = factors / (factors * self.limits.loads.sizes).max()
            scales = np.concatenate([scales, factors])
        region, uniformity = self.region, float(factors is None)
        forms, phase_only = self.limits.loads.forms, self.options.phase_only
        return Problem(
            forms,
            scales,
            region.gram,
            region.live,
            phase_only,
            uniformity,
            self.null_weight,
            region.samples.curvature_blocks,
        )

    def _respond(self, weights: NDArray[np.complex128]) -> Response:
        return self.region.respond(self.region.align(weights))

    def _baseline(self) -> Response | None:
        """The baseline, as far as idle channels and `phase_only` let it be."""
        baseline = self.region.baseline
        if self.options.phase_only:
            return self._respond(np.exp(1j * np.angle(baseline.weights)))
        if self.region.live.all():
            return baseline
        return self._respond(baseline.weights) if baseline.weights[self.region.live].any() else None

    def _holds(self, shim: Response) -> bool:
        return self._meets(shim, self.scales)

    def _meets(self, shim: Response, scales: NDArray[np.float64]) -> bool:
        return bool(shim.spread.mean > 0 and (self.loads(shim) * scales).max() <= _ON_THE_LIMIT)

    def _cost(self, shim: Response) -> float:
        if self.minimised is not None:
            return float(self.loads(shim)[self.minimised].max())
        return shim.spread.pattern_error**2 + self.null_weight * shim.spread.lack

    def _beats(self, shim: Response, other: Response) -> bool:
        """Fewer nulls are not bought with a CoV above the baseline's."""
        no_rougher = self.minimised is not None or shim.spread.pattern_error <= other.spread.pattern_error
        return no_rougher and self._cost(shim) < self._cost(other)
