"""The program that turns a voxel's finished searches into its maps, standard errors and status."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from scanside.t1rho.kernels.algebra import TINY, Vector, inverse_diagonal, solve
from scanside.t1rho.kernels.fitting import COSINE, ENERGY, NOISE_SHARE, PEAK, SINE
from scanside.t1rho.kernels.language import angle, at_least, clip, dot, either, exp, read, sqrt, where
from scanside.t1rho.kernels.step import CONVERGED, Search, blank_search
from scanside.t1rho.models import SignalModel
from scanside.t1rho.models.base import Number
from scanside.t1rho.status import Status

UNDETERMINED_ERROR = 0.5
"""The relative standard error of the main time above which a voxel is undetermined."""

# Noise-free data still has float32's rounding, as a share of the voxel's peak.
_LEAST_NOISE = 1e-6
# How far, in noise variances, each model must lower the cost to replace the simpler ones.
_NOT_MONO_GAIN, _NOT_STRETCHED_GAIN = 4.5, 2.55


class Ends(NamedTuple):
    """One model's bounds."""

    low: Vector
    high: Vector
    """In the solver's units."""
    map_low: Vector
    map_high: Vector


def report(
    maps: Any,
    states: tuple[Any, ...],
    scales: Any,
    ends: tuple[Any, ...],
    noise: Any,
    *,
    models: tuple[SignalModel, ...],
    names: tuple[str, ...],
) -> None:
    """Writes the maps called `names`. `noise` holds σ, or NaN if unknown, and the energy of air."""
    peak, parts = scales[PEAK], 2 if "phase_deg" in names else 1
    sigma = noise[0] / peak
    variance = at_least(sigma * sigma, _LEAST_NOISE**2)
    searches, described = [], []
    for model, state, model_ends in zip(models, states, ends, strict=True):
        vector = (0.0,) * len(model.parameters)
        searches.append(read(state, blank_search(model, parts)))
        described.append(
            _describe(model, searches[-1], read(model_ends, Ends(*[vector] * 4)), scales, variance)
        )
    found = described[0]
    if len(models) > 1:
        found = _choose(described, [search.best.cost for search in searches], variance * scales[NOISE_SHARE])

    # Pooling makes air's noise floor look like a precise, slow decay.
    air = (scales[NOISE_SHARE] < 1) & (scales[ENERGY] < noise[1] * variance)
    found["status"] = where(air, Status.UNDETERMINED, found["status"])
    fitted = (peak > 0) & (found["amplitude"] < math.inf) & (found["nrmsr"] < math.inf)
    with_error = fitted & (sigma >= 0)
    unfitted = {"status": where(peak <= 0, Status.NOT_FITTED, Status.FAILED), "model_choice": 0}
    for row, name in enumerate(names):
        maps[row] = where(
            with_error if name.endswith("_se") else fitted, found[name], unfitted.get(name, math.nan)
        )


def _describe(
    model: SignalModel, search: Search, ends: Ends, scales: Any, variance: Number
) -> dict[str, Number]:
    best = search.best
    amplitudes = best.point.amplitudes
    power = dot(amplitudes, amplitudes)
    pooled = variance * scales[NOISE_SHARE]
    # The amplitude is always fitted to the voxel's own signal, and inherits the other parameters' errors.
    own = variance / at_least(best.decay_energy, TINY)
    inherited = pooled * power * dot(best.coupling, solve(best.curvature, best.coupling))
    found = {
        "amplitude": scales[PEAK] * (sqrt(power) if len(amplitudes) == 2 else amplitudes[0]),
        "amplitude_se": scales[PEAK] * sqrt(own + inherited),
        "nrmsr": sqrt(abs(best.cost) / scales[ENERGY]),
    }
    if len(amplitudes) == 2:
        cosine, sine = scales[COSINE], scales[SINE]
        found["phase_deg"] = math.degrees(1) * angle(
            dot(amplitudes, (cosine, -sine)), dot(amplitudes, (sine, cosine))
        )
        found["phase_deg_se"] = math.degrees(1) * sqrt(own / power)

    errors, on_bound = [sqrt(pooled * entry) for entry in inverse_diagonal(best.curvature)], []
    for at, parameter in enumerate(model.parameters):
        solved, low, high = best.point.parameters[at], ends.map_low[at], ends.map_high[at]
        at_low, at_high = solved <= ends.low[at], solved >= ends.high[at]
        value = where(at_low, low, where(at_high, high, clip(parameter.from_solver(solved, exp), low, high)))
        found[parameter.name] = value
        found[f"{parameter.name}_se"] = errors[at] * value if parameter.is_time else errors[at]
        if parameter.natural_high is not None:
            at_high = at_high & (abs(high - parameter.natural_high) > 0)
        on_bound.append(at_low | at_high)

    status = where(either(on_bound), Status.ON_BOUND, Status.CONVERGED)
    status = where(search.outcome > CONVERGED, Status.STOPPED, status)
    found["status"] = where(errors[0] <= UNDETERMINED_ERROR, status, Status.UNDETERMINED)
    return found


def air_energy(times: int, margin: float) -> float:
    """Air's summed squared magnitude over σ², a χ² with two terms a time, this many SDs above its mean."""
    return 2 * times + margin * 2 * math.sqrt(times)


def simplest_supported(costs: Sequence[Number], variance: Number) -> tuple[Number, Number]:
    """Whether the data need more than `mono`, and whether they need `biexp`."""
    mono, stretched, biexp = costs
    beyond_mono = (mono - stretched > _NOT_MONO_GAIN * variance) | (
        mono - biexp > (_NOT_MONO_GAIN + _NOT_STRETCHED_GAIN) * variance
    )
    return beyond_mono, beyond_mono & (stretched - biexp > _NOT_STRETCHED_GAIN * variance)


def _choose(described: list[dict[str, Number]], costs: list[Number], variance: Number) -> dict[str, Number]:
    """Each map from the chosen model, and NaN where that has none. `t1rho_ms` is its main time."""
    beyond_mono, beyond_stretched = simplest_supported(costs, variance)
    mono, stretched, biexp = (found | {"model_choice": number} for number, found in enumerate(described, 1))
    biexp |= {"t1rho_ms": biexp["long_ms"], "t1rho_ms_se": biexp["long_ms_se"]}
    return {
        name: where(
            beyond_stretched,
            biexp.get(name, math.nan),
            where(beyond_mono, stretched.get(name, math.nan), mono.get(name, math.nan)),
        )
        for name in mono | stretched | biexp
    }
