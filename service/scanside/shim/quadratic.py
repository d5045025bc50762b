"""The small convex problem behind one step: least `gᵀd + ½ dᵀHd`, with `excess + normals · d ≤ 0`."""

import math
from typing import Any

import numpy as np

from scanside.runtime.kernels import inline
from scanside.shim.lanes import keep_loops_plain

# Lets limits that are parallel, or that contradict each other, still have multipliers.
_SLACK = 1e-7


@inline
def factorise(matrix: Any, size: int) -> bool:
    """Cholesky's factor of the lower triangle in place, its diagonal inverted. False if there is none."""
    for column in range(size):
        pivot = matrix[column, column]
        if not pivot > 0:
            return False
        inverse = matrix[column, column] = 1 / math.sqrt(pivot)
        for row in range(column + 1, size):
            factor = matrix[row, column] = matrix[column, row] = matrix[row, column] * inverse
            for other in range(column + 1, row + 1):
                matrix[row, other] -= factor * matrix[column, other]
    return True


@inline
def _solve_lower(factor: Any, size: int, vector: Any) -> None:
    keep_loops_plain()
    for row in range(size):
        value = vector[row] = vector[row] * factor[row, row]
        for later in range(row + 1, size):
            vector[later] -= factor[row, later] * value


@inline
def _solve_upper(factor: Any, size: int, vector: Any) -> None:
    keep_loops_plain()
    for row in range(size - 1, -1, -1):
        value = vector[row] = vector[row] * factor[row, row]
        for earlier in range(row):
            vector[earlier] -= factor[row, earlier] * value


@inline
def dot(left: Any, right: Any) -> float:
    """Over the length of `left`."""
    keep_loops_plain()
    result = 0.0
    for index in range(len(left)):
        result += left[index] * right[index]
    return result


@inline
def solve_step(
    factor: Any, gradient: Any, normals: Any, excess: Any, count: int, multipliers: Any, step: Any
) -> float:
    """Writes the step, updates the first `count` multipliers, and gives `dᵀHd`. `factor` is that of `H`."""
    keep_loops_plain()
    size = len(step)
    whitened = np.empty((count + 1, size))
    for row in range(count + 1):
        for column in range(size):
            whitened[row, column] = normals[row, column] if row < count else gradient[column]
        _solve_lower(factor, size, whitened[row])
    dual = np.empty((count + 1, count))
    for row in range(count + 1):
        for column in range(min(row + 1, count)):
            product = dot(whitened[row], whitened[column])
            if row < count:
                dual[row, column] = dual[column, row] = product + _SLACK * (row == column)
            else:
                dual[row, column] = excess[column] - product
    _solve_nonnegative(dual, count, multipliers)
    length = 0.0
    for column in range(size):
        value = whitened[count, column]
        for row in range(count):
            value += multipliers[row] * whitened[row, column]
        step[column] = -value
        length += value * value
    _solve_upper(factor, size, step)
    return length


@inline
def _solve_nonnegative(dual: Any, count: int, y: Any) -> None:
    """Least `½ yᵀMy − bᵀy` over `y ≥ 0`, by active sets from the given `y`. `dual` is `M` above `b`."""
    keep_loops_plain()
    free = np.empty(count, np.int64)
    system = np.empty((count + 1, count))
    solution = system[count]
    entering = -1
    for _ in range(4 * count):
        size = 0
        for index in range(count):
            if y[index] > 0 or index == entering:
                free[size] = index
                solution[size] = dual[count, index]
                size += 1
                for column in range(size):
                    system[size - 1, column] = dual[index, free[column]]
        if not factorise(system, size):
            return
        _solve_lower(system, size, solution)
        _solve_upper(system, size, solution)
        fraction, leaving = 1.0, -1
        for place in range(size):
            now = y[free[place]]
            if solution[place] < 0 and now < fraction * (now - solution[place]):
                fraction, leaving = now / (now - solution[place]), place
        for place in range(size):
            y[free[place]] += fraction * (solution[place] - y[free[place]])
        entering = -1
        if leaving >= 0:
            y[free[leaving]] = 0.0
            continue
        steepest = 1e-9
        for index in range(count):
            descent = dual[count, index] - dot(dual[index], y)
            if y[index] <= 0 and descent > steepest:
                steepest, entering = descent, index
        if entering < 0:
            return
