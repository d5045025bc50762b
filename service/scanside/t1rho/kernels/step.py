"""One step of bounded Levenberg–Marquardt, for one voxel."""

import math
from functools import reduce
from typing import NamedTuple

from scanside.t1rho.kernels.algebra import Triangle, Vector, added_to_diagonal, full_row, solve, triangle
from scanside.t1rho.kernels.language import at_least, at_most, clip, dot, exp, where
from scanside.t1rho.kernels.residuals import Local, Point, Voxel, blank_local, linearise
from scanside.t1rho.models import SignalModel
from scanside.t1rho.models.base import Number

RUNNING, CONVERGED, CAPPED = 0.0, 1.0, 2.0

_FIRST_DAMPING, _DAMPING_AFTER_FAILURE = 1e-3, 0.05
_EASING, _STIFFENING = 0.2, 4.0
# Of the fall in cost that a step promised: above the first it was good, below the second it failed.
_GOOD_SHARE, _POOR_SHARE = 0.6, 0.25
# Damps a parameter that the data hardly see, which would otherwise leap from wall to wall.
_BLIND_DAMPING = 0.3
_LONGEST_LOG_TIME_STEP, _LONGEST_SHAPE_STEP = 1.5, 0.4
# A step this short, which promises under this share of the cost, is the last, and needs no check.
_SHORT_STEP, _SMALL_GAIN = 0.01, 1e-3
# A step of any length that promises no more than this is not worth taking.
_NO_GAIN, _COST_RESOLUTION = 1e-5, 1e-13


class Search(NamedTuple):
    """All that the solver remembers of a voxel, so that it can be set aside and resumed to the same bits."""

    outcome: Number
    iterations: Number
    best: Local
    trial: Point
    promised: Number
    """The fall in cost that the quadratic model expects of the trial."""
    damping: Number


class Limits(NamedTuple):
    low: Vector
    high: Vector
    iteration_cap: Number


def begin(start: Point) -> Search:
    nothing = blank_local(len(start.amplitudes), len(start.parameters))._replace(point=start, cost=math.inf)
    return Search(RUNNING, -1.0, nothing, start, 0.0, _FIRST_DAMPING / _EASING)


def blank_search(model: SignalModel, parts: int) -> Search:
    """Shows how a search's numbers nest."""
    return begin(Point((0.0,) * parts, (0.0,) * len(model.parameters)))


def advance(model: SignalModel, voxel: Voxel, limits: Limits, search: Search) -> Search:
    """Weighs the trial, keeps it if it is better, and proposes the next. A finished search stays as it is."""
    tried = linearise(model, voxel, search.trial)
    gain = search.best.cost - tried.cost
    best = where(gain > 0, tried, search.best)
    damping = where(
        gain > _POOR_SHARE * abs(search.promised),
        where(gain > _GOOD_SHARE * search.promised, _EASING * search.damping, search.damping),
        at_least(_STIFFENING * search.damping, _DAMPING_AFTER_FAILURE),
    )
    trial, promised, length = _propose(model, voxel, limits, best, damping)

    iterations = search.iterations + 1
    capped, may_move = iterations >= limits.iteration_cap, limits.iteration_cap > 0
    last_step = (length < _SHORT_STEP) & (abs(promised) < _SMALL_GAIN * best.cost) & (damping < 1)
    settled = last_step | (abs(promised) < _NO_GAIN * best.cost + _COST_RESOLUTION)
    best = where(last_step & may_move, best._replace(point=trial, cost=best.cost - promised), best)
    outcome = where(settled & may_move, CONVERGED, where(capped, CAPPED, RUNNING))
    advanced: Search = where(
        search.outcome > RUNNING, search, Search(outcome, iterations, best, trial, promised, damping)
    )
    return advanced


def _propose(
    model: SignalModel, voxel: Voxel, limits: Limits, local: Local, damping: Number
) -> tuple[Point, Number, Number]:
    """The next point, the fall in cost that it promises, and the longest of its parameters' moves."""
    here = local.point.parameters
    curvature = local.curvature if voxel.prior is None else added_to_diagonal(local.curvature, voxel.prior[1])
    reach = [_LONGEST_LOG_TIME_STEP if each.is_time else _LONGEST_SHAPE_STEP for each in model.parameters]
    low = tuple(at_least(value - far, end) for value, far, end in zip(here, reach, limits.low, strict=True))
    high = tuple(at_most(value + far, end) for value, far, end in zip(here, reach, limits.high, strict=True))
    stiffness = [
        row[-1] + local.cost * (_BLIND_DAMPING / far**2) for row, far in zip(curvature, reach, strict=True)
    ]
    damped = added_to_diagonal(curvature, [damping * entry for entry in stiffness])
    target = _minimum_in_box(damped, local.descent, here, low, high)

    step = [new - old for new, old in zip(target, here, strict=True)]
    promised = dot(
        step, (2 * local.descent[at] - dot(full_row(curvature, at), step) for at in range(len(step)))
    )
    amplitudes = local.point.amplitudes
    if voxel.floor_variance is not None:
        catch_up = local.lag / (1 + damping)
        amplitudes = (amplitudes[0] + catch_up,)
        promised = promised + catch_up * (2 * local.lag - catch_up) * local.decay_energy
    rescale = exp(-dot(local.coupling, step))
    trial = Point(tuple(amplitude * rescale for amplitude in amplitudes), target)
    return trial, promised, reduce(at_least, map(abs, step))


def _minimum_in_box(matrix: Triangle, descent: Vector, here: Vector, low: Vector, high: Vector) -> Vector:
    """Goes towards the quadratic's minimum as far as the first wall, holds what met it, and goes on."""
    places = range(len(here))
    if len(here) == 1:
        return (clip(here[0] + solve(matrix, descent)[0], low[0], high[0]),)
    held = [
        ((here[at] <= low[at]) & (descent[at] < 0)) | ((here[at] >= high[at]) & (descent[at] > 0))
        for at in places
    ]
    target, pull = here, descent

    def among_free(row: int, column: int) -> Number:
        return (
            matrix[row][column]
            if row == column
            else where(held[row] | held[column], 0.0, matrix[row][column])
        )

    for _ in places:
        way = solve(triangle(len(here), among_free), tuple(where(held[at], 0.0, pull[at]) for at in places))
        walls = [where(way[at] > 0, high[at], low[at]) for at in places]
        room = [abs((walls[at] - target[at]) / way[at]) for at in places]
        share = reduce(lambda least, each: at_most(each, least), room, 1.0)
        met = [each <= share for each in room]
        target = tuple(
            where(met[at], walls[at], clip(target[at] + share * way[at], low[at], high[at])) for at in places
        )
        held = [held[at] | met[at] for at in places]
        pull = tuple(entry * (1 - share) for entry in pull)
    return target
