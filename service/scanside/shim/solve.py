"""One region's shim: within every limit in float64, and no worse than a baseline that is."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import Reals
from scanside.ptx.limits import Limits
from scanside.runtime.run import Run
from scanside.shim.options import ShimOptions
from scanside.shim.region.metrics import null_voxels
from scanside.shim.region.region import Region, Response
from scanside.shim.search.multistart import project, search
from scanside.shim.search.starts import Starts, seeded_starts
from scanside.shim.sqp.cost import NULL_WEIGHT
from scanside.shim.sqp.model import Problem

ON_THE_LIMIT = 1 + 1e-12
"""The baseline sits exactly on a ratio of 1, give or take rounding."""

# The price of power in the uniformity cost. The first decides between channels that depend on each other. The
# second is large enough to lead a descent across the many even shims of a few voxels.
_POWER_COST, _UNDERDETERMINED_POWER_COST = 1e-8, 1e-4
# An optimum with nulls gives way to one without, at up to 5% more in the root of the cost.
_NULL_SURCHARGE = 1.05**2


@dataclass(frozen=True)
class Shortfall:
    """No shim of a region meets the limits."""

    region: Region
    relative: bool
    """Whether the ratios fail by themselves, whatever the target."""
    weights: NDArray[np.complex128]
    """The nearest, at the baseline's mean field if `relative`, else at the target."""


class _Candidate(NamedTuple):
    shim: Response
    cost: float
    """What the objective minimises."""
    error: float = 0.0
    """The squared error against the target, as driven. 0 for objectives that are not about evenness."""
    has_nulls: bool = False


class RegionSolver:
    """Finds one region's shim. `drive` takes the baseline to the `target` over the whole mask.

    `share` is the region's part of each limit that all shims share: one number, or one per load.
    `levelled` is that of the `Plan`.
    Arrays of `scales` hold 1 over the most that each load may be, at a mean field of `region.unit`.
    """

    def __init__(
        self,
        region: Region,
        limits: Limits,
        options: ShimOptions,
        target: float,
        drive: float,
        run: Run,
        share: Reals | float = 1.0,
        levelled: bool = False,
    ) -> None:
        self.region, self.limits, self.options, self.run = region, limits, options, run
        self._baseline_mean = drive * region.baseline.moments.mean
        self._target = target * region.voxels.share_of_target
        at_target, bands = (self._target / region.unit) ** 2, region.group.bands
        # Ratios hold at the baseline's mean field in this region, and absolute limits at the target.
        self.relative = limits.relative * (self._baseline_mean / region.unit) ** 2
        self.peak, self.mean = limits.peak * (at_target * bands**2), limits.mean * (at_target * bands)
        self._absolute = np.maximum(self.peak, self.mean / share)
        self.scales = np.maximum(self.relative, self._absolute)
        self._uniform = options.objective in ("uniform", "cov")
        self._null_weight = NULL_WEIGHT if options.objective != "cov" and options.method != "mls" else 0.0
        self._power_cost = _UNDERDETERMINED_POWER_COST if region.underdetermined else _POWER_COST
        self._minimax: Reals | None = None
        if options.objective in ("efficiency", "sar-efficiency"):
            self._null_weight = 0.0
            rows = limits.loads.power if options.objective == "efficiency" else limits.loads.local_sar
            self._minimax = self._balanced(self.selecting(rows))
        elif (
            self._uniform
            and not levelled
            and self._target > ON_THE_LIMIT * self._baseline_mean
            and limits.relative.any()
        ):
            # The baseline is weak here, so the ratios may stop the drive short of the target.
            self._minimax = limits.relative * at_target

    def solve(self, starts: Starts, incumbent: Response | None = None) -> Response | Shortfall:
        """Searches from the `starts`. The result is no worse than `incumbent`, if that meets the limits."""
        known = [*self._within_limits(filter(None, (self._baseline(), incumbent))), *self._improve(starts)]
        if not known:
            nearest = self.nearest(self._absolute)
            if isinstance(nearest, Shortfall):
                return nearest
            if not (known := list(self._within_limits([nearest]))):
                return Shortfall(self.region, False, self.at_target(nearest))
            known += self._improve(nearest.weights[None])
        return reduce(_better, known).shim

    def nearest(self, absolute: Reals) -> Response | Shortfall:
        """Returns the shim within the ratios whose largest load times `absolute` is least."""
        shim = self._baseline() or self._respond(self.region.live.astype(np.complex128))
        if self.relative.any():
            shim = self.lowest(self.relative, np.zeros_like(self.relative), shim) or shim
            if (self.loads(shim) * self.relative).max() > ON_THE_LIMIT:
                return Shortfall(self.region, True, shim.weights * (self._baseline_mean / shim.moments.mean))
        return (absolute.any() and self.lowest(absolute, self.relative, shim)) or shim

    def lowest(self, factors: Reals, scales: Reals, start: Response, seeded: bool = True) -> Response | None:
        """Returns the shim whose largest load times its factor is least, within `scales`, if any is found."""
        starts = start.weights[None]
        if seeded:
            starts = np.vstack([starts, seeded_starts(self.region.baseline.weights)])
        problem = self._problem(scales, self._balanced(factors))._replace(uniform=False, voxel_rows=False)
        found = map(self._respond, search(self.region, problem, starts, self.run))
        return next((shim for shim in found if (self.loads(shim) * scales).max() <= ON_THE_LIMIT), None)

    def selecting(self, rows: slice) -> Reals:
        """Returns factors that are 1 for these loads and 0 for the others."""
        factors = np.zeros(len(self.scales))
        factors[rows] = 1
        return factors

    def loads(self, shim: Response) -> Reals:
        """Returns the shim's loads at a mean field of `region.unit`."""
        scale = self.region.unit / shim.moments.mean
        return np.asarray(self.limits.loads.of(shim.weights[None])[0] * scale**2)

    def at_target(self, shim: Response) -> NDArray[np.complex128]:
        """Returns the shim's weights, driven to the target whatever the limits."""
        return shim.weights * (self._target / shim.moments.mean)

    def _improve(self, starts: Starts) -> list[_Candidate]:
        """The best that the method makes of the starts; nothing if none ends within the limits."""
        problem = self._problem(self.scales, self._minimax)
        if self.options.method == "cnn":
            moved = map(self._respond, project(self.region, problem, starts, self.run))
            return sorted(self._within_limits(moved), key=lambda candidate: candidate.cost)[:1]
        # The optima come in the order of the smooth cost, so none after the first without nulls is better.
        best: list[_Candidate] = []
        for candidate in self._within_limits(
            map(self._respond, search(self.region, problem, starts, self.run))
        ):
            best = [min([*best, candidate], key=lambda each: each.cost)]
            if not candidate.has_nulls or candidate.cost > _NULL_SURCHARGE * best[0].cost:
                break
        return best

    def _balanced(self, factors: Reals) -> Reals:
        """Only the factors' ratios matter, and the solver wants a cost near 1."""
        return np.asarray(factors / (factors * self.limits.loads.sizes).max())

    def _problem(self, scales: Reals, minimax: Reals | None) -> Problem:
        region = self.region
        return Problem(
            voxels=region.blocks,
            forms=self.limits.loads.forms,
            scales=scales if minimax is None else np.concatenate([scales, minimax]),
            gram=region.gram,
            live=region.live,
            phase_only=self.options.phase_only,
            uniform=self._uniform,
            voxel_rows=self.options.objective == "worst-voxel",
            null_weight=self._null_weight,
            power_cost=self._power_cost,
            pattern_energy=region.baseline.moments.pattern_energy,
            curvature_blocks=region.samples.curvature_blocks,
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

    def _within_limits(self, shims: Iterable[Response]) -> Iterator[_Candidate]:
        for shim in shims:
            if shim.moments.mean > 0 and ((loads := self.loads(shim)) * self.scales).max() <= ON_THE_LIMIT:
                yield self._candidate(shim, loads)

    def _candidate(self, shim: Response, loads: Reals) -> _Candidate:
        moments, peak = shim.moments, 0.0 if self._minimax is None else float((loads * self._minimax).max())
        if self.options.objective == "worst-voxel":
            return _Candidate(shim, -moments.least / float(loads[0]) ** 0.5)
        if not self._uniform:
            return _Candidate(shim, peak)
        reached = max(peak, 1) ** -0.5
        error = moments.squared_error(reached / moments.mean, 1)
        cost = error + reached**2 * (self._null_weight * moments.lack + self._power_cost * float(loads[0]))
        if self._null_weight and null_voxels(shim.field, self.region.voxels, moments, moments.mean):
            return _Candidate(shim, _NULL_SURCHARGE * cost, error, True)
        return _Candidate(shim, cost, error)


def _better(known: _Candidate, other: _Candidate) -> _Candidate:
    """Fewer nulls are not bought with an error above the baseline's."""
    return other if other.cost < known.cost and other.error <= known.error + 1e-20 else known
