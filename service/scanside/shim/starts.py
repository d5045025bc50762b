"""Where each method starts from."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.run import Run
from scanside.shim.options import ShimOptions
from scanside.shim.regions import Region, Subject
from scanside.shim.search import Starts, own_starts, paper_starts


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
    return [(paper_starts if options.method == "mls" else own_starts)(baseline)] * len(regions), None, "cpu"
