"""A request's regions, and where each method starts from in them."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.device import solved_on_cpu
from scanside.runtime.run import Run
from scanside.shim.network.proposer import proposer
from scanside.shim.options import ShimOptions
from scanside.shim.region.groups import Group
from scanside.shim.region.region import Region
from scanside.shim.region.subject import Subject
from scanside.shim.search.starts import Starts, paper_starts, seeded_starts

# Regions times channels, which bounds the memory of the network's inputs.
_BATCH_MAPS = 768
# Voxels times channels.
_TILE_NUMBERS = 2**20


class PreparedRegions(NamedTuple):
    """The regions of a request, each with its starts."""

    regions: list[Region]
    starts: list[Starts]
    model: str | None = None
    """The identity of the network that proposed some of the starts."""
    device: str = "cpu"


def prepare_regions(
    subject: Subject,
    groups: list[Group],
    baseline: NDArray[np.complex128],
    used: NDArray[np.bool_],
    options: ShimOptions,
    run: Run,
    voxel_mm: tuple[float, float, float] | None,
    *,
    designing: bool,
) -> PreparedRegions:
    """Returns each group's region and, if a shim is to be designed, its starts."""
    # Small regions are mostly Python, which a second thread only slows.
    together = _TILE_NUMBERS * len(groups) // (sum(subject.counts) * len(baseline)) or 1

    def make_regions(some: list[Group]) -> list[Region]:
        tiles = run.map(
            lambda tile: [Region(subject, group, baseline, used, run) for group in tile],
            _batches(some, together),
        )
        return [region for tile in tiles for region in tile]

    if not designing or options.method == "mls":
        return PreparedRegions(
            make_regions(groups), [paper_starts(baseline)] * len(groups) if designing else []
        )
    network, seeded = proposer(len(baseline)), seeded_starts(baseline, options.phase_only)
    prepared = PreparedRegions([], [], network.identity, solved_on_cpu(network.device))
    for batch in _batches(groups, _BATCH_MAPS // len(baseline)):
        slices = [group.slices for group in batch]
        answer = network.ask(
            subject.maps.b1,
            subject.mask,
            slices,
            baseline,
            options.max_power_ratio,
            voxel_mm,
            used,
            subject.orientation,
        )
        regions, starts = run.both(partial(make_regions, batch), partial(answer, run))
        if options.method == "hybrid":
            proposals, starts = starts, np.tile(seeded, (len(batch), 1, 1))
            starts[:, 1 : 1 + proposals.shape[1]] = proposals[:, : len(seeded) - 1]
        prepared.regions.extend(regions)
        prepared.starts.extend(starts)
    return prepared


def _batches(groups: list[Group], size: int) -> list[list[Group]]:
    return [groups[first : first + size] for first in range(0, len(groups), size)]
