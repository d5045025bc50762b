"""Takes starts to their nearest optimum under the limits, by damped sequential quadratic programming."""

import math
from typing import Any

import numpy as np

from scanside.runtime.kernels import inline, kernel
from scanside.shim.lanes import as_lanes, new_lanes
from scanside.shim.model import MARGIN, Model, Problem, approximate, enlist, linearise, restrict, visit
from scanside.shim.quadratic import dot, factorise, solve_step

_MOST_STEPS = 80
_MOST_REJECTIONS = 10
# Steps in a row that come less than 1% nearer to broken limits, before the start is given up.
_MOST_STALLS = 8
_FIRST_DAMPING = 0.02


@kernel
def refine(
    voxels: Any, problem: Problem, starts: Any, costs: Any, rivalry: float, tolerance: float, radius: float
) -> int:
    """Refines `starts` in place, and moves those that it refined to the front. Gives their number.

    `costs` come in as estimates, in rising order, and go out as results: inf where a limit is broken.
    It stops at the first estimate over `rivalry` times the best result. A start is given up once its complex
    field comes within `radius` of an earlier result's, measured as 1 less their squared correlation.
    """
    blocks = as_lanes(voxels)
    size = starts.shape[1]
    tried, optima = np.empty((len(starts), size)), np.empty((len(starts), size))
    best, done, found = math.inf, 0, 0
    for index in range(len(starts)):
        if costs[index] > rivalry * best:
            break
        x = starts[done]
        for row in range(size):
            x[row] = starts[index, row]
        # Two starts may lie on either side of a ridge, so they must be nearer to count as one.
        if _repeats(x, tried[:done], problem.gram, radius / 8):
            continue
        _remember(x, problem.gram, tried[done])
        costs[done] = _descend(blocks, problem, x, tolerance, optima[:found], radius)
        if costs[done] < math.inf:
            _remember(x, problem.gram, optima[found])
            best, found = min(best, costs[done]), found + 1
        done += 1
    return done


@inline
def _remember(x: Any, gram: Any, trace: Any) -> None:
    """Stores the vector whose product with other weights is the correlation of the two fields."""
    for row in range(len(x)):
        trace[row] = dot(gram[row], x)
    norm = math.sqrt(dot(trace, x))
    for row in range(len(x)):
        trace[row] /= norm


@inline
def _repeats(x: Any, seen: Any, gram: Any, radius: float) -> bool:
    energy = 0.0
    for row in range(len(x)):
        energy += x[row] * dot(gram[row], x)
    for other in range(len(seen)):
        imag = 0.0
        for row in range(0, len(x), 2):
            imag += seen[other, row] * x[row + 1] - seen[other, row + 1] * x[row]
        if dot(x, seen[other]) ** 2 + imag**2 > (1 - radius) * energy:
            return True
    return False


@inline
def _descend(blocks: Any, problem: Problem, x: Any, tolerance: float, seen: Any, radius: float) -> float:
    """Moves `x` until a step would gain less than `tolerance` of the cost. Gives the cost, or inf."""
    size, form_count = len(x), problem.forms.shape[2]
    room = 4 + size // 4
    capacity = size + 3 * room
    model = Model(
        np.empty(size + 1),
        np.empty((size + 1, size + 1)),
        np.empty(size + 1),
        np.empty(capacity, np.int64),
        np.empty(capacity),
        np.empty((capacity, size + 1)),
        np.empty(capacity),
    )
    field, values = new_lanes(len(blocks), 4), np.empty(len(problem.scales))
    factor, step, trial = np.empty((size + 1, size + 1)), np.empty(size + 1), np.empty(size)
    wanted, proposed = np.empty(capacity), np.empty(capacity)
    point = visit(blocks, problem, x, field, values)
    damping, penalty, count, stalls = _FIRST_DAMPING, 0.0, 0, 0
    for _ in range(_MOST_STEPS):
        if point.cost == 0 and point.excess < MARGIN / 2:
            break
        if _repeats(x, seen, problem.gram, radius):
            return math.inf
        count = enlist(problem, values, point.peak, model, count, room)
        pull = _pull(model, count, form_count, values)
        approximate(blocks, problem, x, point, field, model, pull)
        for place in range(count):
            linearise(problem, x, point.peak, model, place, pull)
        scale = problem.uniformity + pull if problem.uniformity + point.peak > 0 else 1 + pull
        restrict(problem, x, model, count, scale, step)

        # After a rejected step, a second allows for the limits' curvature; then a shorter pair follows.
        ambition, rejections, correcting, accepted = 1.0, 0, False, False
        while not accepted and rejections < _MOST_REJECTIONS:
            if not correcting:
                damping = _factorise_damped(problem, x, model.hessian, damping, scale, factor)
            for place in range(count):
                row = model.rows[place]
                wanted[place] = model.excess[place]
                if correcting:
                    level = 1 - MARGIN if row < form_count else point.peak
                    wanted[place] = (
                        values[row] - level - dot(trial, model.normals[place]) + dot(x, model.normals[place])
                    )
                if row < form_count:
                    wanted[place] -= (1 - ambition) * point.excess
                proposed[place] = model.multipliers[place]
            length = solve_step(factor, model.gradient, model.normals, wanted, count, proposed, step)
            if length < tolerance * point.cost and point.excess < MARGIN / 2 and not correcting:
                break
            needed = point.cost + 1e-12
            for place in range(count):
                needed += 1.5 * proposed[place] * (model.rows[place] < form_count)
            for row in range(size):
                trial[row] = x[row] + step[row]
            reached = visit(blocks, problem, trial, field, values)
            price = max(needed, penalty / 2)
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
