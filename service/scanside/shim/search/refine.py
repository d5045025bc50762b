"""Refines a ranked list of starts on growing samples of the voxels, for as long as they can still win."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import Reals
from scanside.runtime.kernels import inline, kernel
from scanside.runtime.run import Run
from scanside.runtime.simd.lanes import as_lanes, keep_loops_plain
from scanside.shim.search.basins import rank, remember, repeats
from scanside.shim.sqp.descent import descend, new_workspace
from scanside.shim.sqp.model import Problem

# Starts times the numbers that a step reads. After so much work, a request can be cancelled.
_BATCH_WORK = 2**22
_SAMPLE_TOLERANCE, _TOLERANCE = 3e-3, 2e-5
_SAMPLE_GROWTH = 4
# The relative error with which one block of voxels ranks two optima; it falls with the root of their number.
_BLOCK_NOISE = 1.6
# Starts that go on to more voxels when none met the limits on a sample.
_RETRIES = 3


class _Progress(NamedTuple):
    sample: int
    """In blocks."""
    candidates: int
    """The starts at the front of the list that compete on this sample."""
    taken: int
    refined: int
    """Those taken that repeated no other. Their results are at the front."""
    optima: int


def refine(
    problem: Problem,
    starts: NDArray[np.complex128],
    costs: NDArray[np.float64],
    sample: int,
    cutoff: float,
    radius: float,
    run: Run,
) -> NDArray[np.complex128]:
    """Returns the optima that meet the limits on all voxels, best first. Overwrites `starts` and `costs`.

    `starts` is `(n, channels)`, and the first `sample` is in blocks. `costs` are estimates, in rising order,
    and it stops at the first over `cutoff` times the best result.
    A start is given up once its complex field comes within `radius` of an earlier result's, measured
    as 1 less their squared correlation.
    """
    rows = starts.view(np.float64)
    seen, progress = np.empty((2, *rows.shape)), _Progress(sample, len(rows), 0, 0, 0)
    while progress.sample:
        run.check()
        progress = _refine_batch(problem, rows, costs, seen, progress, cutoff, radius)
    return starts[: progress.optima]


@kernel
def _refine_batch(
    problem: Problem,
    starts: Reals,
    costs: Reals,
    seen: Reals,
    progress: _Progress,
    cutoff: float,
    radius: float,
) -> _Progress:
    """Goes on from `progress`. The one that it returns has a sample of 0 when all is done."""
    keep_loops_plain()
    blocks, tried, found = as_lanes(problem.voxels), seen[0], seen[1]
    workspace = new_workspace(problem, starts.shape[1])
    sample, candidates, taken, refined, optima = progress
    work = 0
    while work < _BATCH_WORK:
        if is_last := 2 * sample > len(blocks) or candidates == 1:
            sample = len(blocks)
        best = math.inf
        for index in range(refined):
            best = min(best, costs[index])
        if taken < candidates and not costs[taken] > cutoff * best:
            x = starts[refined]
            for row in range(len(x)):
                x[row] = starts[taken, row]
            taken += 1
            # Two starts may lie on either side of a ridge, so they must be nearer to count as one.
            if repeats(x, tried[:refined], problem.gram, radius / 8):
                continue
            remember(x, problem.gram, tried[refined])
            tolerance = _TOLERANCE if is_last else _SAMPLE_TOLERANCE
            costs[refined] = descend(
                blocks[:sample], problem, x, tolerance, found[:optima], radius, workspace
            )
            if costs[refined] < math.inf:
                remember(x, problem.gram, found[optima])
                optima += 1
            refined += 1
            work += problem.voxels[:sample].size + problem.forms.size
            continue
        rank(starts, costs[:refined])
        if is_last:
            return _Progress(0, 0, 0, 0, optima)
        candidates = _count_candidates(costs[:refined], sample)
        costs[:candidates] = 0
        sample, taken, refined, optima = _SAMPLE_GROWTH * sample, 0, 0, 0
    return _Progress(sample, candidates, taken, refined, optima)


@inline
def _count_candidates(costs: Reals, sample: int) -> int:
    """How many of the rising costs the sample cannot tell from the best."""
    if costs[0] == math.inf:
        return min(_RETRIES, len(costs))
    count = 0
    for cost in costs:
        count += cost <= costs[0] * (1 + _BLOCK_NOISE / math.sqrt(sample))
    return count
