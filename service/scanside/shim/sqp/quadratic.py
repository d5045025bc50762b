"""The small convex problem behind one step: least `gᵀd + ½ dᵀHd`, with `excess + normals · d ≤ 0`.

It is solved through its dual, a non-negative least-squares problem in the multipliers.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import Reals
from scanside.runtime.kernels import allocator, inline
from scanside.runtime.simd.lanes import keep_loops_plain

# Lets limits that are parallel, or that contradict each other, still have multipliers.
_SLACK = 1e-7


class Scratch(NamedTuple):
    """The arrays that `solve_step` works in."""

    whitened: Reals
    dual: Reals
    system: Reals
    free: NDArray[np.int64]


@allocator
def new_scratch(size: int, capacity: int) -> Scratch:
    """Allocates for steps of that size, under at most `capacity` limits."""
    dual, system = np.empty((capacity + 1, capacity)), np.empty((capacity + 1, capacity))
    return Scratch(np.empty((capacity + 1, size)), dual, system, np.empty(capacity, np.int64))


@inline
def factorise(matrix: Reals, size: int) -> bool:
    """Puts the Cholesky factor in place of the lower triangle, its diagonal inverted. False if none."""
    for column in range(size):
        pivot = matrix[column, column]
        if not pivot > 0:
            return False
        inverse = matrix[column, column] = 1 / math.sqrt(pivot)
        # Slices from 0 spare each index its check for a negative one.
        rest, pivots = matrix[column + 1 : size], matrix[column, column + 1 :]
        for row in range(len(rest)):
            factor = rest[row, column] = pivots[row] = rest[row, column] * inverse
            _subtract(factor, pivots, rest[row, column + 1 :], row + 1)
    return True


@inline
def _subtract(factor: float, source: Reals, target: Reals, count: int) -> None:
    for index in range(count):
        target[index] -= factor * source[index]


@inline
def _solve_lower(factor: Reals, size: int, vector: Reals) -> None:
    for row in range(size):
        vector[row] *= factor[row, row]
        _subtract(vector[row], factor[row, row + 1 :], vector[row + 1 :], size - row - 1)


@inline
def _solve_upper(factor: Reals, size: int, vector: Reals) -> None:
    for row in range(size - 1, -1, -1):
        vector[row] *= factor[row, row]
        _subtract(vector[row], factor[row], vector, row)


@inline
def dot(left: Reals, right: Reals) -> float:
    """Returns the dot product, over the length of `left`."""
    keep_loops_plain()
    # Four sums, so that no multiply-add waits for the one before it.
    a = b = c = d = 0.0
    for quad in range(len(left) // 4):
        at = 4 * quad
        a, b = a + left[at] * right[at], b + left[at + 1] * right[at + 1]
        c, d = c + left[at + 2] * right[at + 2], d + left[at + 3] * right[at + 3]
    for index in range(len(left) // 4 * 4, len(left)):
        a += left[index] * right[index]
    return (a + b) + (c + d)


@inline
def solve_step(
    factor: Reals,
    gradient: Reals,
    normals: Reals,
    excess: Reals,
    count: int,
    multipliers: Reals,
    step: Reals,
    scratch: Scratch,
) -> float:
    """Writes the step, updates the first `count` multipliers, and returns `dᵀHd`. `factor` is `H`'s."""
    keep_loops_plain()
    size, whitened, dual = len(step), scratch.whitened, scratch.dual
    for row in range(count + 1):
        for column in range(size):
            whitened[row, column] = normals[row, column] if row < count else gradient[column]
        _solve_lower(factor, size, whitened[row])
    for row in range(count + 1):
        for column in range(min(row + 1, count)):
            product = dot(whitened[row], whitened[column])
            if row < count:
                dual[row, column] = dual[column, row] = product + _SLACK * (row == column)
            else:
                dual[row, column] = excess[column] - product
    _solve_nonnegative(scratch, count, multipliers)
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
def _solve_nonnegative(scratch: Scratch, count: int, y: Reals) -> None:
    """Minimises `½ yᵀMy − bᵀy` over `y ≥ 0`, by active sets from `y`. `dual` is `M` above `b`."""
    keep_loops_plain()
    _, dual, system, free = scratch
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
            descent = dual[count, index] - dot(y[:count], dual[index])
            if y[index] <= 0 and descent > steepest:
                steepest, entering = descent, index
        if entering < 0:
            return
