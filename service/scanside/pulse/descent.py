"""Takes starts to their nearest optima: Levenberg-Marquardt steps under the linearised limits.

The cost is the weighted mean of `(flip / target − pattern)²`. Each limit is a quadratic row `c(x) ≤ 1`: a
load summed over the sub-pulses, one channel's peak in one sub-pulse, or a step's square. After each step the
RF is scaled back within all its rows, so every point that is visited holds the limits.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import Reals, apply_forms, differentiate_form
from scanside.pulse.bloch import Chain, Chains, chain_of, differentiate, excite, flip_angle
from scanside.runtime.kernels import allocator, inline, kernel, next_tile
from scanside.runtime.run import Turn
from scanside.runtime.simd.lanes import (
    LaneArray,
    as_lanes,
    broadcast,
    has_wide_registers,
    keep_loops_plain,
    larger,
    new_lanes,
    sqrt,
    total,
    totals,
)
from scanside.shim.sqp.descent import keep_active
from scanside.shim.sqp.model import Model, extend_working_set, new_model
from scanside.shim.sqp.quadratic import Scratch, dot, factorise, new_scratch, solve_step

# Rows of the Jacobian that are multiplied out together; about what the cache holds.
_CHUNK = 26
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 0.01, 1e-6, 1e3
_IDLE_CURVATURE = 1e6
# Above this flip angle, a voxel's error curves across its direction nearly as much as along it.
_NEAR_INVERSION_RAD = 0.8 * math.pi


class Problem(NamedTuple):
    """One region's pulse design."""

    chain: Chain
    target_rad: float
    forms: Reals
    scales: Reals
    """For each form, 1 over the most that its sum over the sub-pulses may be."""
    peak_scales: Reals
    """For each channel, 1 over the most that its square may be."""
    live: NDArray[np.bool_]
    """The channels that may be driven."""
    curvature_blocks: int
    """So many blocks stand for all in the Hessian, which steers the steps but does not move the optimum."""


class Problems(NamedTuple):
    """A `Problem` for each region. What differs between them has a row per region."""

    chains: Chains
    target_rad: Reals
    forms: Reals
    scales: Reals
    peak_scales: Reals
    live: NDArray[np.bool_]
    curvature_blocks: NDArray[np.int64]


class _Workspace(NamedTuple):
    voxels: LaneArray
    geometry: LaneArray
    model: Model
    scratch: Scratch
    tape: LaneArray
    jacobian: LaneArray
    """A row per block, and a last one in which the gradient is summed."""
    values: Reals
    spare: Reals
    factor: Reals
    step: Reals
    trial: Reals
    proposed: Reals


@inline
def _room(size: int) -> int:
    """How many rows may join the working set at once."""
    return 6 + size // 4


@allocator
def _new_workspace(problem: Problem, size: int) -> _Workspace:
    points, capacity = len(problem.chain.gaps) + 1, size + 2 * _room(size)
    tape = new_lanes(points, 4 + 3 * len(problem.chain.segments))
    rows = len(problem.scales) + size - points * len(problem.live)
    # The products are taken four columns at a time.
    jacobian = new_lanes(_CHUNK + 1, size + 3)
    for row in range(_CHUNK):
        for column in range(size + 3):
            jacobian[row, column] = broadcast(0)
    return _Workspace(
        as_lanes(problem.chain.voxels),
        as_lanes(problem.chain.geometry),
        new_model(size - 1, capacity),
        new_scratch(size, capacity),
        tape,
        jacobian,
        np.empty(rows),
        np.empty(len(problem.scales)),
        np.empty((size, size)),
        np.empty(size),
        np.empty(size),
        np.empty(capacity),
    )


@kernel
def descend(
    turn: Turn,
    every: Problems,
    regions: NDArray[np.intp],
    blocks: NDArray[np.int64],
    starts: Reals,
    costs: Reals,
    most_steps: int,
    tolerance: float,
) -> None:
    """Moves the `(regions, n, unknowns)` starts in place, until a step gains under `tolerance` of the cost.

    A tile is a start, and descends on so many `blocks` of its region.
    """
    while True:
        tile = next_tile(turn)
        if tile < 0:
            return
        row, start = divmod(tile, starts.shape[1])
        at = regions[row]
        limits = every.forms, every.scales[at], every.peak_scales[at], every.live[at]
        problem = Problem(
            chain_of(every.chains, at), every.target_rad[at], *limits, every.curvature_blocks[at]
        )
        work = _new_workspace(problem, starts.shape[2])
        costs[row, start] = _descend(problem, blocks[at], starts[row, start], most_steps, tolerance, work)


@inline
def _descend(
    problem: Problem, blocks: int, x: Reals, most_steps: int, tolerance: float, work: _Workspace
) -> float:
    keep_loops_plain()
    model, values, factor, step, trial, proposed = (
        work.model,
        work.values,
        work.factor,
        work.step,
        work.trial,
        work.proposed,
    )
    size, room = len(x), _room(len(x))
    _bring_within_limits(problem, x, values, work.spare)
    cost = _evaluate(problem, blocks, x, True, work)
    damping, count = _FIRST_DAMPING, 0
    for _ in range(most_steps):
        # `values` are the last trial's, so the limits that it broke join too.
        count = extend_working_set(len(values), values, 1.0, model, count, min(room, len(proposed) - count))
        for row in range(size):
            for column in range(row + 1):
                factor[row, column] = model.hessian[row, column]
            is_idle = (
                row < len(problem.live) * 2 * (len(problem.chain.gaps) + 1)
                and not problem.live[row // 2 % len(problem.live)]
            )
            factor[row, row] += _IDLE_CURVATURE if is_idle else damping
        for place in range(count):
            proposed[place] = model.multipliers[place]
            _linearise(problem, x, model, place, factor)
        reached = math.inf
        if factorise(factor, size):
            solve_step(
                factor, model.gradient, model.normals, model.excess, count, proposed, step, work.scratch
            )
            if -dot(step, model.gradient) < tolerance * cost and damping <= _FIRST_DAMPING:
                break
            for row in range(size):
                trial[row] = x[row] + step[row]
            _bring_within_limits(problem, trial, values, work.spare)
            reached = _evaluate(problem, blocks, trial, False, work)
        if reached < cost:
            for row in range(size):
                x[row] = trial[row]
            count, damping = keep_active(model, proposed, count, size), max(damping / 3, _LEAST_DAMPING)
            cost = _evaluate(problem, blocks, x, True, work)
        elif (damping := 4 * damping) > _MOST_DAMPING:
            break
    return cost if cost < math.inf else math.inf


@inline
def _bring_within_limits(problem: Problem, x: Reals, values: Reals, spare: Reals) -> None:
    """Clips the steps and lowers the RF, in place. `values` gets each row's value from before that."""
    keep_loops_plain()
    channels, points, forms = len(problem.live), len(problem.chain.gaps) + 1, len(problem.scales)
    weights = points * channels
    for weight in range(weights):
        if not problem.live[weight % channels]:
            x[2 * weight] = x[2 * weight + 1] = 0.0
        square = x[2 * weight] * x[2 * weight] + x[2 * weight + 1] * x[2 * weight + 1]
        values[forms + weight] = square * problem.peak_scales[weight % channels]
    for point in range(points):
        apply_forms(problem.forms, x[2 * channels * point :], spare)
        for form in range(forms):
            values[form] = (values[form] if point else 0.0) + spare[form] * problem.scales[form]
    worst = 1.0
    for row in range(forms + weights):
        worst = max(worst, values[row])
    for row in range(len(x)):
        if row < 2 * weights:
            x[row] /= math.sqrt(worst)
        else:
            values[forms + row - weights] = x[row] * x[row]
            x[row] = min(max(x[row], -1.0), 1.0)


@inline
def _linearise(problem: Problem, x: Reals, model: Model, place: int, hessian: Reals) -> None:
    """Fills one place of the working set, and adds the row's curvature times its multiplier."""
    keep_loops_plain()
    channels, points, forms = len(problem.live), len(problem.chain.gaps) + 1, len(problem.scales)
    row, normal, multiplier = model.rows[place], model.normals[place], model.multipliers[place]
    for column in range(len(x)):
        normal[column] = 0.0
    if row < forms:
        for at in range(0, 2 * channels * points, 2 * channels):
            differentiate_form(
                problem.forms,
                np.uintp(row),
                x[at:],
                problem.scales[row],
                normal[at:],
                multiplier,
                hessian[at:, at:],
            )
    else:
        weight = row - forms
        is_step = weight >= points * channels
        first = weight + points * channels if is_step else 2 * weight
        scale = 1.0 if is_step else problem.peak_scales[weight % channels]
        for column in range(first, first + 2 - is_step):
            normal[column] = 2 * scale * x[column]
            hessian[column, column] += 2 * scale * multiplier
    model.excess[place] = dot(x, normal) / 2 - 1


@inline
def _evaluate(problem: Problem, blocks: int, x: Reals, with_derivatives: bool, work: _Workspace) -> float:
    """Returns the cost. With derivatives, it also fills the model's gradient and Gauss-Newton Hessian."""
    keep_loops_plain()
    chain, model, jacobian, size = problem.chain, work.model, work.jacobian, len(x)
    voxels, geometry, gradient = work.voxels, work.geometry, jacobian[_CHUNK]
    if with_derivatives:
        for row in range(size):
            gradient[row] = broadcast(0)
            for column in range(row + 1):
                model.hessian[row, column] = 0.0
    cost = summed_weight = curved_weight = 0.0
    filled, inverse = 0, 1 / problem.target_rad
    for block in range(blocks):
        maps = voxels[block]
        weight, pattern = maps[len(maps) - 2], maps[len(maps) - 1]
        m = excite(chain, maps, geometry[block], x, work.tape)
        flip, sine = flip_angle(m)
        root = sqrt(weight)
        error = root * (flip * inverse - pattern)
        cost, summed_weight = cost + total(error * error), summed_weight + total(weight)
        if not with_derivatives:
            continue
        gain = root * inverse / sine
        differentiate(
            chain,
            maps,
            geometry[block],
            work.tape,
            (0 - m[1] * gain, m[0] * gain, broadcast(0)),
            jacobian[filled],
        )
        for column in range(size):
            gradient[column] += error * jacobian[filled, column]
        if block >= problem.curvature_blocks:
            continue
        filled, curved_weight = filled + 1, summed_weight
        if problem.target_rad > _NEAR_INVERSION_RAD:
            # Moving `M` sideways by `s` changes its flip angle by s² cot(flip) / 2.
            gain *= sqrt(larger((flip - pattern * problem.target_rad) * m[2] / sine, 0))
            sideways = (m[0] * m[2] * gain, m[1] * m[2] * gain, 0 - sine * sine * gain)
            differentiate(chain, maps, geometry[block], work.tape, sideways, jacobian[filled])
            filled += 1
        if filled == _CHUNK or block + 1 == min(blocks, problem.curvature_blocks):
            _add_products(jacobian[:filled], model.hessian)
            filled = 0
    if with_derivatives:
        for row in range(size):
            model.gradient[row] = 2 * total(gradient[row]) / summed_weight
            for column in range(row + 1):
                model.hessian[row, column] *= 2 / curved_weight
    return cost / summed_weight


@inline
def _add_products(jacobian: LaneArray, hessian: Reals) -> None:
    """Adds `JᵀJ` to the lower triangle, in tiles of two rows whose sums stay in registers."""
    keep_loops_plain()
    size, width = len(hessian), 4 if has_wide_registers() else 2
    for row in range(0, size, 2):
        for column in range(0, row + 2, width):
            a = b = c = d = e = f = g = h = broadcast(0)
            for block in range(len(jacobian)):
                upper, lower = jacobian[block, np.uintp(row)], jacobian[block, np.uintp(row + 1)]
                left, right = jacobian[block, np.uintp(column)], jacobian[block, np.uintp(column + 1)]
                a, b, c, d = a + upper * left, b + upper * right, c + lower * left, d + lower * right
                if has_wide_registers():
                    left, right = jacobian[block, np.uintp(column + 2)], jacobian[block, np.uintp(column + 3)]
                    e, f, g, h = e + upper * left, f + upper * right, g + lower * left, h + lower * right
            _add_square(totals(a, b, c, d), row, column, hessian)
            if has_wide_registers() and column + 2 <= row:
                _add_square(totals(e, f, g, h), row, column + 2, hessian)


@inline
def _add_square(sums: tuple[float, ...], row: int, column: int, hessian: Reals) -> None:
    """Adds a 2×2 tile, as far as it lies in the lower triangle."""
    upper, left, right = np.uintp(row), np.uintp(column), np.uintp(column + 1)
    hessian[upper, left] += sums[0]
    if column < row:
        hessian[upper, right] += sums[1]
    if row + 1 < len(hessian):
        hessian[np.uintp(row + 1), left] += sums[2]
        hessian[np.uintp(row + 1), right] += sums[3]
