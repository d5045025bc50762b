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
# Vectors of a trial's simulation that are kept for its derivatives. Further blocks are simulated again.
_MOST_TAPED = 2**15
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
    """What `excite` left for each of the first blocks, and room for one more."""
    magnetisation: LaneArray
    """Where it left `M` in those blocks."""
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
def _new_workspace(problem: Problem, blocks: int, size: int) -> _Workspace:
    points, capacity = len(problem.chain.gaps) + 1, size + 2 * _room(size)
    columns = 4 + 3 * len(problem.chain.segments)
    taped = min(blocks, _MOST_TAPED // (points * columns))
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
        new_lanes((taped + 1) * points, columns),
        new_lanes(taped, 3),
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
    keep_loops_plain()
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
        work = _new_workspace(problem, blocks[at], starts.shape[2])
        costs[row, start] = _descend(problem, blocks[at], starts[row, start], most_steps, tolerance, work)


@inline
def _descend(
    problem: Problem, blocks: int, x: Reals, most_steps: int, tolerance: float, work: _Workspace
) -> float:
    keep_loops_plain()
    model, values, step, trial, proposed = work.model, work.values, work.step, work.trial, work.proposed
    size, cost, damping, count, has_trial = len(x), math.inf, _FIRST_DAMPING, 0, True
    for row in range(size):
        trial[row] = x[row]
    for steps in range(most_steps + 1):
        reached = math.inf
        if has_trial:
            _bring_within_limits(problem, trial, values, work.spare)
            reached = _cost(problem, blocks, trial, work)
        if reached < cost:
            for row in range(size):
                x[row] = trial[row]
            if steps:
                count, damping = keep_active(model, proposed, count, size), max(damping / 3, _LEAST_DAMPING)
            cost = reached
            if steps < most_steps:
                _differentiate(problem, blocks, x, work)
        else:
            damping *= 4
        if steps == most_steps or damping > _MOST_DAMPING or cost == math.inf:
            break
        # `values` are the last trial's, so the limits that it broke join too.
        count = extend_working_set(
            len(values), values, 1.0, model, count, min(_room(size), len(proposed) - count)
        )
        has_trial = _solve_damped(problem, x, damping, count, work)
        if has_trial:
            if -dot(step, model.gradient) < tolerance * cost and damping <= _FIRST_DAMPING:
                break
            for row in range(size):
                trial[row] = x[row] + step[row]
    return cost


@inline
def _solve_damped(problem: Problem, x: Reals, damping: float, count: int, work: _Workspace) -> bool:
    """Fills the workspace's step and proposed multipliers. False if the damping is too small for one."""
    keep_loops_plain()
    model, factor, channels = work.model, work.factor, len(problem.live)
    for row in range(len(x)):
        for column in range(row + 1):
            factor[row, column] = model.hessian[row, column]
        is_idle = row < 2 * channels * (len(problem.chain.gaps) + 1) and not problem.live[row // 2 % channels]
        factor[row, row] += _IDLE_CURVATURE if is_idle else damping
    for place in range(count):
        work.proposed[place] = model.multipliers[place]
        _linearise(problem, x, model, place, factor)
    if not factorise(factor, len(x)):
        return False
    solve_step(
        factor, model.gradient, model.normals, model.excess, count, work.proposed, work.step, work.scratch
    )
    return True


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
def _cost(problem: Problem, blocks: int, x: Reals, work: _Workspace) -> float:
    """Returns the cost, and leaves its simulation in the workspace."""
    keep_loops_plain()
    chain, inverse, cost, summed_weight = problem.chain, 1 / problem.target_rad, 0.0, 0.0
    for block in range(blocks):
        maps, kept = work.voxels[block], work.magnetisation
        tape = work.tape[min(block, len(kept)) * (len(chain.gaps) + 1) :]
        m = excite(chain, maps, work.geometry[block], x, tape)
        if block < len(kept):
            kept[block, 0], kept[block, 1], kept[block, 2] = m
        weight, error = maps[len(maps) - 2], flip_angle(m)[0] * inverse - maps[len(maps) - 1]
        cost, summed_weight = cost + total(weight * error * error), summed_weight + total(weight)
    return cost / summed_weight


@inline
def _differentiate(problem: Problem, blocks: int, x: Reals, work: _Workspace) -> None:
    """Fills the model's gradient and Gauss-Newton Hessian at `x`, whose cost was the last to be found."""
    keep_loops_plain()
    chain, model, jacobian, size = problem.chain, work.model, work.jacobian, len(x)
    gradient, kept = jacobian[_CHUNK], work.magnetisation
    for row in range(size):
        gradient[row] = broadcast(0)
        for column in range(row + 1):
            model.hessian[row, column] = 0.0
    summed_weight = curved_weight = 0.0
    filled, inverse = 0, 1 / problem.target_rad
    for block in range(blocks):
        maps, geometry = work.voxels[block], work.geometry[block]
        tape = work.tape[min(block, len(kept)) * (len(chain.gaps) + 1) :]
        weight, pattern = maps[len(maps) - 2], maps[len(maps) - 1]
        if block < len(kept):
            m = kept[block, 0], kept[block, 1], kept[block, 2]
        else:
            m = excite(chain, maps, geometry, x, tape)
        flip, sine = flip_angle(m)
        root = sqrt(weight)
        error, gain = root * (flip * inverse - pattern), root * inverse / sine
        summed_weight += total(weight)
        differentiate(
            chain, maps, geometry, tape, (0 - m[1] * gain, m[0] * gain, broadcast(0)), jacobian[filled]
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
            differentiate(chain, maps, geometry, tape, sideways, jacobian[filled])
            filled += 1
        if filled == _CHUNK or block + 1 == min(blocks, problem.curvature_blocks):
            _add_products(jacobian[:filled], model.hessian)
            filled = 0
    for row in range(size):
        model.gradient[row] = 2 * total(gradient[row]) / summed_weight
        for column in range(row + 1):
            model.hessian[row, column] *= 2 / curved_weight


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
