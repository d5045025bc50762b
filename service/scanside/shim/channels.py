"""Finds the channels that give no field, or far less than the others."""

import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.inputs import channels_in_use
from scanside.ptx.maps import Maps
from scanside.ptx.masks import body_mask
from scanside.ptx.options import PtxOptions
from scanside.runtime.run import Run
from scanside.shim.region.region import Region

# Of the median channel's RMS field.
_WEAK_FIELD = 1 / 3
_MOST_BODY_VOXELS = 2**14


def dead_channels(regions: Sequence[Region], options: PtxOptions) -> list[int]:
    """Returns the channels in use, counted from 1, that have no field in some region."""
    used = channels_in_use(options, len(regions[0].live))
    return (np.flatnonzero(used & ~np.all([region.live for region in regions], axis=0)) + 1).tolist()


def weak_channels(regions: Sequence[Region], maps: Maps, signal: NDArray[np.bool_], run: Run) -> list[int]:
    """Returns the channels, counted from 1, that are weak both in the regions and in the whole body.

    In a small region, the elements on the far side of a sound coil are weak too.
    """
    present = np.any([region.live for region in regions], axis=0)

    def are_weak(energy: NDArray[np.float64]) -> NDArray[np.bool_]:
        return np.asarray(present & (energy < _WEAK_FIELD**2 * statistics.median(energy[present].tolist())))

    weak = are_weak(np.sum([each.energy * (each.unit**2 * each.summed_weight) for each in regions], axis=0))
    if weak.any():
        body = body_mask(maps, signal, run)
        voxels = np.argwhere(body if body.any() else signal)
        sizes = np.abs(maps.b1[tuple(voxels[:: 1 + len(voxels) // _MOST_BODY_VOXELS].T)]).astype(np.float64)
        weak &= are_weak(np.square(sizes).sum(axis=0, where=np.isfinite(sizes)))
    return (np.flatnonzero(weak) + 1).tolist()
