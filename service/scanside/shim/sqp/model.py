"""The local model of a shim problem: a quadratic objective, and a working set of linearised constraints.

Every point `x` is scaled to a mean field of 1, so that each limit is a plain quadratic form of the weights.
Beside these hard rows, a problem may have minimax rows, whose largest value `p` the objective depends on. A
step then has one entry more than the weights, for `p`. With `C` the uniformity cost, the objectives are:

    uniform, no minimax rows    C
    uniform, with them          a² C + (1 − a)² mean(t²), the squared error at a drive of a = 1 / √p
    not uniform                 p, where the rows are forms, or each voxel's power per field: ‖x‖² t² / |b x|²
    neither                     nothing: a start moves only as far as the limits make it
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import Reals, apply_forms, differentiate_form
from scanside.runtime.kernels import allocator, inline
from scanside.runtime.simd.lanes import LaneArray, keep_loops_plain
from scanside.shim.sqp.cost import add_gradients, evaluate
from scanside.shim.sqp.quadratic import dot
from scanside.shim.sqp.voxel_rows import differentiate_voxel, voxel_ratio

MARGIN = 4e-5
"""Steps aim this far inside a limit and may end half as far, which covers the voxel sums' float32."""

# The curvature that stands in for an equality: no step goes in such a direction.
_STIFF = 1e6
# Curvature across an active limit changes no step along it, and makes the model convex.
_ACROSS_LIMIT = 3.0
_NEAR_LIMIT = 0.6


class Problem(NamedTuple):
    """What one region's weights are optimised for, and under which limits."""

    voxels: NDArray[np.float32]
    """Laid out as `cost` describes."""
    forms: Reals
    scales: Reals
    """A hard row per form: 1 over its limit. May go on with a minimax row per form: its factor."""
    gram: Reals
    """The real matrix whose quadratic form is the mean of |field|²."""
    live: NDArray[np.bool_]
    """The channels that may be driven."""
    phase_only: bool
    uniform: bool
    voxel_rows: bool
    """Whether each voxel is a minimax row."""
    null_weight: float
    power_cost: float
    """Adds so much of `‖x‖²` to `C`, which picks the least power among weights that are equally even."""
    pattern_energy: float
    """The mean of `t²`."""
    curvature_blocks: int
    """So many blocks stand for all in the Hessian, which steers the steps but does not move the optimum."""


class Problems(NamedTuple):
    """A `Problem` for each region. What differs between them has a row per region."""

    voxels: NDArray[np.float32]
    block_bounds: NDArray[np.int64]
    """Where each region's `voxels` begin."""
    forms: Reals
    scales: Reals
    row_counts: NDArray[np.int64]
    """How many of its `scales` each region has."""
    gram: Reals
    live: NDArray[np.bool_]
    phase_only: bool
    uniform: bool
    voxel_rows: bool
    null_weight: float
    power_cost: Reals
    pattern_energy: Reals
    curvature_blocks: NDArray[np.int64]


@allocator
def problem_of(every: Problems, region: int) -> Problem:
    """Returns one region's problem, as views."""
    return Problem(
        every.voxels[every.block_bounds[region] : every.block_bounds[region + 1]],
        every.forms,
        every.scales[region][: every.row_counts[region]],
        every.gram[region],
        every.live[region],
        every.phase_only,
        every.uniform,
        every.voxel_rows,
        every.null_weight,
        every.power_cost[region],
        every.pattern_energy[region],
        every.curvature_blocks[region],
    )


class Point(NamedTuple):
    """The objective at some weights, and what its derivatives need."""

    cost: float
    peak: float
    """`p`; 0 with no minimax rows."""
    excess: float
    """Of the worst limit; 0 when all hold."""
    by_uniformity: float
    """The objective's derivative by `C`."""
    by_peak: float
    """Its derivative by `p`."""
    peak_curvature: float
    """A positive stand-in for its second derivative by `p`."""
    slope: float
    """Its derivative along `x`, through `C`."""
    summed_weight: float


class Model(NamedTuple):
    """The objective's derivatives by the step, and the rows that the step must respect."""

    gradient: Reals
    hessian: Reals
    """Only its lower triangle is kept."""
    mean_gradient: Reals
    """Of the mean field."""
    rows: NDArray[np.int64]
    """The working set, as the rows' numbers. The arrays below follow its order."""
    multipliers: Reals
    normals: Reals
    excess: Reals


@allocator
def new_model(size: int, capacity: int) -> Model:
    """Allocates a model for `size` real unknowns, with room for `capacity` rows in the working set."""
    gradient, hessian, mean_gradient = np.empty(size + 1), np.empty((size + 1, size + 1)), np.empty(size + 1)
    rows, normals = np.empty(capacity, np.int64), np.empty((capacity, size + 1))
    return Model(gradient, hessian, mean_gradient, rows, np.empty(capacity), normals, np.empty(capacity))


@inline
def measure_point(blocks: LaneArray, problem: Problem, x: Reals, field: LaneArray, values: Reals) -> Point:
    """Makes `x` a valid point in place, and evaluates it. `values` gets each row's value."""
    keep_loops_plain()
    for channel in range(len(problem.live)):
        factor = 1.0 if problem.live[channel] else 0.0
        if problem.phase_only:
            x[2 * channel] += 1e-30  # A weight of 0 needs a phase too.
            factor /= math.sqrt(x[2 * channel] * x[2 * channel] + x[2 * channel + 1] * x[2 * channel + 1])
        x[2 * channel] *= factor
        x[2 * channel + 1] *= factor
    unevenness, slope, summed_weight = evaluate(blocks, x, problem.null_weight, field)
    apply_forms(problem.forms, x, values)
    form_count, power = problem.forms.shape[2], values[0]
    peak, worst = 0.0, 1 - MARGIN
    for row in range(form_count, len(values)):
        if problem.voxel_rows:
            values[row] = power * voxel_ratio(problem.voxels, row - form_count, x)
        else:
            values[row] = values[row - form_count] * problem.scales[row]
        peak = max(peak, values[row])
    for row in range(form_count):
        values[row] *= problem.scales[row]
        worst = max(worst, values[row])
    excess = worst - (1 - MARGIN)
    if not problem.uniform:
        by_peak, curvature = (1.0, 0.01 / peak) if peak > 0 else (0.0, 1.0)
        return Point(peak, peak, excess, 0.0, by_peak, curvature, 0.0, summed_weight)
    unevenness, slope = unevenness + problem.power_cost * power, slope + 2 * problem.power_cost * power
    if len(values) == form_count:
        return Point(unevenness, 0.0, excess, 1.0, 0.0, 1.0, slope, summed_weight)
    # The drive of least error, where the rows allow it, keeps the objective smooth as they begin to bind.
    energy = problem.pattern_energy
    peak = max(peak, (1 + unevenness / energy) ** 2)
    a = 1 / math.sqrt(peak)
    cost, by_peak = a * a * unevenness + energy * (1 - a) ** 2, a**3 * (energy * (1 - a) - a * unevenness)
    curvature = (unevenness + energy) * a**6 / 2
    return Point(cost, peak, excess, a * a, max(by_peak, 0.0), curvature, a * a * slope, summed_weight)


@inline
def extend_working_set(
    hard_count: int, values: Reals, peak: float, model: Model, count: int, room: int
) -> int:
    """Adds to the working set the `room` rows that are nearest to their limit. Returns its new size.

    The first `hard_count` rows have a limit of 1, and the others of `peak`.
    """
    keep_loops_plain()
    rows, nearness = model.rows, model.excess
    end, least = count, _NEAR_LIMIT
    for row in range(len(values)):
        value = values[row] if row < hard_count else values[row] / peak
        if room == 0 or not value > least:
            continue
        known = False
        for place in range(count):
            known |= rows[place] == row
        if known:
            continue
        end = min(end + 1, count + room)
        place = end - 1
        while place > count and nearness[place - 1] < value:
            nearness[place], rows[place] = nearness[place - 1], rows[place - 1]
            place -= 1
        nearness[place], rows[place], model.multipliers[end - 1] = value, row, 0.0
        if end == count + room:
            least = nearness[end - 1]
    return end


@inline
def curvature_factors(point: Point, load: float) -> tuple[float, float]:
    """Returns the Lagrangian's slopes by `C` and by the mean field. `load` is the forms' Σ λᵢ cᵢ(x)."""
    return point.by_uniformity, -point.slope - 2 * load


@inline
def model_objective(
    blocks: LaneArray,
    problem: Problem,
    x: Reals,
    point: Point,
    field: LaneArray,
    curvature: Reals,
    model: Model,
) -> None:
    """Fills the objective's gradient, and its Hessian from the voxels' mean `curvature`."""
    keep_loops_plain()
    size = len(x)
    gradient, hessian, mean_gradient = model.gradient, model.hessian, model.mean_gradient
    for row in range(size + 1):
        gradient[row] = mean_gradient[row] = 0.0
        for column in range(row + 1):
            hessian[row, column] = curvature[row, column]
    add_gradients(blocks, field, problem.null_weight, gradient, mean_gradient)
    share = 1 / point.summed_weight
    for row in range(size):
        mean_gradient[row] *= share
        gradient[row] = point.by_uniformity * (share * gradient[row] + 2 * problem.power_cost * x[row])
        gradient[row] -= point.slope * mean_gradient[row]
        hessian[row, row] += 2 * problem.power_cost
    gradient[size], hessian[size, size] = point.by_peak, point.peak_curvature


@inline
def linearise(problem: Problem, x: Reals, peak: float, model: Model, place: int, stiffness: float) -> None:
    """Fills one place of the working set, and adds an active row's curvature to the objective's."""
    keep_loops_plain()
    size, form_count = len(x), problem.forms.shape[2]
    row, normal, multiplier = model.rows[place], model.normals[place], model.multipliers[place]
    if problem.voxel_rows and row >= form_count:
        value = differentiate_voxel(problem.voxels, row - form_count, x, normal, multiplier, model.hessian)
    else:
        form = np.uintp(row % form_count)
        differentiate_form(problem.forms, form, x, problem.scales[row], normal, multiplier, model.hessian)
        value = dot(x, normal) / 2
        # A step that raises the mean field lowers the form, once the point is scaled back.
        for column in range(size):
            normal[column] -= 2 * value * model.mean_gradient[column]
    normal[size] = 0.0 if row < form_count else -1.0
    level = 1 - MARGIN if row < form_count else peak
    model.excess[place] = value - level
    if multiplier > 0:
        curvature = _ACROSS_LIMIT * stiffness / (level * level)
        for column in range(size + 1):
            model.gradient[column] += curvature * (value - level) * normal[column]
        _add_outer(model.hessian, curvature, normal)


@inline
def restrict(problem: Problem, x: Reals, model: Model, count: int, scale: float, direction: Reals) -> None:
    """Bars the steps that change the mean field, the common phase, an idle channel or a fixed magnitude."""
    keep_loops_plain()
    size, stiff, hessian = len(x), _STIFF * scale, model.hessian
    _add_outer(hessian, stiff, model.mean_gradient)
    for row in range(0, size, 2):
        direction[row], direction[row + 1] = -model.mean_gradient[row + 1], model.mean_gradient[row]
    direction[size] = 0.0
    _add_outer(hessian, stiff, direction)
    power, live_count = dot(x, x), 0
    for row in range(size):
        live_count += problem.live[row // 2]
        if not problem.live[row // 2]:
            hessian[row, row] += stiff
    if not problem.phase_only:
        return
    # Stiff along each weight, less the direction in which they all grow together.
    square = 2 * power / live_count
    for row in range(0, size, 2):
        real, imag = x[row], x[row + 1]
        outward = real * model.gradient[row] + imag * model.gradient[row + 1]
        model.gradient[row] -= outward * real / square
        model.gradient[row + 1] -= outward * imag / square
        for place in range(count):
            if model.multipliers[place] > 0:
                normal = model.normals[place]
                outward += model.multipliers[place] * (real * normal[row] + imag * normal[row + 1])
        along, bend = stiff / square, outward / (square * square)
        hessian[row, row] += along * real * real - bend * imag * imag
        hessian[row + 1, row] += (along + bend) * real * imag
        hessian[row + 1, row + 1] += along * imag * imag - bend * real * real
    _add_outer(hessian, -stiff / power, x)


@inline
def _add_outer(matrix: Reals, factor: float, vector: Reals) -> None:
    keep_loops_plain()
    for row in range(len(vector)):
        for column in range(row + 1):
            matrix[row, column] += factor * vector[row] * vector[column]
