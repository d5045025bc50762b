"""Bi-exponential decay, for two pools of water that exchange slowly."""

from scanside.runtime.simd.dual import Number
from scanside.t1rho.models import mono
from scanside.t1rho.models.base import Bounds, Parameter, SignalModel
from scanside.t1rho.protocol import Protocol

_LONG = Parameter("long_ms", "Long T1ρ (ms)", 5.0, 3000.0, try_bounds=True)
_SHORT = Parameter("short_ms", "Short T1ρ (ms)", 0.5, 4.0, try_bounds=True)


def decay(tsl_ms: Number, long_ms: Number, short_ms: Number, long_fraction: Number) -> Number:
    """S / A = f exp(−t / Tl) + (1 − f) exp(−t / Ts), where t is the spin-lock time."""
    return long_fraction * mono.decay(tsl_ms, long_ms) + (1 - long_fraction) * mono.decay(tsl_ms, short_ms)


def _keep_apart(given: Bounds, protocol: Protocol | None) -> Bounds:
    """The default of one component gives way to the user's range for the other."""
    short = given.get("short_ms") or (_SHORT.low, min(_SHORT.high, given.get("long_ms", (_LONG.low,))[0]))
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
    adjust_bounds=_keep_apart,
)
