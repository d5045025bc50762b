"""The fit of one voxel, from its scaled signal to its maps: the one program that the CPU and the GPU run.

Each `descend` is a stage that a scheduler may pack. Nothing here knows which device it is on.
"""

from typing import NamedTuple, TypeAlias, cast

from scanside.runtime.simd.algebra import TINY, Vector, inverse_diagonal
from scanside.runtime.simd.language import (
    Number,
    Rows,
    at_least,
    dot,
    either,
    log,
    read,
    sum_over_rows,
    where,
    write,
)
from scanside.t1rho.kernels.descent import Solution, descend
from scanside.t1rho.kernels.reporting import Ends, report
from scanside.t1rho.kernels.residuals import Problem
from scanside.t1rho.kernels.scaling import ENERGY, NOISE_SHARE, PEAK, SIGMA, relative_variance
from scanside.t1rho.models import SignalModel

Signal: TypeAlias = tuple[Rows, tuple[Rows, ...]]
"""A voxel's `scales` and its scaled `parts`, as `scaling.normalise` leaves them."""
Tables: TypeAlias = tuple[Rows, Rows, Rows, tuple[tuple[tuple[Rows, ...], Rows], ...]]
"""The `Settings`, each image's elapsed time, the `floor_table`, and each model's columns and `Ends`."""

# A time is loose when its standard error is this share of its bounds' span, both as logarithms.
_LOOSE = 0.6
_CLEARLY_BETTER = 2e-3
# The main time's relative standard error, from which on removing the floor cannot make it determined.
_HOPELESS_ERROR = 0.7
# Costs: as a share of the signal's energy, and in units of its peak.
_MOSTLY_NOISE, _USUAL_COST = 0.02, 1e-4
# A prior of this weight holds a parameter to its last bit.
_IMMOVABLE = 1e14
_FAINTEST_FOR_START, _SLOWEST_START_PER_MS = 0.02, 1e-6


class Variant(NamedTuple):
    """What a kernel is compiled for. Times, bounds, noise and iteration caps are its arguments."""

    models: tuple[SignalModel, ...]
    names: tuple[str, ...]
    """The maps to write; none to write each model's `Solution` instead."""
    above_floor: bool
    regularised: bool


class Settings(NamedTuple):
    """The numbers that all voxels of a fit share."""

    air_energy: Number
    """The most Σ signal² / σ² that a voxel of air has."""
    prior_weight: Number
    iteration_caps: Vector
    """Per model."""


def fit_voxel(
    out: Rows,
    own: Signal,
    pooled: Signal | tuple[()],
    starts: tuple[Rows | tuple[()], ...],
    tables: Tables,
    *,
    variant: Variant,
) -> None:
    """Fits each model, and writes the maps to `out`.

    `pooled` is the mean signal of the voxel's neighbourhood, if it has one. `starts` holds each model's first
    parameters in the solver's units, or `()` for a start in closed form.
    """
    shared, elapsed_ms, floor_table, per_model = tables
    settings = read(shared, Settings(0, 0, (0,) * len(variant.models)))
    (scales, parts), (fitted_scales, fitted_parts) = own, pooled or own
    variance, own_variance = (
        relative_variance(scales[SIGMA], each[PEAK]) for each in (fitted_scales, scales)
    )
    pooled_variance = variance * fitted_scales[NOISE_SHARE]
    problems, solutions, minima, all_ends = [], [], [], []
    for at, model in enumerate(variant.models):
        zeros, (columns, bounds) = (0.0,) * len(model.parameters), per_model[at]
        all_ends.append(ends := read(bounds, Ends(*[zeros] * 4)))
        problem = Problem(fitted_parts, columns, ends.low, ends.high, settings.iteration_caps[at])
        if variant.above_floor:
            # Air would take most of the steps, and stay undetermined. It keeps its start.
            clear = fitted_scales[ENERGY] > settings.air_energy * variance
            problem = problem._replace(iteration_cap=where(clear, problem.iteration_cap, 0.0))
        if isinstance(starts[at], tuple):
            start = model.solver_start(log_linear_time(fitted_parts[0], elapsed_ms))
        else:
            start = read(starts[at], zeros)
        if variant.above_floor and len(model.parameters) == 1:
            # It only leads to the fit above the floor, and one parameter has no valley to stop short in.
            found = descend(model, problem, start, roughly=True)
        else:
            found = _search(model, problem, start)
        if variant.above_floor:
            problem = problem._replace(floor=(variance, floor_table))
            # So would what hardly decays. It keeps its plain fit.
            decays = pooled_variance < _HOPELESS_ERROR**2 * found.curvature[0][0]
            found = _resume(model, problem, found, clear & decays)
        minima.append(found.cost)
        if variant.regularised:
            found = _with_prior(model, problem, found, settings.prior_weight * pooled_variance)
            floor = (own_variance, floor_table) if variant.above_floor else ()
            problem = problem._replace(parts=parts, floor=floor)
            found = _amplitude_alone(model, problem, found)
        problems.append(problem)
        solutions.append(found)
    if variant.names:
        maps = report(
            variant.models,
            problems,
            solutions,
            minima,
            all_ends,
            scales,
            fitted_scales,
            settings.air_energy,
            regularised=variant.regularised,
        )
        write(out, tuple(maps[name] for name in variant.names))
    else:
        write(out, tuple(solutions))


def log_linear_time(signal: Rows, elapsed_ms: Rows) -> Number:
    """The T, in ms, that minimises Σ y² (ln y − a + t / T)². The weights make up for the logarithm."""

    def terms(image: Number) -> Vector:
        value = at_least(signal[image], _FAINTEST_FOR_START)
        delay, height = elapsed_ms[image] - elapsed_ms[0], log(value)
        return tuple(value * value * term for term in (1.0, delay, height, delay * delay, delay * height))

    weight, delay, height, square, product = sum_over_rows(signal, terms, (0.0,) * 5)
    rate = (delay * height - weight * product) / at_least(weight * square - delay * delay, TINY)
    return 1 / at_least(rate, _SLOWEST_START_PER_MS)


def _search(model: SignalModel, problem: Problem, start: Vector) -> Solution:
    """The descent from `start`, then a multistart for the other minima of a model with several times.

    Those lie where a time that the data hardly fix is on one of its bounds. Such a voxel is fitted again with
    that time held there, and goes on from the best result.
    """
    found: Solution = descend(model, problem, start)
    places = [at for at, parameter in enumerate(model.parameters) if parameter.try_bounds]
    if not places:
        return found
    explained = dot(found.amplitudes, found.amplitudes) * found.decay_energy
    variance = where(found.cost < _MOSTLY_NOISE * explained, at_least(found.cost, _USUAL_COST), 0.0)
    best, lowest, wins = found.parameters, found.cost * (1 - _CLEARLY_BETTER), []
    for at in places:
        reach, start = _LOOSE * (problem.high[at] - problem.low[at]), best
        loose = (variance * inverse_diagonal(found.curvature)[at] > reach * reach) & (
            problem.iteration_cap > 0
        )
        for end in (problem.low[at], problem.high[at]):
            low, high = ((*ends[:at], end, *ends[at + 1 :]) for ends in (problem.low, problem.high))
            held = problem._replace(low=low, high=high)
            reached, cost = descend(model, held, start, wanted=loose, keep=lambda s: (s.parameters, s.cost))
            wins.append(loose & (cost < lowest))
            best, lowest = where(wins[-1], (reached, cost), (best, lowest))
    return _resume(model, problem, found._replace(parameters=best), either(wins))


def _resume(model: SignalModel, problem: Problem, found: Solution, wanted: Number = True) -> Solution:
    """Goes on from `found` where that is `wanted`, and keeps it elsewhere."""
    # Without a floor, the first step solves for the amplitude.
    amplitude = found.amplitudes[0] if problem.floor else 1.0
    resumed = descend(model, problem, found.parameters, amplitude, wanted=wanted)
    return cast(Solution, where(wanted, resumed, found))


def _with_prior(model: SignalModel, problem: Problem, found: Solution, strength: Number) -> Solution:
    """Adds strength × ((p − centre) / half span)² to the cost, for each parameter and its bounds."""
    ends = list(zip(problem.low, problem.high, strict=True))
    centres = tuple((low + high) / 2 for low, high in ends)
    weights = tuple(4 * strength / ((high - low) * (high - low)) for low, high in ends)
    return _resume(model, problem._replace(prior=(centres, weights)), found, strength > 0)


def _amplitude_alone(model: SignalModel, problem: Problem, found: Solution) -> Solution:
    """Fits the amplitude to the problem's signal, with the parameters held at those of `found`."""
    held = problem._replace(prior=(found.parameters, (_IMMOVABLE,) * len(found.parameters)))
    own: Solution = descend(model, held._replace(floor=()), found.parameters)
    return (_resume(model, held, own) if problem.floor else own)._replace(stopped=found.stopped)
