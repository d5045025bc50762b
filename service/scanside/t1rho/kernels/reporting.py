"""Turns a voxel's solutions into its maps, standard errors and status.

The covariance of the parameters is σ² (JᵀJ)⁻¹, with the amplitude projected out of J.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from scanside.runtime.simd.algebra import TINY, Vector, inverse_diagonal, solve
from scanside.runtime.simd.dual import Dual, gradient, unknowns
from scanside.runtime.simd.language import (
    Number,
    Rows,
    angle,
    at_least,
    clip,
    dot,
    either,
    only_where,
    sqrt,
    where,
)
from scanside.t1rho.kernels.descent import Solution
from scanside.t1rho.kernels.misfit import misfit
from scanside.t1rho.kernels.residuals import Problem
from scanside.t1rho.kernels.scaling import COSINE, ENERGY, NOISE_SHARE, PEAK, SIGMA, SINE
from scanside.t1rho.models import Derived, SignalModel
from scanside.t1rho.status import SUSPECT, Status

UNDETERMINED_ERROR = 0.5
"""The relative standard error of a main time above which a voxel is undetermined."""

# Noise-free data still has float32's rounding, as a share of the voxel's peak.
_LEAST_NOISE = 1e-6
_AMPLITUDE = Derived("amplitude", "Amplitude", lambda amplitude, *_: amplitude, is_signal=True)


class Ends(NamedTuple):
    """One model's bounds."""

    low: Vector
    high: Vector
    """In the solver's units."""
    map_low: Vector
    map_high: Vector


def air_energy(images: int, coils: float) -> float:
    """Air's Σ signal² / σ², a χ² with two terms per image and channel, two SDs above its mean."""
    return 2 * images * coils + 4 * math.sqrt(images * coils)


def report(
    models: Sequence[SignalModel],
    problems: list[Problem],
    solutions: list[Solution],
    minima: list[Number],
    ends: list[Ends],
    scales: Rows,
    fitted_scales: Rows,
    air: Number,
    *,
    regularised: bool,
) -> dict[str, Number]:
    """Every map of the voxel by name.

    `problems` hold the voxel's own signal. If `regularised`, only the amplitudes were fitted to that. Where
    there is a floor or pooling, a voxel whose Σ signal² / σ² is under `air` is undetermined.
    `minima` are the least-squares costs of the signal that `fitted_scales` describe, by which `auto` chooses.
    """
    peak = scales[PEAK]
    sigma = scales[SIGMA] / peak
    variance = at_least(sigma * sigma, _LEAST_NOISE**2)
    fits = zip(models, problems, solutions, ends, strict=True)
    described = [_describe(*each, scales, variance, regularised=regularised) for each in fits]
    fitted_sigma = scales[SIGMA] / fitted_scales[PEAK]
    fitted_variance = at_least(fitted_sigma * fitted_sigma, _LEAST_NOISE**2) * fitted_scales[NOISE_SHARE]
    found = _choose(models, described, minima, fitted_variance)

    # Pooling makes air's noise floor look like a precise, slow decay.
    is_air = scales[ENERGY] < air * variance
    is_air = is_air if problems[0].floor else is_air & (scales[NOISE_SHARE] < 1)
    found["status"] = where(is_air, Status.UNDETERMINED, found["status"])
    fitted = (peak > 0) & (found["amplitude"] < math.inf) & (found["nrmsr"] < math.inf)
    with_error = fitted & (sigma >= 0)
    unfitted = {"status": where(peak <= 0, Status.NOT_FITTED, Status.FAILED), "model_choice": 0}
    return {
        name: where(with_error if name.endswith("_se") else fitted, value, unfitted.get(name, math.nan))
        for name, value in found.items()
    }


def _describe(
    model: SignalModel,
    problem: Problem,
    best: Solution,
    ends: Ends,
    scales: Rows,
    variance: Number,
    *,
    regularised: bool,
) -> dict[str, Number]:
    """One model's maps. `variance` is that of one voxel's signal, in units of this one's peak."""
    power = dot(best.amplitudes, best.amplitudes)
    amplitude = sqrt(power) if len(best.amplitudes) == 2 else best.amplitudes[0]
    pooled = variance * scales[NOISE_SHARE]
    # A regularised voxel keeps its own signal and noise, but a region's mean signal is itself pooled.
    variance = variance if regularised else pooled
    # The amplitude is always fitted to that signal, and inherits the other parameters' errors.
    own = variance / at_least(best.decay_energy, TINY)
    found = {"nrmsr": sqrt(abs(best.cost) / scales[ENERGY])}
    if len(best.amplitudes) == 2:
        cosine, sine = scales[COSINE], scales[SINE]
        turned = (dot(best.amplitudes, axis) for axis in ((cosine, -sine), (sine, cosine)))
        found["phase_deg"] = math.degrees(1) * angle(*turned)
        found["phase_deg_se"] = math.degrees(1) * sqrt(own / power)

    # By the delta method, with A = Â(p) + its own noise, and ∂Â/∂p = −A × coupling.
    *parameters, noisy = unknowns((*best.parameters, amplitude))
    followed = noisy + Dual(0.0, {at: -amplitude * entry for at, entry in enumerate(best.coupling)})
    for derived in (_AMPLITUDE, *model.derived):
        result = derived.formula(followed, *model.in_map_units(parameters))
        *slopes, by_amplitude = gradient(result, model.unknowns)
        spread = own * by_amplitude * by_amplitude + pooled * dot(
            slopes, solve(best.curvature, tuple(slopes))
        )
        unit = scales[PEAK] if derived.is_signal else 1.0
        found[derived.name], found[f"{derived.name}_se"] = unit * result.value, unit * sqrt(spread)

    errors, on_bound = [sqrt(pooled * entry) for entry in inverse_diagonal(best.curvature)], []
    for at, parameter in enumerate(model.parameters):
        solved, low, high = best.parameters[at], ends.map_low[at], ends.map_high[at]
        at_low, at_high = solved <= ends.low[at], solved >= ends.high[at]
        value = where(at_low, low, where(at_high, high, clip(parameter.from_solver(solved), low, high)))
        found[parameter.name] = value
        found[f"{parameter.name}_se"] = errors[at] * value if parameter.is_time else errors[at]
        if parameter.natural_high is not None:
            at_high = at_high & (abs(high - parameter.natural_high) > 0)
        on_bound.append(at_low | at_high)

    status = where(either(on_bound), Status.ON_BOUND, Status.CONVERGED)
    status = where(best.stopped > 0, Status.STOPPED, status)
    undetermined = either(~(error <= UNDETERMINED_ERROR) for error in errors[: model.main_times])

    def tested() -> Number:
        certain, likely = misfit(model, problem, best, variance, scales[ENERGY], pooled=regularised)
        return where(certain, Status.MISFIT, where(likely, status + SUSPECT, status))

    # Where a bound holds the main time, that is the cause of the residual, and the status should name it.
    status = only_where(~(undetermined | either(on_bound[: model.main_times])), tested, status)
    return found | {"status": where(undetermined, Status.UNDETERMINED, status)}


def _choose(
    models: Sequence[SignalModel],
    described: list[dict[str, Number]],
    costs: list[Number],
    variance: Number,
) -> dict[str, Number]:
    """The maps of the model with the lowest cost / σ² + penalty, and NaN for those that it lacks.

    A model that the data determine goes before any that they do not. The first model's main map holds the
    main time of whichever is chosen.
    """
    main = models[0].parameters[0].name
    chosen, lowest = described[0] | {"model_choice": 1}, costs[0]
    for number, (model, maps, cost) in enumerate(zip(models, described, costs, strict=True)):
        if number:
            time, score = model.parameters[0].name, cost + model.auto_penalty * variance
            rival = maps | {"model_choice": number + 1, main: maps[time], f"{main}_se": maps[f"{time}_se"]}
            is_open, was_open = (abs(each["status"] - Status.UNDETERMINED) < 0.5 for each in (rival, chosen))
            wins = (was_open & ~is_open) | ((score < lowest) & (was_open | ~is_open))
            lowest = where(wins, score, lowest)
            chosen = {n: where(wins, rival.get(n, math.nan), chosen.get(n, math.nan)) for n in chosen | rival}
    return chosen
