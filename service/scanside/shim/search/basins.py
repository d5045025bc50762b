"""Compares starts: by cost, and by whether they give nearly the same complex field, up to a common factor."""

import math

from scanside.ptx.forms import Reals
from scanside.runtime.kernels import inline
from scanside.runtime.simd.lanes import keep_loops_plain
from scanside.shim.sqp.quadratic import dot


@inline
def remember(x: Reals, gram: Reals, trace: Reals) -> None:
    """Writes into `trace` the vector whose product with other weights correlates their field with `x`'s."""
    keep_loops_plain()
    for row in range(len(x)):
        trace[row] = dot(gram[row], x)
    norm = math.sqrt(dot(trace, x))
    for row in range(len(x)):
        trace[row] /= norm


@inline
def repeats(x: Reals, seen: Reals, gram: Reals, radius: float) -> bool:
    """Whether the squared correlation with any remembered field is within `radius` of 1."""
    keep_loops_plain()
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
def rank(starts: Reals, costs: Reals) -> None:
    """Sorts the costs, and as many starts with them. Equal ones keep their order, and NaN counts as inf."""
    keep_loops_plain()
    for last in range(len(costs)):
        costs[last] = costs[last] if costs[last] < math.inf else math.inf
        for at in range(last, 0, -1):
            if costs[at - 1] <= costs[at]:
                break
            costs[at - 1], costs[at] = costs[at], costs[at - 1]
            for row in range(starts.shape[1]):
                starts[at - 1, row], starts[at, row] = starts[at, row], starts[at - 1, row]
