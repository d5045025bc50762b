"""Where each method starts from."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.device import solved_on_cpu
from scanside.runtime.run import Run
from scanside.shim.network import proposer
from scanside.shim.options import ShimOptions
from scanside.shim.regions import Region, Subject
from scanside.shim.search import Starts, own_starts, paper_starts

_REGIONS_PER_TILE = 8


def choose_starts(
    subject: Subject,
    regions: Sequence[Region],
    used: NDArray[np.bool_],
    options: ShimOptions,
    run: Run,
    voxel_mm: tuple[float, float, float] | None,
) -> tuple[list[Starts], str | None, str]:
    """Each region's starts, with the model that proposed some of them and its device."""
    baseline = regions[0].baseline.weights
    if options.method == "mls":
        return [paper_starts(baseline)] * len(regions), None, "cpu"
    network = proposer(len(baseline))
    b1, mask = subject.maps.b1, subject.planes.transpose(1, 2, 0)

    def propose(first: int) -> Starts:
        slices = [region.slices for region in regions[first : first + _REGIONS_PER_TILE]]
        return network.propose(b1, mask, slices, baseline, options.max_power_ratio, voxel_mm, used=used)

    starts = np.concatenate(run.map(propose, range(0, len(regions), _REGIONS_PER_TILE)))
    if options.method == "hybrid":
        proposals, own = starts, own_starts(baseline, options.phase_only)
        starts = np.tile(own, (len(regions), 1, 1))
        starts[:, 1 : 1 + proposals.shape[1]] = proposals[:, : len(own) - 1]
    return list(starts), network.identity, solved_on_cpu(network.device)
