"""Takes one start to its nearest optimum under the limits, by damped sequential quadratic programming.

Each step solves a quadratic programme over a working set of rows. It is accepted if it lowers the exact
penalty function `cost + price · excess`; if not, a second-order correction is tried, and then more
Levenberg-Marquardt damping. See Nocedal and Wright, Numerical Optimization, chapter 18.
"""

import math
from typing import NamedTuple

import numpy as np

from scanside.ptx.forms import Reals
from scanside.runtime.kernels import allocator, inline
from scanside.runtime.simd.lanes import LANES, LaneArray, keep_loops_plain, new_lanes
from scanside.shim.search.basins import repeats
from scanside.shim.sqp.cost import mean_curvature
from scanside.shim.sqp.model import (
    MARGIN,
    Model,
    Problem,
    curvature_factors,
    extend_working_set,
    linearise,
    measure_point,
    model_objective,
    new_model,
    restrict,
)
from scanside.shim.sqp.quadratic import Scratch, dot, factorise, new_scratch, solve_step

MOST_STEPS = 80
_MOST_REJECTIONS = 10
# Steps in a row that come less than 1% nearer to broken limits, before the start is given up.
_MOST_STALLS = 8
_FIRST_DAMPING = 0.02
# The voxels' Hessian is summed anew after so much change in the field's square or in its own factor, each
# over the cost. An objective of loads has no such scale.
_STALE_FIELD, _STALE_FACTOR, _STALE_FIELD_FOR_LOADS = 0.2, 0.3, 1e-3


class Workspace(NamedTuple):
    """The arrays of a descent, made once for all of a region's starts."""

    model: Model
    scratch: Scratch
    field: LaneArray
    curvature: Reals
    curved_at: Reals
    values: Reals
    factor: Reals
    step: Reals
    trial: Reals
    wanted: Reals
    proposed: Reals


@inline
def _room(size: int) -> int:
    """How many limits may join the working set at once."""
    return 4 + size // 4


@inline
def _row_count(problem: Problem, block_count: int) -> int:
    return len(problem.scales) + problem.voxel_rows * block_count * LANES


@allocator
def new_workspace(problem: Problem, size: int) -> Workspace:
    """Allocates a workspace for `size` real unknowns."""
    block_count = len(problem.voxels)
    capacity = size + 3 * _room(size)
    model, scratch = new_model(size, capacity), new_scratch(size + 1, capacity)
    field, values = new_lanes(block_count, 3), np.empty(_row_count(problem, block_count))
    factor, step, trial = np.empty((size + 1, size + 1)), np.empty(size + 1), np.empty(size)
    curvature, curved_at = np.empty_like(factor), np.empty(size)
    wanted, proposed = np.empty(capacity), np.empty(capacity)
    return Workspace(
        model, scratch, field, curvature, curved_at, values, factor, step, trial, wanted, proposed
    )


@inline
def descend(
    blocks: LaneArray,
    problem: Problem,
    x: Reals,
    tolerance: float,
    seen: Reals,
    radius: float,
    rival: float,
    hope: float,
    path: Reals,
    work: Workspace,
) -> tuple[float, int]:
    """Moves `x` until a step would gain less than `tolerance` of the cost on these first blocks.

    Returns the cost; or inf if the limits are not met, or the field came within `radius` of one in `seen`.
    It also stops, at its cost so far, if `hope` times `dᵀHd` would not take it under `rival`.

    With the cost comes the number of steps. `path` gets a row for each: `x`, its cost, and the least cost
    that it could still hope for.
    """
    keep_loops_plain()
    model, scratch, field, curvature, curved_at, values, factor, step, trial, wanted, proposed = work
    size, form_count, room, capacity = len(x), problem.forms.shape[2], _room(len(x)), len(wanted)
    values = values[: _row_count(problem, len(blocks))]
    point = measure_point(blocks, problem, x, field, values)
    damping, penalty, count, stalls, steps = _FIRST_DAMPING, 0.0, 0, 0, 0
    curved_factor = 0.0
    while steps < MOST_STEPS:
        if point.cost == 0 and point.excess < MARGIN / 2:
            break
        if repeats(x, seen, problem.gram, radius):
            return math.inf, steps
        for row in range(size):
            path[steps, row] = x[row]
        path[steps, size], path[steps, size + 1] = point.cost, -math.inf
        steps += 1
        count = extend_working_set(form_count, values, point.peak, model, count, room)
        hard, minimax = _weigh_rows(model, count, form_count, values, point.by_peak)
        factors = curvature_factors(point, hard if problem.voxel_rows else hard + minimax)
        # The voxels' Hessian is most of a step's work, and near the end the last one is as good.
        most_change = _STALE_FIELD * point.cost if problem.uniform else _STALE_FIELD_FOR_LOADS
        if (
            steps == 1
            or problem.phase_only
            or _field_change(problem.gram, x, curved_at, trial) > most_change
            or abs(factors[1] - curved_factor) > _STALE_FACTOR * point.cost
        ):
            mean_curvature(blocks[: problem.curvature_blocks], field, problem.null_weight, factors, curvature)
            curved_factor = factors[1]
            for row in range(size):
                curved_at[row] = x[row]
        model_objective(blocks, problem, x, point, field, curvature, model)
        for place in range(count):
            linearise(problem, x, point.peak, model, place, hard + minimax)
        scale = (point.by_uniformity if point.cost > 0 else 1.0) + hard + minimax
        restrict(problem, x, model, count, scale, step)

        # After a rejected step, a second allows for the limits' curvature; then a shorter pair follows,
        # which aims to mend a smaller share of the limits' excess.
        mended, rejections, correcting, accepted = 1.0, 0, False, False
        while not accepted and rejections < _MOST_REJECTIONS:
            if not correcting:
                damping = _factorise_damped(problem, x, model.hessian, damping, scale, factor)
            for place in range(count):
                wanted[place], proposed[place] = model.excess[place], model.multipliers[place]
                if correcting:
                    wanted[place] = _corrected_excess(model, place, form_count, point.peak, x, trial, values)
                if model.rows[place] < form_count:
                    wanted[place] -= (1 - mended) * point.excess
            length = solve_step(factor, model.gradient, model.normals, wanted, count, proposed, step, scratch)
            if point.excess < MARGIN / 2 and not correcting:
                if rejections == 0 and damping <= _FIRST_DAMPING:
                    path[steps - 1, size + 1] = point.cost - hope * length
                if length < tolerance * point.cost or path[steps - 1, size + 1] > rival:
                    break
            for row in range(size):
                trial[row] = x[row] + step[row]
            reached = measure_point(blocks, problem, trial, field, values)
            price = max(point.cost + _least_price(model, proposed, count, form_count), penalty / 2)
            accepted = reached.cost + price * reached.excess < point.cost + price * point.excess
            if accepted:
                stalls = stalls + 1 if reached.excess > 0.99 * point.excess > 0.01 else 0
                point, penalty = reached, price
                for row in range(size):
                    x[row] = trial[row]
                count = keep_active(model, proposed, count, size + room)
                damping *= 0.25 if rejections == 0 else 1.0
            elif not correcting and (reached.excess > 0 or point.peak > 0):
                correcting, known = True, count
                count = extend_working_set(
                    form_count, values, reached.peak, model, count, min(room, capacity - count)
                )
                for place in range(known, count):
                    linearise(problem, x, point.peak, model, place, hard + minimax)
            else:
                correcting, rejections, mended = False, rejections + 1, mended / 2
                damping = max(4 * damping, _FIRST_DAMPING / 8)
        if not accepted or stalls == _MOST_STALLS:
            break
    return point.cost if point.excess < MARGIN / 2 and point.cost >= 0 else math.inf, steps


@inline
def _field_change(gram: Reals, x: Reals, earlier: Reals, spare: Reals) -> float:
    """Returns the mean square by which the complex field has changed."""
    keep_loops_plain()
    for row in range(len(x)):
        spare[row] = x[row] - earlier[row]
    square = 0.0
    for row in range(len(x)):
        square += spare[row] * dot(spare, gram[row])
    return square


@inline
def _corrected_excess(
    model: Model, place: int, form_count: int, peak: float, x: Reals, trial: Reals, values: Reals
) -> float:
    """Returns the excess at `x` from which a row's linear model arrives at its true value at `trial`."""
    row, normal = model.rows[place], model.normals[place]
    excess: float = values[row] - (1 - MARGIN if row < form_count else peak)
    return excess - dot(trial, normal) + dot(x, normal)


@inline
def _least_price(model: Model, multipliers: Reals, count: int, form_count: int) -> float:
    """Returns what a unit of excess must cost, so that breaking the limits never pays."""
    price = 1e-12
    for place in range(count):
        if model.rows[place] < form_count:
            price += 1.5 * multipliers[place]
    return price


@inline
def _weigh_rows(
    model: Model, count: int, form_count: int, values: Reals, by_peak: float
) -> tuple[float, float]:
    """Returns Σ λᵢ cᵢ(x) over the hard rows, and over the minimax rows.

    If all minimax multipliers are zero, it first sets the largest row's to `by_peak`, in place.
    """
    hard = minimax = 0.0
    largest = -1
    for place in range(count):
        row = model.rows[place]
        if row < form_count:
            hard += model.multipliers[place] * values[row]
        else:
            minimax += model.multipliers[place] * values[row]
            if largest < 0 or values[row] > values[model.rows[largest]]:
                largest = place
    if largest >= 0 and minimax == 0:
        model.multipliers[largest] = by_peak
        minimax = by_peak * values[model.rows[largest]]
    return hard, minimax


@inline
def keep_active(model: Model, multipliers: Reals, count: int, most: int) -> int:
    """Drops the rows with no multiplier from the working set. Returns its new size."""
    kept = 0
    for place in range(count):
        if multipliers[place] > 0 and kept < most:
            model.rows[kept], model.multipliers[kept] = model.rows[place], multipliers[place]
            kept += 1
    return kept


@inline
def _factorise_damped(
    problem: Problem, x: Reals, hessian: Reals, damping: float, scale: float, factor: Reals
) -> float:
    """Damps changes of the field and of the weights, as much more as convexity needs. Returns the damping."""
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
