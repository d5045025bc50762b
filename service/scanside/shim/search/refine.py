"""Refines ranked lists of starts on growing samples of the voxels, for as long as they can still win.

A region's starts are taken in turn, since each result can rule out the next. Threads that have no region of
their own descend from those next starts ahead of time. Their paths are then held against the results before
them, so the outcome is the same for any number of threads.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import Reals
from scanside.runtime.kernels import inline, kernel, next_tile
from scanside.runtime.run import Run, Turn
from scanside.runtime.simd.lanes import as_lanes, keep_loops_plain
from scanside.shim.search.basins import rank, remember, repeats
from scanside.shim.sqp.cost import NULL_SURCHARGE
from scanside.shim.sqp.descent import MOST_STEPS, descend, new_workspace
from scanside.shim.sqp.model import Problems, problem_of

# Starts times the numbers that a step reads. After so much work, a request can be cancelled.
_BATCH_WORK = 2**22
_SAMPLE_TOLERANCE, _TOLERANCE = 3e-3, 4e-5
_SAMPLE_GROWTH = 4
# The relative error with which one block of voxels ranks two optima; it falls with the root of their number.
_BLOCK_NOISE = 1.6
# Starts that go on to more voxels when none met the limits on a sample.
_RETRIES = 3
# The best optimum may have nulls, and then gives way to a worse one. Under this cost it is too even for that.
_LEAST_COST_WITH_NULLS = 2e-3
# Blocks times channels squared. A descent on fewer is over before another thread has woken.
_WORTH_A_THREAD = 2**12

# The columns of a region's progress: its sample in blocks, or 0 at the end; the starts at the front of its
# list that compete on that sample; those taken so far; those of them that repeated no other, whose results
# are at the front; and the optima among these.
_SAMPLE, _CANDIDATES, _TAKEN, _REFINED, _OPTIMA = range(5)


class Effort(NamedTuple):
    """How far a search goes. A distance between two complex fields is 1 less their squared correlation."""

    rounds: int
    """Of the screen."""
    growth: int
    """From the screen's sample to that of the first refinement."""
    cutoff: float
    """A screened start is refined while its estimate is within this factor of the best result."""
    radius: float
    """A descent that comes so near an earlier result is given up: at a fixed phase, the problem is convex."""
    start_radius: float
    """Two starts so near count as one. It is less, since they may lie on either side of a ridge."""
    hope: float
    """A descent is taken to gain at most twice so many times what its next step promises."""


class _State(NamedTuple):
    """Each array has a row per region. From `queue` on, a region has a slot per descent that runs at once."""

    effort: Effort
    starts: Reals
    costs: Reals
    progress: NDArray[np.int64]
    tried: Reals
    found: Reals
    """The starts and the optima on this sample, as `remember` leaves them."""
    queue: NDArray[np.int64]
    """The start that each slot descends from, or −1."""
    ends: Reals
    end_costs: Reals
    paths: Reals
    path_lengths: NDArray[np.int64]


def refine(
    problems: Problems,
    starts: NDArray[np.complex128],
    costs: Reals,
    samples: NDArray[np.int64],
    effort: Effort,
    run: Run,
) -> NDArray[np.int64]:
    """Puts each region's optima that meet the limits in place of its starts, best first, and counts them.

    `starts` is `(regions, n, channels)`. `samples` are the first, in blocks; a region with 0 is left out.
    `costs` are estimates, in rising order, and are overwritten.
    """
    rows = starts.view(np.float64)
    regions, count, size = rows.shape
    slots = (regions, max(run.pool.threads // int(np.count_nonzero(samples)), 1))
    if samples.max() * (size // 2) ** 2 < _WORTH_A_THREAD:
        slots = (regions, 1)
    progress, queue = np.zeros((regions, 5), np.int64), np.full(slots, -1)
    progress[:, _SAMPLE], progress[:, _CANDIDATES] = samples, count
    descents = np.empty((*slots, size)), np.empty(slots), np.empty((*slots, MOST_STEPS, size + 2))
    seen = np.empty(rows.shape), np.empty(rows.shape)
    state = _State(effort, rows, costs, progress, *seen, queue, *descents, np.empty_like(queue))
    _advance_all(problems, state)
    while len(tiles := np.flatnonzero(queue >= 0)):
        run.share(_descend_queued, len(tiles), tiles, problems, state, _BATCH_WORK)
        if slots[1] > 1:
            _advance_all(problems, state)
    return progress[:, _OPTIMA]


@kernel
def _descend_queued(
    turn: Turn, tiles: NDArray[np.intp], problems: Problems, state: _State, most_work: int
) -> None:
    """A tile is a slot. A region's only slot goes on to its next starts by itself."""
    keep_loops_plain()
    slots = state.queue.shape[1]
    while True:
        tile = next_tile(turn)
        if tile < 0:
            return
        region, slot = divmod(tiles[tile], slots)
        problem, progress = problem_of(problems, region), state.progress[region]
        x, path, blocks = state.ends[region, slot], state.paths[region, slot], as_lanes(problem.voxels)
        workspace, work = new_workspace(problem, len(x)), 0
        while state.queue[region, slot] >= 0 and work < most_work:
            for row in range(len(x)):
                x[row] = state.starts[region, state.queue[region, slot], row]
            sample, found = progress[_SAMPLE], state.found[region][: progress[_OPTIMA]]
            tolerance = _TOLERANCE if sample == len(blocks) else _SAMPLE_TOLERANCE
            rival = _rival(problems, state, region, progress[_REFINED], sample, len(blocks))
            state.end_costs[region, slot], state.path_lengths[region, slot] = descend(
                blocks[:sample],
                problem,
                x,
                tolerance,
                found,
                state.effort.radius,
                rival,
                state.effort.hope,
                path,
                workspace,
            )
            if slots > 1:
                break
            _advance(problems, state, region)
            work += problem.voxels[:sample].size + problem.forms.size


@kernel
def _advance_all(problems: Problems, state: _State) -> None:
    for region in range(len(state.queue)):
        _advance(problems, state, region)


@inline
def _advance(problems: Problems, state: _State, region: int) -> None:
    """Takes in a region's finished descents, as far as they are still wanted, and queues the next."""
    keep_loops_plain()
    starts, costs, queue = state.starts[region], state.costs[region], state.queue[region]
    tried, found, gram = state.tried[region], state.found[region], problems.gram[region]
    blocks, progress = (
        problems.block_bounds[region + 1] - problems.block_bounds[region],
        state.progress[region],
    )
    sample, candidates, taken = progress[_SAMPLE], progress[_CANDIDATES], progress[_TAKEN]
    refined, optima, known = progress[_REFINED], progress[_OPTIMA], progress[_OPTIMA]
    slot = 0
    while sample:
        if 2 * sample > blocks or candidates == 1:
            sample = blocks
        taken = _next_wanted(state, region, gram, taken, candidates, refined)
        if taken < candidates:
            while slot < len(queue) and queue[slot] != taken:
                slot += 1
            if slot == len(queue):
                break
            remember(starts[taken], gram, tried[refined])
            rival = _rival(problems, state, region, refined, sample, blocks)
            costs[refined] = _retrace(state, region, slot, found[known:optima], gram, rival, starts[refined])
            if costs[refined] < math.inf:
                remember(starts[refined], gram, found[optima])
                optima += 1
            taken, refined = taken + 1, refined + 1
            continue
        rank(starts, costs[:refined])
        if sample == blocks:
            sample = 0
        else:
            candidates = _count_candidates(
                costs[:refined], _rival(problems, state, region, refined, sample, blocks)
            )
            costs[:candidates] = 0
            sample, taken, refined, optima, slot = _SAMPLE_GROWTH * sample, 0, 0, 0, len(queue)
    progress[_SAMPLE], progress[_CANDIDATES], progress[_TAKEN] = sample, candidates, taken
    progress[_REFINED], progress[_OPTIMA] = refined, optima
    for slot in range(len(queue)):
        queue[slot] = taken if sample and taken < candidates else -1
        if slot + 1 < len(queue):
            taken = _next_wanted(state, region, gram, taken + 1, candidates, refined)


@inline
def _next_wanted(state: _State, region: int, gram: Reals, first: int, candidates: int, refined: int) -> int:
    """The first start from `first` on that can still win and repeats no other; else `candidates`."""
    keep_loops_plain()
    costs = state.costs[region]
    best = _least(costs[:refined])
    for index in range(first, candidates):
        if costs[index] > state.effort.cutoff * best:
            break
        if not repeats(
            state.starts[region, index], state.tried[region][:refined], gram, state.effort.start_radius
        ):
            return index
    return candidates


@inline
def _retrace(
    state: _State, region: int, slot: int, seen: Reals, gram: Reals, rival: float, x: Reals
) -> float:
    """Ends a slot's descent where it would have, knowing these optima and this rival. Returns its cost."""
    keep_loops_plain()
    end, cost, size = state.ends[region, slot], state.end_costs[region, slot], len(x)
    for step in range(state.path_lengths[region, slot]):
        point = state.paths[region, slot, step]
        if len(seen) and repeats(point[:size], seen, gram, state.effort.radius):
            end, cost = point, math.inf
            break
        if point[size + 1] > rival:
            end, cost = point, point[size]
            break
    for row in range(size):
        x[row] = end[row]
    return float(cost)


@inline
def _least(costs: Reals) -> float:
    keep_loops_plain()
    least = math.inf
    for cost in costs:
        least = min(least, cost)
    return least


@inline
def _rival(problems: Problems, state: _State, region: int, refined: int, sample: int, blocks: int) -> float:
    """The highest cost that could still win, as far as the sample can tell."""
    best = _least(state.costs[region][:refined])
    if sample < blocks:
        return best * (1 + _BLOCK_NOISE / math.sqrt(sample))
    may_give_way = problems.uniform and problems.null_weight > 0 and best > _LEAST_COST_WITH_NULLS
    return best * NULL_SURCHARGE if may_give_way else best


@inline
def _count_candidates(costs: Reals, rival: float) -> int:
    """How many of the rising costs go on to more voxels."""
    if rival == math.inf:
        return min(_RETRIES, len(costs))
    count = 0
    for cost in costs:
        count += cost <= rival
    return count
