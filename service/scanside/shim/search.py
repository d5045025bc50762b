"""Which starts each method tries, and on how many voxels."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.shim.lanes import LANES
from scanside.shim.model import Problem
from scanside.shim.refine import refine
from scanside.shim.regions import Region
from scanside.shim.screen import screen

NULL_WEIGHT = 10.0

Starts = NDArray[np.complex128]
"""`(starts, channels)`"""


class Effort(NamedTuple):
    random_starts: int
    rounds: int
    """Of the screen."""
    rivalry: float
    """A screened start is refined while its cost is within this factor of the best refined one."""
    most_refined: int


HYBRID = Effort(27, 16, 1.15, 12)
MLS = Effort(100, 60, 1.3, 16)

# Blocks of the first sample, per channel; each later stage has this many times more.
_SCREEN_BLOCKS, _GROWTH = 2, 4
_SAMPLE_RIVALRY = 1.04
_SAMPLE_TOLERANCE, _TOLERANCE = 2e-3, 2e-5


@cache
def _random_weights(count: int, channels: int) -> Starts:
    """The paper's: magnitudes from `1/√channels` to `√channels`, and any phase."""
    random = np.random.default_rng(0)
    magnitude = random.uniform(channels**-0.5, channels**0.5, (count, channels))
    return np.asarray(magnitude * np.exp(1j * random.uniform(-np.pi, np.pi, (count, channels))))


def random_starts(baseline: NDArray[np.complex128], count: int) -> Starts:
    """The baseline and seeded random weights. They follow its phases, so that cable lengths change nothing."""
    return np.vstack([baseline, _random_weights(count, len(baseline)) * np.exp(1j * np.angle(baseline))])


def search(region: Region, problem: Problem, starts: Starts, effort: Effort) -> Starts:
    """The optima that meet the limits, best first, each at a mean field of `region.unit`."""
    blocks = region.blocks
    size = _SCREEN_BLOCKS * max(starts.shape[1], 8)
    starts = starts * region.live
    if problem.uniformity and not problem.phase_only:
        starts, costs = _screen(region, blocks[:size], problem, starts, effort)
        size *= _GROWTH
    else:
        costs = np.zeros(len(starts))
        size *= 2
    rivalry = effort.rivalry
    while 2 * size <= len(blocks) and len(starts) > 1:
        starts, costs = _refine(blocks[:size], problem, starts, costs, rivalry, _SAMPLE_TOLERANCE)
        size, rivalry = size * _GROWTH, _SAMPLE_RIVALRY
        # A sample ranks the optima better than it predicts their cost on more voxels.
        starts = starts[: max(np.count_nonzero(costs <= rivalry * costs[0]), 1)]
        costs = np.zeros(len(starts))
    starts, costs = _refine(blocks, problem, starts, costs, rivalry, _TOLERANCE)
    return starts[np.isfinite(costs)]


def project(region: Region, problem: Problem, starts: Starts) -> Starts:
    """Each start as it is if it meets the limits, else moved until it does; without those that never do."""
    aimless = problem._replace(uniformity=0.0, scales=problem.scales[: problem.forms.shape[2]])
    moved, costs = _refine(region.blocks, aimless, starts * region.live, np.zeros(len(starts)), 1.0, 0.0)
    return moved[np.isfinite(costs)]


def _screen(
    region: Region, sample: NDArray[np.float32], problem: Problem, starts: Starts, effort: Effort
) -> tuple[Starts, NDArray[np.float64]]:
    gains, modes = np.linalg.eigh(region.gram[::2, ::2] - 1j * region.gram[::2, 1::2])
    batches = -(-len(starts) // LANES)
    filled = np.resize(starts, (batches, LANES, starts.shape[1])).view(np.float64)
    lanes = filled.swapaxes(1, 2).astype(np.float32, order="C")
    costs = np.empty((batches, LANES), np.float32)
    most_power = 1 / max(problem.scales[0], 1e-9)
    screen(
        sample,
        modes.view(np.float64),
        np.maximum(gains, 0),
        most_power,
        problem.null_weight,
        effort.rounds,
        lanes,
        costs,
    )
    best = costs.ravel()[: len(starts)].argsort(kind="stable")
    screened = lanes.swapaxes(1, 2).reshape(batches * LANES, -1)[best].astype(np.float64)
    return screened.view(np.complex128), costs.ravel()[best].astype(np.float64)


def _refine(
    blocks: NDArray[np.float32],
    problem: Problem,
    starts: Starts,
    costs: NDArray[np.float64],
    rivalry: float,
    tolerance: float,
) -> tuple[Starts, NDArray[np.float64]]:
    count = refine(blocks, problem, starts.view(np.float64), costs, rivalry, tolerance)
    order = costs[:count].argsort(kind="stable")
    return starts[order], costs[order]
