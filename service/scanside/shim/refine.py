"""Refines a ranked list of starts, for as long as they can still win."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import kernel
from scanside.runtime.run import Run
from scanside.shim.basins import remember, repeats
from scanside.shim.descent import descend
from scanside.shim.lanes import as_lanes, keep_loops_plain
from scanside.shim.model import Problem

# Starts times the numbers that a step reads. Between batches of this size, a request can be cancelled.
_BATCH_WORK = 2**22


def refine(
    blocks: NDArray[np.float32],
    problem: Problem,
    starts: NDArray[np.complex128],
    costs: NDArray[np.float64],
    rivalry: float,
    tolerance: float,
    radius: float,
    run: Run,
) -> tuple[NDArray[np.complex128], NDArray[np.float64]]:
    """The refined starts and their costs, lowest first: inf where a limit is broken. It overwrites both.

    `costs` come in as estimates, in rising order. It stops at the first estimate over `rivalry` times the
    best result. A start is given up once its complex field comes within `radius` of an earlier result's,
    measured as 1 less their squared correlation.
    """
    rows = starts.view(np.float64)
    seen, counts = np.empty((2, *rows.shape)), (0, 0)
    batch = max(_BATCH_WORK // (blocks.size + problem.forms.size), 1)
    for first in range(0, len(rows), batch):
        run.check()
        counts = _refine_batch(
            blocks, problem, rows[: first + batch], costs, first, seen, counts, rivalry, tolerance, radius
        )
    order = costs[: counts[0]].argsort(kind="stable")
    return starts[order], costs[order]


@kernel
def _refine_batch(
    voxels: Any,
    problem: Problem,
    starts: Any,
    costs: Any,
    first: int,
    seen: Any,
    counts: tuple[int, int],
    rivalry: float,
    tolerance: float,
    radius: float,
) -> tuple[int, int]:
    """Refines from `first` on, and moves the results to the front. Counts the starts tried and the optima."""
    keep_loops_plain()
    blocks = as_lanes(voxels)
    tried, optima = seen[0], seen[1]
    done, found = counts
    best = math.inf
    for index in range(done):
        best = min(best, costs[index])
    for index in range(first, len(starts)):
        if costs[index] > rivalry * best:
            break
        x = starts[done]
        for row in range(len(x)):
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
    return done, found
