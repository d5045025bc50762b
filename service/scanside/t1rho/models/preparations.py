"""`mono` for a series with several kinds of preparation: a time for each, and one amplitude for all.

    S / A = exp(−t / T1ρ(f) − te / T2)

t is an image's spin-lock time, f its spin-lock frequency, and te the echo time of its T2 preparation.
"""

import re
from dataclasses import replace
from functools import lru_cache

from scanside.runtime.simd.dual import Number, exp
from scanside.t1rho.models import mono
from scanside.t1rho.models.base import Bounds, Derived, Parameter, SignalModel
from scanside.t1rho.protocol import Protocol

T2 = replace(mono.T1RHO, name="t2_ms", title="T2 (ms)")
AT_FREQUENCY = replace(mono.T1RHO, name="t1rho_{}hz_ms", title="T1ρ at {} Hz (ms)")
"""A pattern for the map of each frequency."""
DISPERSION = Derived("dispersion_per_s", "Dispersion (1/s)", lambda _, low, high: 1e3 / low - 1e3 / high)
"""1 / T1ρ at the lowest frequency, less that at the highest."""


def frequency_in(name: str) -> str | None:
    """The digits of the frequency in the name of a map, if it has any."""
    return match[1] if (match := re.fullmatch(AT_FREQUENCY.name.format("([0-9]+)"), name)) else None


def model_for(protocol: Protocol) -> SignalModel:
    """The model with a parameter for each of the protocol's frequencies, and for T2 if it varies `te`."""
    if protocol.is_one_decay:
        return mono.MODEL
    return _model(protocol.frequencies if protocol.frequencies[1:] else (), protocol.has_t2)


# Kernels are looked up by the model's identity.
@lru_cache(maxsize=256)
def _model(frequencies: tuple[int, ...], has_t2: bool) -> SignalModel:
    t1rhos: list[Parameter] = [
        replace(mono.T1RHO, name=AT_FREQUENCY.name.format(hz), title=AT_FREQUENCY.title.format(hz))
        for hz in frequencies
    ] or [mono.T1RHO]
    count = len(t1rhos) + has_t2

    def columns(protocol: Protocol) -> tuple[Number, ...]:
        """For each parameter, how long it acted on each image."""
        locked = [protocol.tsl_ms * (protocol.whole_hz == hz) for hz in frequencies] or [protocol.tsl_ms]
        return (*locked, *[protocol.t2_prep_ms] * has_t2)

    def decay(*numbers: Number) -> Number:
        first, *others = (spent / time for spent, time in zip(numbers[:count], numbers[count:], strict=True))
        return exp(-sum(others, first))

    def dispersion(amplitude: Number, *times: Number) -> Number:
        return DISPERSION.formula(amplitude, times[0], times[len(t1rhos) - 1])

    def for_every_frequency(given: Bounds, _: Protocol | None) -> Bounds:
        return {each.name: given[mono.T1RHO.name] for each in t1rhos if mono.T1RHO.name in given}

    return SignalModel(
        mono.MODEL.name,
        (*t1rhos, *[T2] * has_t2),
        decay,
        start=lambda time_ms: (time_ms,) * count,
        columns=columns,
        derived=(replace(DISPERSION, formula=dispersion),) if frequencies else (),
        main_times=count,
        packed=True,
        adjust_bounds=for_every_frequency,
    )
