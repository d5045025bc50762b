"""A decay that speeds up, which none of the shipped models can follow: the one file of a new model."""

from scanside.runtime.simd.dual import exp
from scanside.t1rho.models.base import Derived, Parameter, SignalModel


def decay(tsl_ms, initial_ms, bend):
    """S / A = exp(−x − b x²), where x = t / T."""
    elapsed = tsl_ms / initial_ms
    return exp(-elapsed - bend * elapsed * elapsed)


MODEL = SignalModel(
    "bent",
    (Parameter("initial_ms", "Initial time (ms)", 1, 3000), Parameter("bend", "Bend", 0, 1, widest=(0, 9))),
    decay,
    start=lambda time_ms: (time_ms, 0.1),
    derived=(Derived("rate_per_s", "Initial rate (1/s)", lambda amplitude, time_ms, bend: 1000 / time_ms),),
    auto_penalty=5,
)
