"""Bi-exponential decay: `A (f exp(-t / Tl) + (1 - f) exp(-t / Ts))`."""

import math
from collections.abc import Sequence

from scanside.t1rho.models import mono
from scanside.t1rho.models.base import Elementwise, Number, Parameter, SignalModel


def decay(
    parameters: Sequence[Number], tsl_ms: Number, log_tsl: Number, exp: Elementwise
) -> tuple[Number, tuple[Number, ...]]:
    log_long, log_short, fraction = parameters
    long, (by_long,) = mono.decay((log_long,), tsl_ms, log_tsl, exp)
    short, (by_short,) = mono.decay((log_short,), tsl_ms, log_tsl, exp)
    gap = long - short
    return short + fraction * gap, (fraction * by_long, (1 - fraction) * by_short, gap)


BIEXP = SignalModel(
    "biexp",
    (
        Parameter("long_ms", 5.0, 3000.0),
        Parameter("short_ms", 0.5, 4.0),
        Parameter("long_fraction", 0.01, 0.99),
    ),
    decay,
    lambda log_time: (log_time + 0.3, math.log(2.0), 0.7),
)
