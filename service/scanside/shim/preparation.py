"""A request's regions, and where each method starts from in them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.device import solved_on_cpu
from scanside.runtime.run import Run
from scanside.shim.network.proposer import proposer
from scanside.shim.options import ShimOptions
from scanside.shim.region.groups import Group
from scanside.shim.region.regions import Regions
from scanside.shim.region.subject import Subject
from scanside.shim.search.starts import Starts, paper_starts, seeded_starts


class PreparedRegions(NamedTuple):
    """The regions of a request, each with its starts."""

    regions: Regions
    starts: Starts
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
    make_regions = partial(Regions, subject, groups, baseline, used, run)
    if not designing or options.method == "mls":
        return PreparedRegions(
            make_regions(), np.tile(paper_starts(baseline), (len(groups) * designing, 1, 1))
        )
    network = proposer(len(baseline))
    size, slices = network.batch_size(len(baseline)), [group.slices for group in groups]
    given = (baseline, options.max_power_ratio, voxel_mm, used, subject.orientation)
    steps: list[Callable[[], Any]] = [
        partial(network.propose, subject.maps.b1, subject.mask, slices[first : first + size], *given)
        for first in range(0, len(groups), size)
    ]
    # The regions come last, since their work is in small tiles that fill the gaps.
    steps.append(make_regions)
    *batches, regions = run.map(lambda step: step(), steps)
    starts = np.concatenate(batches)
    if options.method == "hybrid":
        proposals, starts = starts, np.tile(seeded_starts(baseline, options.phase_only), (len(groups), 1, 1))
        starts[:, 1 : 1 + proposals.shape[1]] = proposals[:, : starts.shape[1] - 1]
    return PreparedRegions(regions, starts, network.identity, solved_on_cpu(network.device))
