"""Mono-exponential decay."""

from scanside.runtime.simd.dual import Number, exp
from scanside.t1rho.models.base import Parameter, SignalModel

T1RHO = Parameter("t1rho_ms", "T1ρ (ms)", 1.0, 3000.0)


def decay(tsl_ms: Number, t1rho_ms: Number) -> Number:
    """S / A = exp(−t / T), where t is the spin-lock time."""
    return exp(-(tsl_ms / t1rho_ms))


MODEL = SignalModel(
    "mono", (T1RHO,), decay, start=lambda time_ms: (time_ms,), auto_penalty=0, has_network=True
)
