"""A request's regions, and where each method starts from in them."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.device import solved_on_cpu
from scanside.runtime.run import Run
from scanside.shim.network.proposer import proposer
from scanside.shim.options import ShimOptions
from scanside.shim.region.regions import Region, Subject
from scanside.shim.search.multistart import Starts, own_starts, paper_starts

# Regions times channels, which bounds the memory of the network's inputs.
_BATCH_MAPS = 768
# Voxels times channels.
_TILE_NUMBERS = 2**20


class Outset(NamedTuple):
    regions: list[Region]
    starts: list[Starts]
    """Per region."""
    model: str | None = None
    device: str = "cpu"


def set_out(
    subject: Subject,
    groups: list[list[int]],
    baseline: NDArray[np.complex128],
    used: NDArray[np.bool_],
    options: ShimOptions,
    run: Run,
    voxel_mm: tuple[float, float, float] | None,
    *,
    designing: bool,
) -> Outset:
    """Each group's region and, if a shim is to be designed, its starts."""
    # Small regions are mostly Python, which a second thread only slows.
    together = _TILE_NUMBERS * len(groups) // (subject.voxel_count * len(baseline)) or 1

    def make_regions(some: list[list[int]]) -> list[Region]:
        tiles = run.map(
            lambda tile: [Region(subject, slices, baseline, used, run) for slices in tile],
            _batches(some, together),
        )
        return [region for tile in tiles for region in tile]

    if not designing or options.method == "mls":
        return Outset(make_regions(groups), [paper_starts(baseline)] * len(groups) if designing else [])
    network, own = proposer(len(baseline)), own_starts(baseline, options.phase_only)
    b1, mask = subject.maps.b1, subject.planes.transpose(1, 2, 0)
    outset = Outset([], [], network.identity, solved_on_cpu(network.device))
    for batch in _batches(groups, _BATCH_MAPS // len(baseline)):
        answer = network.ask(b1, mask, batch, baseline, options.max_power_ratio, voxel_mm, used)
        regions, starts = run.both(partial(make_regions, batch), partial(answer, run))
        if options.method == "hybrid":
            proposals, starts = starts, np.tile(own, (len(batch), 1, 1))
            starts[:, 1 : 1 + proposals.shape[1]] = proposals[:, : len(own) - 1]
        outset.regions.extend(regions)
        outset.starts.extend(starts)
    return outset


def _batches(groups: list[list[int]], size: int) -> list[list[list[int]]]:
    return [groups[first : first + size] for first in range(0, len(groups), size)]
