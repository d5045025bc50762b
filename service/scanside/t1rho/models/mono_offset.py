"""Mono-exponential decay to a constant, as where T1 recovery after the preparation is not cycled out."""

from scanside.runtime.simd.dual import Number
from scanside.t1rho.models import mono
from scanside.t1rho.models.base import Derived, Parameter, SignalModel


def decay(tsl_ms: Number, t1rho_ms: Number, offset_ratio: Number) -> Number:
    """S / A = exp(−t / T) + C / A, where t is the spin-lock time."""
    return mono.decay(tsl_ms, t1rho_ms) + offset_ratio


MODEL = SignalModel(
    "mono-offset",
    (mono.T1RHO, Parameter("offset_ratio", "Offset over amplitude", -1.0, 4.0, widest=(-10.0, 100.0))),
    decay,
    start=lambda time_ms: (time_ms, 0.0),
    derived=(Derived("offset", "Offset", lambda amplitude, _, ratio: amplitude * ratio, is_signal=True),),
    packed=True,
)
