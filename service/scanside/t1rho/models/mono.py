"""Mono-exponential decay: `A exp(-t / T)`."""

from collections.abc import Sequence

from scanside.t1rho.models.base import Elementwise, Number, Parameter, SignalModel


def decay(
    parameters: Sequence[Number], tsl_ms: Number, log_tsl: Number, exp: Elementwise
) -> tuple[Number, tuple[Number, ...]]:
    (log_time,) = parameters
    elapsed = tsl_ms * exp(-log_time)
    left = exp(-elapsed)
    return left, (left * elapsed,)


MONO = SignalModel("mono", (Parameter("t1rho_ms", 1.0, 3000.0),), decay, lambda log_time: (log_time,))
