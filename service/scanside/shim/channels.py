"""Finds the channels that give no field, or far less than the others."""

import statistics

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.inputs import channels_in_use
from scanside.ptx.masks import body_mask
from scanside.ptx.options import PtxOptions
from scanside.shim.region.regions import Regions

# Of the median channel's RMS field.
_WEAK_FIELD = 1 / 3
_MOST_BODY_VOXELS = 2**14


def dead_channels(regions: Regions, options: PtxOptions) -> list[int]:
    """Returns the channels in use, counted from 1, that have no field in some region."""
    used = channels_in_use(options, regions.maps.channels)
    return (np.flatnonzero(used & ~regions.live.all(axis=0)) + 1).tolist()


def weak_channels(regions: Regions, signal: NDArray[np.bool_]) -> list[int]:
    """Returns the channels, counted from 1, that are weak both in the regions and in the whole body.

    In a small region, the elements on the far side of a sound coil are weak too.
    """
    present = regions.live.any(axis=0)

    def are_weak(energy: NDArray[np.float64]) -> NDArray[np.bool_]:
        return np.asarray(present & (energy < _WEAK_FIELD**2 * statistics.median(energy[present].tolist())))

    weak = are_weak((regions.unit**2 * regions.voxels.summed_given_weight) @ regions.energy)
    if weak.any():
        body = body_mask(regions.maps, signal, regions.run)
        voxels = np.argwhere(body if body.any() else signal)
        sizes = np.abs(regions.maps.b1[tuple(voxels[:: 1 + len(voxels) // _MOST_BODY_VOXELS].T)]).astype(
            np.float64
        )
        weak &= are_weak(np.square(sizes).sum(axis=0, where=np.isfinite(sizes)))
    return (np.flatnonzero(weak) + 1).tolist()
