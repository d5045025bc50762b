"""Bi-exponential decay, for two pools of water that exchange slowly."""

import math

from scanside.runtime.simd.dual import Number
from scanside.t1rho.models import mono
from scanside.t1rho.models.base import Bounds, Parameter, SignalModel
from scanside.t1rho.protocol import Protocol

# The bounds of the HDNLS paper, but for its longest time.
_LONG = Parameter("long_ms", "Long T1ρ (ms)", 5.0, 3000.0, try_bounds=True)
_SHORT = Parameter("short_ms", "Short T1ρ (ms)", 0.5, 4.0, try_bounds=True)


def decay(tsl_ms: Number, long_ms: Number, short_ms: Number, long_fraction: Number) -> Number:
    """S / A = f exp(−t / Tl) + (1 − f) exp(−t / Ts), where t is the spin-lock time."""
    return long_fraction * mono.decay(tsl_ms, long_ms) + (1 - long_fraction) * mono.decay(tsl_ms, short_ms)


def _suit_and_keep_apart(given: Bounds, protocol: Protocol | None) -> Bounds:
    """The two ranges meet at √(4 ms × the longest time): 12 ms for times up to 36 ms, and 18 for 80.

    A component under half the shortest time has nearly gone by the first image, so the short range starts
    there. The default of one component gives way to the user's range for the other.
    """
    low, high = _SHORT.low, _SHORT.high
    if protocol is not None:
        high = min(max(high, round(math.sqrt(high * protocol.tsl_ms.max()), 1)), _LONG.high / 2)
    high = min(high, given.get("long_ms", (math.inf,))[0])
    if protocol is not None:
        low = max(low, min(float(protocol.tsl_ms.min()), high) / 2)
    short = given.get("short_ms") or (low, high)
    long = given.get("long_ms") or (max(_LONG.low, short[1]), _LONG.high)
    if not short[0] < short[1] <= long[0] < long[1]:
        raise ValueError(
            "bounds: short_ms and long_ms overlap, so the two could swap. "
            "Let short_ms end where long_ms starts, or below"
        )
    return {"long_ms": long, "short_ms": short}


MODEL = SignalModel(
    "biexp",
    (_LONG, _SHORT, Parameter("long_fraction", "Long fraction", 0.01, 0.99, widest=(0.0, 1.0))),
    decay,
    start=lambda time_ms: (1.34986 * time_ms, 2.0, 0.7),
    auto_penalty=7.05,
    has_network=True,
    packed=True,
    adjust_bounds=_suit_and_keep_apart,
)
