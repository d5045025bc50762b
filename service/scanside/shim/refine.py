"""Refines a ranked list of starts, for as long as they can still win."""

import math
from typing import Any

import numpy as np

from scanside.runtime.kernels import kernel
from scanside.shim.basins import remember, repeats
from scanside.shim.descent import descend
from scanside.shim.lanes import as_lanes, keep_loops_plain
from scanside.shim.model import (
    Problem,
)


@kernel
def refine(
    voxels: Any, problem: Problem, starts: Any, costs: Any, rivalry: float, tolerance: float, radius: float
) -> int:
    """Refines `starts` in place, and moves those that it refined to the front. Gives their number.

    `costs` come in as estimates, in rising order, and go out as results: inf where a limit is broken.
    It stops at the first estimate over `rivalry` times the best result. A start is given up once its complex
    field comes within `radius` of an earlier result's, measured as 1 less their squared correlation.
    """
    keep_loops_plain()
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
        if repeats(x, tried[:done], problem.gram, radius / 8):
            continue
        remember(x, problem.gram, tried[done])
        costs[done] = descend(blocks, problem, x, tolerance, optima[:found], radius)
        if costs[done] < math.inf:
            remember(x, problem.gram, optima[found])
            best, found = min(best, costs[done]), found + 1
        done += 1
    return done
