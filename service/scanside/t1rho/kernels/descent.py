"""One voxel's descent to the nearest minimum, by Levenberg–Marquardt within bounds.

Each step minimises the Gauss–Newton model within the bounds, with (JᵀJ + λ D) δ = Jᵀr for the free
parameters. D is about the diagonal of JᵀJ, and the damping λ follows how much of the promised fall in cost
the last step achieved (Marquardt, J. Soc. Indust. Appl. Math. 11, 1963).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from scanside.runtime.simd.algebra import Triangle, Vector, added_to_diagonal, full_row, solve, triangle
from scanside.runtime.simd.language import Number, at_least, at_most, clip, dot, exp, repeat, where
from scanside.runtime.simd.tracing import Nest
from scanside.t1rho.kernels.residuals import Point, Problem, Quadratic, linearise
from scanside.t1rho.models import SignalModel

_FIRST_DAMPING, _DAMPING_AFTER_FAILURE = 1e-3, 0.05
_EASING, _STIFFENING = 0.2, 4.0
# Of the fall in cost that a step promised: above the first it was good, below the second it failed.
_GOOD_SHARE, _POOR_SHARE = 0.6, 0.25
# Damps a parameter that the data hardly see, which would otherwise leap from bound to bound.
_BLIND_DAMPING = 0.3
_LONGEST_LOG_TIME_STEP, _LONGEST_SHAPE_STEP = 1.5, 0.4
# A step this short, which promises under this share of the cost, is the last, and needs no check.
_SHORT_STEP, _SMALL_GAIN = 0.01, 1e-3
# In a rough descent, any step this short is the last.
_ROUGH_STEP = 0.15
# A step of any length that promises no more than this is not worth taking.
_NO_GAIN, _COST_RESOLUTION = 1e-5, 1e-13


class Solution(NamedTuple):
    """Where a descent ended, in the solver's units and those of the voxel's peak. See also `Quadratic`."""

    amplitudes: Vector
    parameters: Vector
    cost: Number
    curvature: Triangle
    coupling: Vector
    decay_energy: Number
    iterations: Number
    stopped: Number
    """1 if the iteration cap ended it, and 0 if it converged."""


class _State(NamedTuple):
    """All that a descent remembers, so that it can be set aside and resumed to the same bits."""

    best: Quadratic
    trial: Point
    promised: Number
    """The fall in cost that the quadratic model expects of the trial."""
    damping: Number = _FIRST_DAMPING / _EASING
    iterations: Number = -1.0
    stopped: Number = 1.0

    def solution(self) -> Solution:
        point, cost, _, curvature, coupling, energy, _ = self.best
        return Solution(*point, cost, curvature, coupling, energy, self.iterations, self.stopped)


def blank_solution(model: SignalModel, parts: int) -> Solution:
    """Shows how a solution's numbers nest."""
    return _begin(Point((0.0,) * parts, (0.0,) * len(model.parameters))).solution()


def descend(
    model: SignalModel,
    problem: Problem,
    parameters: Vector,
    amplitude: Number = 1.0,
    *,
    wanted: Number = True,
    roughly: bool = False,
    keep: Callable[[Solution], Nest] = lambda solution: solution,
) -> Nest:
    """The `Solution` from this start, or what `keep` picks of it. It is meaningless where not `wanted`.

    `roughly` ends it near the minimum, which will do as the start of another descent.
    """
    amplitudes = (amplitude, 0.0)[: len(problem.parts)]
    start = Point(amplitudes, tuple(map(clip, parameters, problem.low, problem.high)))
    return repeat(_Step(model, roughly), _begin(start), problem, wanted, lambda state: keep(state.solution()))


def _begin(start: Point) -> _State:
    zeros = (0.0,) * len(start.parameters)
    unseen = Quadratic(start, math.inf, zeros, triangle(len(zeros), lambda *_: 0.0), zeros, 0.0, 0.0)
    return _State(unseen, start, 0.0)


@dataclass(frozen=True)
class _Step:
    """Weighs the trial, keeps it if it is better, and proposes the next."""

    model: SignalModel
    roughly: bool

    def __call__(self, state: _State, problem: Problem, going: Number) -> tuple[_State, Number]:
        tried = linearise(self.model, problem, state.trial)
        gain = state.best.cost - tried.cost
        best = where(going & (gain > 0), tried, state.best)
        damping = where(
            gain > _POOR_SHARE * abs(state.promised),
            where(gain > _GOOD_SHARE * state.promised, _EASING * state.damping, state.damping),
            at_least(_STIFFENING * state.damping, _DAMPING_AFTER_FAILURE),
        )
        trial, promised, length = _propose(self.model, problem, best, damping)

        iterations, may_move = state.iterations + where(going, 1.0, 0.0), going & (problem.iteration_cap > 0)
        if self.roughly:
            last_step = (length < _ROUGH_STEP) & (damping < 1)
        else:
            last_step = (length < _SHORT_STEP) & (abs(promised) < _SMALL_GAIN * best.cost) & (damping < 1)
        converged = (last_step | (abs(promised) < _NO_GAIN * best.cost + _COST_RESOLUTION)) & may_move
        best = where(last_step & may_move, best._replace(point=trial, cost=best.cost - promised), best)
        state = _State(best, trial, promised, damping, iterations, where(converged, 0.0, state.stopped))
        return state, ~converged & (iterations < problem.iteration_cap)


def _propose(
    model: SignalModel, problem: Problem, local: Quadratic, damping: Number
) -> tuple[Point, Number, Number]:
    """The next point, the fall in cost that it promises, and the longest of its parameters' moves."""
    here = local.point.parameters
    curvature = added_to_diagonal(local.curvature, problem.prior[1]) if problem.prior else local.curvature
    reach = [_LONGEST_LOG_TIME_STEP if each.is_time else _LONGEST_SHAPE_STEP for each in model.parameters]
    low = tuple(at_least(value - far, end) for value, far, end in zip(here, reach, problem.low, strict=True))
    high = tuple(at_most(value + far, end) for value, far, end in zip(here, reach, problem.high, strict=True))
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
    if problem.floor:
        catch_up = local.amplitude_step / (1 + damping)
        amplitudes = (amplitudes[0] + catch_up,)
        promised = promised + catch_up * (2 * local.amplitude_step - catch_up) * local.decay_energy
    rescale = exp(-dot(local.coupling, step))
    trial = Point(tuple(amplitude * rescale for amplitude in amplitudes), target)
    return trial, promised, reduce(at_least, map(abs, step))


def _minimum_in_box(matrix: Triangle, descent: Vector, here: Vector, low: Vector, high: Vector) -> Vector:
    """Active set: goes towards the minimum as far as the first bound, holds what met it, and goes on."""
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
