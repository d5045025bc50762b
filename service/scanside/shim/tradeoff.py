"""The curve of CoV against the power limit or the local SAR limit."""

import math
from collections.abc import Sequence
from decimal import ROUND_UP
from statistics import fmean

import numpy as np

from scanside.shim.plan import Plan
from scanside.shim.region.region import Response
from scanside.shim.result import Tradeoff, TradeoffPoint
from scanside.shim.rounding import significant

# The curve starts just above the least ratio that any shim meets, and spans at least a factor of _LEAST_SPAN.
_HEADROOM, _LEAST_SPAN = 1.005, 1.5


def trace_tradeoff(plan: Plan, designed: Sequence[Response]) -> Tradeoff:
    """Returns designs from the tightest limit that every region meets to where it binds no more.

    The other limits stay. `designed` are the shims under the request's own limits.
    """
    option = f"max_{plan.options.tradeoff}_ratio"
    rows = plan.limits.loads.power if plan.options.tradeoff == "power" else plan.limits.loads.local_sar
    lifted = plan.with_limit(option, math.inf)
    unit_ratio = plan.with_limit(option, 1.0)

    def ratio(index: int, shim: Response) -> float:
        solver = unit_ratio.solver(index)
        return float((solver.loads(shim) * solver.relative)[rows].max())

    def leanest(index: int) -> Response:
        solver = lifted.solver(index)
        return (
            solver.lowest(solver.selecting(rows) * plan.limits.over_baseline, solver.scales, designed[index])
            or designed[index]
        )

    indices = range(len(designed))
    shims = plan.run.map(leanest, indices)
    least = _HEADROOM * max(*map(ratio, indices, shims), 1e-3)
    most = max(*map(ratio, indices, lifted.solve(designed)), _LEAST_SPAN * least)
    points = []
    for exact in np.geomspace(least, most, plan.options.tradeoff_points):
        limited = plan.with_limit(option, limit := significant(exact, 3, ROUND_UP))
        # The last point's shims meet this limit too, so their error cannot rise.
        shims = limited.solve(shims)
        driven, overall = limited.driver().shims(shims)
        points.append(TradeoffPoint(limit, fmean(shim.metrics.cov for shim in driven), overall, driven))
    return Tradeoff(option, points)
