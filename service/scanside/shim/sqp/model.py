"""The local model of a shim problem: a quadratic objective, and a working set of linearised limits.

Every point is scaled to a mean field of 1, so that each limit is a plain quadratic form of the weights.
The objective is the uniformity cost, or the largest of some forms, or nothing: then a start moves only as
far as the limits make it. A step has one entry more than the weights, for that largest form.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import apply_forms, differentiate_form
from scanside.runtime.kernels import allocator, inline
from scanside.runtime.simd.lanes import keep_loops_plain
from scanside.shim.sqp.cost import add_gradients, evaluate, sum_curvature
from scanside.shim.sqp.quadratic import dot

MARGIN = 4e-5
"""Steps aim this far inside a limit and may end half as far, which covers the voxel sums' float32."""

# The curvature that stands in for an equality: no step goes in such a direction.
_STIFF = 1e6
# Curvature across an active limit changes no step along it, and makes the model convex.
_ACROSS_LIMIT = 3.0
# Picks the least power among weights with the same field, as when channels depend on each other.
_POWER_COST = 1e-8
_NEAR_LIMIT = 0.6


class Problem(NamedTuple):
    forms: NDArray[np.float64]
    scales: NDArray[np.float64]
    """A row per form: 1 over its limit. May go on with a second row per form, to minimise the largest."""
    gram: NDArray[np.float64]
    """The real matrix whose quadratic form is the mean of |field|²."""
    live: NDArray[np.bool_]
    phase_only: bool
    uniformity: float
    """1 to minimise the uniformity cost, else 0."""
    null_weight: float
    curvature_blocks: int
    """So many blocks stand for all in the Hessian, which steers the steps but does not move the optimum."""


class Point(NamedTuple):
    cost: float
    peak: float
    """The largest of the forms that are minimised."""
    excess: float
    """Of the worst limit; 0 when all hold."""
    slope: float
    summed_weight: float


class Model(NamedTuple):
    gradient: NDArray[np.float64]
    hessian: NDArray[np.float64]
    """Only its lower triangle is kept."""
    mean_gradient: NDArray[np.float64]
    rows: NDArray[np.int64]
    """The working set, as indices into `Problem.scales`. The arrays below follow its order."""
    multipliers: NDArray[np.float64]
    normals: NDArray[np.float64]
    excess: NDArray[np.float64]


@allocator
def new_model(size: int, capacity: int) -> Model:
    """For `size` real unknowns, with room for `capacity` rows in the working set."""
    gradient, hessian, mean_gradient = np.empty(size + 1), np.empty((size + 1, size + 1)), np.empty(size + 1)
    rows, normals = np.empty(capacity, np.int64), np.empty((capacity, size + 1))
    return Model(gradient, hessian, mean_gradient, rows, np.empty(capacity), normals, np.empty(capacity))


@inline
def visit(blocks: Any, problem: Problem, x: Any, field: Any, values: Any) -> Point:
    """Makes `x` a valid point, and measures it. `values` gets each row's scaled form."""
    keep_loops_plain()
    for channel in range(len(problem.live)):
        factor = 1.0 if problem.live[channel] else 0.0
        if problem.phase_only:
            x[2 * channel] += 1e-30  # A weight of 0 needs a phase too.
            factor /= math.sqrt(x[2 * channel] * x[2 * channel] + x[2 * channel + 1] * x[2 * channel + 1])
        x[2 * channel] *= factor
        x[2 * channel + 1] *= factor
    cost, slope, summed_weight = evaluate(blocks, x, problem.null_weight, field)
    apply_forms(problem.forms, x, values)
    form_count = problem.forms.shape[2]
    peak, worst = 0.0, 1 - MARGIN
    for row in range(form_count, len(values)):
        values[row] = values[row - form_count] * problem.scales[row]
        peak = max(peak, values[row])
    for row in range(form_count):
        values[row] *= problem.scales[row]
        worst = max(worst, values[row])
    power = _POWER_COST * dot(x, x)
    cost = problem.uniformity * (cost + power) + peak
    return Point(cost, peak, worst - (1 - MARGIN), problem.uniformity * (slope + 2 * power), summed_weight)


@inline
def enlist(problem: Problem, values: Any, peak: float, model: Model, count: int, room: int) -> int:
    """Adds to the working set the `room` rows that are nearest to their limit. Gives its new size."""
    keep_loops_plain()
    rows, nearness = model.rows, model.excess
    end, least = count, _NEAR_LIMIT
    for row in range(len(values)):
        value = values[row] if row < problem.forms.shape[2] else values[row] / peak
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
def approximate(
    blocks: Any, problem: Problem, x: Any, point: Point, field: Any, model: Model, pull: float
) -> None:
    """Fills the objective's part of the model. `pull` sums the rows' values times their multipliers."""
    keep_loops_plain()
    size = len(x)
    gradient, hessian, mean_gradient = model.gradient, model.hessian, model.mean_gradient
    sample, factors = blocks[: problem.curvature_blocks], (problem.uniformity, -point.slope - 2 * pull)
    share = 1 / sum_curvature(sample, field, problem.null_weight, factors, hessian)
    for row in range(size + 1):
        gradient[row] = mean_gradient[row] = 0.0
        for column in range(row + 1):
            hessian[row, column] *= share
    add_gradients(blocks, field, problem.null_weight, gradient, mean_gradient)
    share = 1 / point.summed_weight
    for row in range(size):
        mean_gradient[row] *= share
        gradient[row] = problem.uniformity * (share * gradient[row] + 2 * _POWER_COST * x[row])
        gradient[row] -= point.slope * mean_gradient[row]
        hessian[row, row] += 2 * _POWER_COST
    gradient[size] = 1.0 if point.peak > 0 else 0.0
    hessian[size, size] = 0.01 / point.peak if point.peak > 0 else 1.0


@inline
def linearise(problem: Problem, x: Any, peak: float, model: Model, place: int, stiffness: float) -> None:
    """Fills one place of the working set, and adds an active row's curvature to the objective's."""
    keep_loops_plain()
    size, form_count = len(x), problem.forms.shape[2]
    row, normal, multiplier = model.rows[place], model.normals[place], model.multipliers[place]
    differentiate_form(
        problem.forms, np.uintp(row % form_count), x, problem.scales[row], normal, multiplier, model.hessian
    )
    value = dot(x, normal) / 2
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
def restrict(problem: Problem, x: Any, model: Model, count: int, scale: float, direction: Any) -> None:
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
def _add_outer(matrix: Any, factor: float, vector: Any) -> None:
    keep_loops_plain()
    for row in range(len(vector)):
        for column in range(row + 1):
            matrix[row, column] += factor * vector[row] * vector[column]
