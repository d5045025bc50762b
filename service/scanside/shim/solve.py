"""Each region's shim: within every limit in float64, and no worse than a baseline that is."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import Reals
from scanside.ptx.limits import Limits
from scanside.shim.options import ShimOptions
from scanside.shim.region.blocks import Mask
from scanside.shim.region.regions import Regions, Response
from scanside.shim.search.multistart import Optima, project, search
from scanside.shim.search.starts import Starts, seeded_starts
from scanside.shim.sqp.cost import NULL_SURCHARGE, NULL_WEIGHT
from scanside.shim.sqp.model import Problems

ON_THE_LIMIT = 1 + 1e-12
"""The baseline sits exactly on a ratio of 1, give or take rounding."""

# The price of power in the uniformity cost. The first decides between channels that depend on each other. The
# second is large enough to lead a descent across the many even shims of a few voxels.
_POWER_COST, _UNDERDETERMINED_POWER_COST = 1e-8, 1e-4


class Solution(NamedTuple):
    """A shim for each region. Where none meets the limits, it is the nearest."""

    shims: Response
    over_ratios: Mask
    """Where the ratios fail by themselves, whatever the target."""
    over_limits: Mask
    """Where any limit fails."""
    leaders: Starts
    """The search's best few weights, from which to solve a problem much like this one."""


class _Candidates(NamedTuple):
    shims: Response
    cost: Reals
    """What the objective minimises; inf where the shim breaks a limit."""
    error: Reals
    """The squared error against the target, as driven. 0 for objectives that are not about evenness."""
    has_nulls: Mask


class Solver:
    """Finds the regions' shims. `drive` takes the baseline to the `target` over the whole mask.

    `shares` is each region's part of the limits that all shims share: one number, or `(regions, loads)`.
    `levelled` is that of the `Plan`. Arrays of `scales` are `(regions, loads)`, and hold 1 over the most that
    each load may be at a mean field of the region's `unit`.
    """

    def __init__(
        self,
        regions: Regions,
        limits: Limits,
        options: ShimOptions,
        target: float,
        drive: float,
        shares: Reals | float = 1.0,
        levelled: bool = False,
    ) -> None:
        self.regions, self.limits, self.options = regions, limits, options
        self._baseline_mean = drive * regions.baseline.moments.mean
        self._target = target * regions.voxels.share_of_target
        at_target, bands = (self._target / regions.unit)[:, None] ** 2, regions.bands[:, None]
        # Ratios hold at the baseline's mean field in each region, and absolute limits at the target.
        self.relative = limits.relative * (self._baseline_mean / regions.unit)[:, None] ** 2
        self.peak, self.mean = limits.peak * (at_target * bands**2), limits.mean * (at_target * bands)
        self._absolute = np.maximum(self.peak, self.mean / shares)
        self.scales = np.maximum(self.relative, self._absolute)
        self._uniform = options.objective in ("uniform", "cov")
        self._null_weight = NULL_WEIGHT if options.objective != "cov" and options.method != "mls" else 0.0
        self._power_cost = np.where(regions.underdetermined, _UNDERDETERMINED_POWER_COST, _POWER_COST)
        self._minimax = np.zeros_like(self.scales)
        if options.objective in ("efficiency", "sar-efficiency"):
            self._null_weight = 0.0
            rows = limits.loads.power if options.objective == "efficiency" else limits.loads.local_sar
            self._minimax = self._balanced(self.selecting(rows))
        elif self._uniform and not levelled:
            # Where the baseline is weak, the ratios may stop the drive short of the target.
            weak = self._target > ON_THE_LIMIT * self._baseline_mean
            self._minimax = limits.relative * at_target * weak[:, None]

    def solve(self, starts: Starts, incumbents: Sequence[Response] = (), warm: bool = False) -> Solution:
        """Searches from the `starts`, as `search` does. None is worse than a valid incumbent."""
        every = self.regions.every
        known = reduce(self._better, (self._assess(each, every) for each in (self._baseline(), *incumbents)))
        optima = self._search(starts, every, warm)
        known = self._better(known, self._best(optima) or known)
        if not (missing := known.cost == np.inf).any():
            return Solution(known.shims, missing, missing, optima.leaders)
        nearest = self.nearest(self._absolute, missing)
        known = self._take(missing, self._assess(nearest.shims, missing), known)
        if (found := missing & (known.cost < np.inf)).any():
            known = self._better(
                known, self._best(self._search(nearest.shims.weights[:, None], found, True)) or known
            )
        return Solution(known.shims, nearest.over_ratios, missing & ~found, optima.leaders)

    def nearest(self, absolute: Reals, among: Mask) -> Solution:
        """Returns there the shim within the ratios whose largest load times `absolute` is least."""
        shims = self._baseline()
        if not (driven := shims.moments.mean > 0).all():
            shims = self.regions.choose(driven, shims, self._respond(np.ones_like(shims.weights), ~driven))
        over = among & ~self.holds(shims, self.relative)
        shims, _ = self.lowest(self.relative, np.zeros_like(self.relative), shims, over)
        over &= ~self.holds(shims, self.relative)
        shims, leaders = self.lowest(absolute, self.relative, shims, among & ~over & absolute.any(axis=1))
        return Solution(shims, over, over, leaders)

    def lowest(
        self, factors: Reals, scales: Reals, start: Response, among: Mask, warm: bool = False
    ) -> tuple[Response, Starts]:
        """Returns the shims whose largest load times its factor is least within `scales`, or else `start`.

        With them come the search's leaders. A `warm` search is from `start` alone.
        """
        starts, regions = start.weights[:, None], self.regions
        if not among.any():
            return start, starts
        if not warm:
            others = seeded_starts(regions.baseline.weights[0])
            starts = np.hstack([starts, np.broadcast_to(others, (len(starts), *others.shape))])
        problems = self._problems(scales, self._balanced(factors))._replace(uniform=False, voxel_rows=False)
        optima = search(regions, problems, starts, among, warm)
        for weights, valid in optima.ranks():
            found = self._respond(weights, valid := valid & among)
            start = regions.choose(held := valid & self.holds(found, scales), found, start)
            if not (among := among & ~held).any():
                break
        return start, optima.leaders

    def selecting(self, rows: slice) -> Reals:
        """Returns factors that are 1 for these loads and 0 for the others."""
        factors = np.zeros_like(self.scales)
        factors[:, rows] = 1
        return np.asarray(factors)

    def loads(self, shims: Response) -> Reals:
        """Returns the shims' `(regions, loads)`, each at a mean field of its region's `unit`."""
        mean = np.where(shims.moments.mean > 0, shims.moments.mean, np.nan)
        return np.asarray(self.limits.loads.of(shims.weights) * (self.regions.unit / mean)[:, None] ** 2)

    def holds(self, shims: Response, scales: Reals) -> Mask:
        """Returns where the shims are within those limits."""
        return np.asarray((self.loads(shims) * scales).max(axis=1) <= ON_THE_LIMIT)

    def at_target(self, shims: Response) -> NDArray[np.complex128]:
        """Returns the shims' weights, driven to the target whatever the limits."""
        return np.asarray(shims.weights * (self._target / shims.moments.mean)[:, None])

    def at_baseline(self, shims: Response) -> NDArray[np.complex128]:
        """Returns the shims' weights, driven to the mean field that the baseline has in each region."""
        return np.asarray(shims.weights * (self._baseline_mean / shims.moments.mean)[:, None])

    def _search(self, starts: Starts, among: Mask, warm: bool) -> Optima:
        problems = self._problems(self.scales, self._minimax)
        if self.options.method == "cnn":
            return project(self.regions, problems, starts, among)
        return search(self.regions, problems, starts, among, warm)

    def _best(self, optima: Optima) -> _Candidates | None:
        """Of each region's optima, as measured in float64. None if there are none."""
        among, best = self.regions.every, None
        for rank, (weights, valid) in enumerate(optima.ranks(), 1):
            found = self._assess(self._respond(weights, valid := valid & among), valid)
            best = found if best is None else self._take(found.cost < best.cost, found, best)
            if self.options.method != "cnn":
                # Optima are ranked by the smooth cost, so none after the first without nulls is better.
                hopeful = found.has_nulls & (found.cost <= NULL_SURCHARGE * best.cost)
                if not (among := among & (hopeful | (found.cost == np.inf)) & (rank < optima.counts)).any():
                    break
        return best

    def _balanced(self, factors: Reals) -> Reals:
        """Only a region's factors' ratios matter, and the solver wants a cost near 1."""
        largest = (factors * self.limits.loads.sizes).max(axis=1, keepdims=True)
        return np.asarray(factors / np.where(largest > 0, largest, 1))

    def _problems(self, scales: Reals, minimax: Reals) -> Problems:
        regions = self.regions
        return Problems(
            voxels=regions.blocks.values,
            block_bounds=regions.blocks.bounds,
            forms=self.limits.loads.forms,
            scales=np.concatenate([scales, minimax], axis=1),
            row_counts=scales.shape[1] * (1 + minimax.any(axis=1)),
            gram=regions.gram,
            live=regions.live,
            phase_only=self.options.phase_only,
            uniform=self._uniform,
            voxel_rows=self.options.objective == "worst-voxel",
            null_weight=self._null_weight,
            power_cost=self._power_cost,
            pattern_energy=regions.baseline.moments.pattern_energy,
            curvature_blocks=regions.samples.curvature_blocks,
        )

    def _respond(self, weights: NDArray[np.complex128], among: Mask) -> Response:
        return self.regions.respond(self.regions.align(weights), among)

    def _baseline(self) -> Response:
        """The baseline, as far as idle channels and `phase_only` let it be. It may be left with no field."""
        regions, baseline = self.regions, self.regions.baseline
        if self.options.phase_only:
            return self._respond(np.exp(1j * np.angle(baseline.weights)), regions.every)
        if (whole := np.asarray(regions.live.all(axis=1))).all():
            return baseline
        return regions.choose(whole, baseline, self._respond(baseline.weights, ~whole))

    @np.errstate(all="ignore")  # A shim may have no field, and then has no cost.
    def _assess(self, shims: Response, among: Mask) -> _Candidates:
        moments, loads = shims.moments, self.loads(shims)
        valid = among & ((loads * self.scales).max(axis=1) <= ON_THE_LIMIT)
        cost = peak = (loads * self._minimax).max(axis=1)
        error, has_nulls = np.zeros(len(among)), np.zeros_like(among)
        if self.options.objective == "worst-voxel":
            cost = -moments.least / loads[:, 0] ** 0.5
        elif self._uniform:
            reached = np.maximum(peak, 1) ** -0.5
            error = moments.squared_error(reached / moments.mean, 1)
            cost = error + reached**2 * (self._null_weight * moments.lack + self._power_cost * loads[:, 0])
            if self._null_weight:
                has_nulls = valid & (moments.nulls > 0)
                cost = np.where(has_nulls, NULL_SURCHARGE * cost, cost)
        return _Candidates(shims, np.where(valid, cost, np.inf), np.where(valid, error, np.inf), has_nulls)

    def _better(self, known: _Candidates, other: _Candidates) -> _Candidates:
        """Fewer nulls are not bought with an error above the baseline's."""
        return self._take((other.cost < known.cost) & (other.error <= known.error + 1e-20), other, known)

    def _take(self, chosen: Mask, first: _Candidates, other: _Candidates) -> _Candidates:
        figures = (np.where(chosen, *pair) for pair in zip(first[1:], other[1:], strict=True))
        return _Candidates(self.regions.choose(chosen, first.shims, other.shims), *figures)
