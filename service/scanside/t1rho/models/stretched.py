"""Stretched-exponential decay: `A exp(-(t / T)^β)`."""

from collections.abc import Sequence

from scanside.t1rho.models.base import Elementwise, Number, Parameter, SignalModel


def decay(
    parameters: Sequence[Number], tsl_ms: Number, log_tsl: Number, exp: Elementwise
) -> tuple[Number, tuple[Number, ...]]:
    log_time, beta = parameters
    log_elapsed = log_tsl - log_time
    stretched = exp(beta * log_elapsed)
    left = exp(-stretched)
    slope = left * stretched
    return left, (slope * beta, -slope * log_elapsed)


STRETCHED = SignalModel(
    "stretched",
    (Parameter("t1rho_ms", 1.0, 3000.0), Parameter("beta", 0.1, 1.0, natural_high=1.0)),
    decay,
    lambda log_time: (log_time, 0.8),
)
