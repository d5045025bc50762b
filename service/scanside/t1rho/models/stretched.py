"""Stretched-exponential (Kohlrausch) decay, for a broad spread of relaxation times in a voxel."""

from scanside.runtime.simd.dual import Number, exp, log
from scanside.t1rho.models.base import Parameter, SignalModel
from scanside.t1rho.models.mono import T1RHO
from scanside.t1rho.protocol import Protocol

# Stands for log(0): finite, so that it may be multiplied by 0, and low enough that exp(0.01 × it) is 0.
_LOG_OF_ZERO = -1e4


def decay(log_tsl: Number, t1rho_ms: Number, beta: Number) -> Number:
    """S / A = exp(−(t / T)^β), from the logarithm of the spin-lock time t."""
    return exp(-exp(beta * (log_tsl - log(t1rho_ms))))


def _log_times(protocol: Protocol) -> tuple[Number]:
    at_zero = protocol.tsl_ms == 0
    return (log(protocol.tsl_ms + at_zero) + _LOG_OF_ZERO * at_zero,)


MODEL = SignalModel(
    "stretched",
    (T1RHO, Parameter("beta", "Stretch β", 0.1, 1.0, widest=(0.01, 2.0), natural_high=1.0)),
    decay,
    start=lambda time_ms: (time_ms, 0.8),
    columns=_log_times,
    auto_penalty=4.5,
    has_network=True,
    packed=True,
    standard_cap=300,
)
