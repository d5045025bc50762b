"""Takes one start to its nearest optimum under the limits, by damped sequential quadratic programming."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import allocator, inline
from scanside.runtime.simd.lanes import keep_loops_plain, new_lanes
from scanside.shim.search.basins import repeats
from scanside.shim.sqp.model import (
    MARGIN,
    Model,
    Problem,
    approximate,
    enlist,
    linearise,
    new_model,
    restrict,
    visit,
)
from scanside.shim.sqp.quadratic import Scratch, dot, factorise, new_scratch, solve_step

_MOST_STEPS = 80
_MOST_REJECTIONS = 10
# Steps in a row that come less than 1% nearer to broken limits, before the start is given up.
_MOST_STALLS = 8
_FIRST_DAMPING = 0.02


class Workspace(NamedTuple):
    model: Model
    scratch: Scratch
    field: Any
    values: NDArray[np.float64]
    factor: NDArray[np.float64]
    step: NDArray[np.float64]
    trial: NDArray[np.float64]
    wanted: NDArray[np.float64]
    proposed: NDArray[np.float64]


@inline
def _room(size: int) -> int:
    """How many limits may join the working set at once."""
    return 4 + size // 4


@allocator
def new_workspace(block_count: int, row_count: int, size: int) -> Workspace:
    capacity = size + 3 * _room(size)
    model, scratch = new_model(size, capacity), new_scratch(size + 1, capacity)
    field, values = new_lanes(block_count, 3), np.empty(row_count)
    factor, step, trial = np.empty((size + 1, size + 1)), np.empty(size + 1), np.empty(size)
    return Workspace(
        model, scratch, field, values, factor, step, trial, np.empty(capacity), np.empty(capacity)
    )


@inline
def descend(
    blocks: Any, problem: Problem, x: Any, tolerance: float, seen: Any, radius: float, work: Workspace
) -> float:
    """Moves `x` until a step would gain less than `tolerance` of the cost. Gives the cost, or inf."""
    keep_loops_plain()
    model, scratch, field, values, factor, step, trial, wanted, proposed = work
    size, form_count, room, capacity = len(x), problem.forms.shape[2], _room(len(x)), len(wanted)
    point = visit(blocks, problem, x, field, values)
    damping, penalty, count, stalls = _FIRST_DAMPING, 0.0, 0, 0
    for _ in range(_MOST_STEPS):
        if point.cost == 0 and point.excess < MARGIN / 2:
            break
        if repeats(x, seen, problem.gram, radius):
            return math.inf
        count = enlist(problem, values, point.peak, model, count, room)
        pull = _pull(model, count, form_count, values)
        approximate(blocks, problem, x, point, field, model, pull)
        for place in range(count):
            linearise(problem, x, point.peak, model, place, pull)
        scale = problem.uniformity + pull if problem.uniformity + point.peak > 0 else 1 + pull
        restrict(problem, x, model, count, scale, step)

        # After a rejected step, a second allows for the limits' curvature; then a shorter pair follows,
        # with less `ambition` to mend the limits that are broken.
        ambition, rejections, correcting, accepted = 1.0, 0, False, False
        while not accepted and rejections < _MOST_REJECTIONS:
            if not correcting:
                damping = _factorise_damped(problem, x, model.hessian, damping, scale, factor)
            for place in range(count):
                wanted[place], proposed[place] = model.excess[place], model.multipliers[place]
                if correcting:
                    wanted[place] = _corrected_excess(model, place, form_count, point.peak, x, trial, values)
                if model.rows[place] < form_count:
                    wanted[place] -= (1 - ambition) * point.excess
            length = solve_step(factor, model.gradient, model.normals, wanted, count, proposed, step, scratch)
            if length < tolerance * point.cost and point.excess < MARGIN / 2 and not correcting:
                break
            for row in range(size):
                trial[row] = x[row] + step[row]
            reached = visit(blocks, problem, trial, field, values)
            price = max(point.cost + _least_price(model, proposed, count, form_count), penalty / 2)
            accepted = reached.cost + price * reached.excess < point.cost + price * point.excess
            if accepted:
                stalls = stalls + 1 if reached.excess > 0.99 * point.excess > 0.01 else 0
                point, penalty = reached, price
                for row in range(size):
                    x[row] = trial[row]
                count = _keep_active(model, proposed, count, size + room)
                damping *= 0.25 if rejections == 0 else 1.0
            elif not correcting and (reached.excess > 0 or point.peak > 0):
                correcting, known = True, count
                count = enlist(problem, values, reached.peak, model, count, min(room, capacity - count))
                for place in range(known, count):
                    linearise(problem, x, point.peak, model, place, pull)
            else:
                correcting, rejections, ambition = False, rejections + 1, ambition / 2
                damping = max(4 * damping, _FIRST_DAMPING / 8)
        if not accepted or stalls == _MOST_STALLS:
            break
    return point.cost if point.excess < MARGIN / 2 and point.cost >= 0 else math.inf


@inline
def _corrected_excess(
    model: Model, place: int, form_count: int, peak: float, x: Any, trial: Any, values: Any
) -> float:
    """The excess at `x` from which a row's linear model arrives at its true value at `trial`."""
    row, normal = model.rows[place], model.normals[place]
    excess: float = values[row] - (1 - MARGIN if row < form_count else peak)
    return excess - dot(trial, normal) + dot(x, normal)


@inline
def _least_price(model: Model, multipliers: Any, count: int, form_count: int) -> float:
    """What a unit of excess must cost, so that breaking the limits never pays."""
    price = 1e-12
    for place in range(count):
        if model.rows[place] < form_count:
            price += 1.5 * multipliers[place]
    return price


@inline
def _pull(model: Model, count: int, form_count: int, values: Any) -> float:
    """The rows' values times their multipliers. Gives the largest form one if no minimised form has any."""
    pull = shared = 0.0
    largest = -1
    for place in range(count):
        row = model.rows[place]
        pull += model.multipliers[place] * values[row]
        if row >= form_count:
            shared += model.multipliers[place]
            if largest < 0 or values[row] > values[model.rows[largest]]:
                largest = place
    if largest >= 0 and shared == 0:
        model.multipliers[largest] = 1.0
        pull += values[model.rows[largest]]
    return pull


@inline
def _keep_active(model: Model, multipliers: Any, count: int, most: int) -> int:
    kept = 0
    for place in range(count):
        if multipliers[place] > 0 and kept < most:
            model.rows[kept], model.multipliers[kept] = model.rows[place], multipliers[place]
            kept += 1
    return kept


@inline
def _factorise_damped(
    problem: Problem, x: Any, hessian: Any, damping: float, scale: float, factor: Any
) -> float:
    """Damps changes of the field and of the weights, as much more as convexity needs. Gives the damping."""
    keep_loops_plain()
    size = len(x)
    ridge = 0.1 / dot(x, x)
    while damping < 1e12:
        for row in range(size + 1):
            for column in range(row + 1):
                metric = problem.gram[row, column] + ridge * (row == column) if row < size else 0.0
                factor[row, column] = hessian[row, column] + damping * scale * metric
        if factorise(factor, size + 1):
            break
        damping = max(4 * damping, _FIRST_DAMPING / 32)
    return damping
