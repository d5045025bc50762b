"""The curve of CoV against the power limit or the local SAR limit."""

import math
from decimal import ROUND_UP
from statistics import fmean

import numpy as np

from scanside.shim.plan import Plan
from scanside.shim.region.regions import Response
from scanside.shim.result import Tradeoff, TradeoffPoint
from scanside.shim.rounding import significant

# The curve starts just above the least ratio that any shim meets, and spans at least a factor of _LEAST_SPAN.
_HEADROOM, _LEAST_SPAN = 1.005, 1.5


def trace_tradeoff(plan: Plan, designed: Response) -> Tradeoff:
    """Returns designs from the tightest limit that every region meets to where it binds no more.

    The other limits stay. `designed` are the shims under the request's own limits.
    """
    option = f"max_{plan.options.tradeoff}_ratio"
    rows = plan.limits.loads.power if plan.options.tradeoff == "power" else plan.limits.loads.local_sar
    lifted, unit_ratio = plan.with_limit(option, math.inf), plan.with_limit(option, 1.0).solver()

    def ratio(shims: Response) -> float:
        return float((unit_ratio.loads(shims) * unit_ratio.relative)[:, rows].max())

    solver = lifted.solver()
    factors = solver.selecting(rows) * plan.limits.over_baseline
    leanest, lean_leaders = solver.lowest(factors, solver.scales, designed, plan.regions.every)
    free = lifted.solve([designed])
    least = _HEADROOM * max(ratio(leanest), 1e-3)
    most = max(ratio(free.shims), _LEAST_SPAN * least)
    limits = [
        significant(each, 3, ROUND_UP) for each in np.geomspace(least, most, plan.options.tradeoff_points)
    ]
    plans = [plan.with_limit(option, limit) for limit in limits]

    # The best few optima are followed from each end to the other, which costs far less than a search a point.
    tightened, leaders = [], free.leaders
    for limited in reversed(plans):
        shims, _, _, leaders = limited.solve([leanest], leaders)
        tightened.append(shims.weights)
    points, shims, leaders = [], leanest, lean_leaders
    for limit, limited in zip(limits, plans, strict=True):
        # The last point's shims meet this limit too, so their error cannot rise.
        known = [shims, designed, plan.regions.respond(tightened.pop())]
        shims, _, _, leaders = limited.solve(known, leaders)
        driven, overall, _ = limited.driver().shims(shims)
        points.append(TradeoffPoint(limit, fmean(shim.metrics.cov for shim in driven), overall, driven))
    return Tradeoff(option, points)
