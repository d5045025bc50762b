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
    shims = solver.lowest(factors, solver.scales, designed, plan.regions.every)
    least = _HEADROOM * max(ratio(shims), 1e-3)
    most = max(ratio(lifted.solve(designed)), _LEAST_SPAN * least)
    points = []
    for exact in np.geomspace(least, most, plan.options.tradeoff_points):
        limited = plan.with_limit(option, limit := significant(exact, 3, ROUND_UP))
        # The last point's shims meet this limit too, so their error cannot rise.
        shims = limited.solve(shims)
        driven, overall, _ = limited.driver().shims(shims)
        points.append(TradeoffPoint(limit, fmean(shim.metrics.cov for shim in driven), overall, driven))
    return Tradeoff(option, points)
