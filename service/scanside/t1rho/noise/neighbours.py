"""Settles the voxels that may be misfit by their neighbours in the slice.

A fault such as banding covers an area, and noise does not. So a residual that is only likely to be beyond
noise counts where most of the tissue around it has one too.
"""

import math

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.run import Run
from scanside.t1rho.kernels.misfit import LARGE_RESIDUAL
from scanside.t1rho.noise.segments import in_plane
from scanside.t1rho.status import SUSPECT, Status

# The window reaches this far, and a voxel further for each of these correlations that the noise exceeds. Its
# at most 121 votes fit in a byte.
_REACH, _WIDER_FROM = 3, (0.5, 0.75)
# The voxels around that look misfit, less those that look sound. A suspect is misfit from this lead on, and
# any determined voxel from this share of the window on.
_LEAD_FOR_A_SUSPECT, _LEAD_FOR_ANY = 2, 0.25
# More slabs would compete for the GIL, and fewer would take too much memory on many threads.
_SLAB_VOXELS, _MOST_SLABS = 2**17, 32


def settle_misfit(status: NDArray[np.uint8], correlation: list[float], run: Run) -> None:
    """Clears `SUSPECT` from a volume of statuses, in place, and sets `MISFIT` where neighbours agree.

    `correlation` is that of next-door voxels' noise, along each axis.
    """
    plane = in_plane(status.shape)
    reach = _REACH + sum(max(correlation[axis] for axis in plane) > least for least in _WIDER_FROM)
    slowest = max(range(status.ndim), key=lambda axis: (status.shape[axis] > 1, status.strides[axis]))
    volume = np.moveaxis(status, slowest, 0)
    axes = [0 if axis == slowest else axis + (axis < slowest) for axis in plane]
    halo = reach * (slowest in plane)
    step = max(_SLAB_VOXELS * len(volume) // volume.size, 8 * halo, -(-len(volume) // _MOST_SLABS))

    starts = range(0, len(volume), step)
    # Each slab votes on what its neighbours held before they were settled.
    rims = [(volume[max(at - halo, 0) : at].copy("K"), volume[at + step :][:halo].copy("K")) for at in starts]

    def settle(slab: int) -> None:
        (before, after), own = rims[slab], volume[starts[slab] :][:step]
        flagged = np.concatenate([before, own, after]) if halo else own
        own[...] = _settled(flagged, axes, reach)[len(before) :][:step]

    run.map(settle, range(len(starts)))


def judge_by_size(status: NDArray[np.uint8], nrmsr: NDArray[np.float32]) -> None:
    """For a handful of voxels, whose misfit cannot be told from noise: any large residual is misfit."""
    status[np.isin(status, (Status.CONVERGED, Status.STOPPED)) & (nrmsr > LARGE_RESIDUAL)] = Status.MISFIT


def _settled(flagged: NDArray[np.uint8], axes: list[int], reach: int) -> NDArray[np.uint8]:
    status = flagged & np.uint8(SUSPECT - 1)
    doubted = flagged >= Status.MISFIT.value
    sound = (flagged <= Status.STOPPED.value) & (flagged != Status.NOT_FITTED.value)
    votes = doubted.view(np.int8) - sound.view(np.int8)
    for axis in axes:
        if votes.max() <= 0:
            return status
        along, votes = votes.swapaxes(axis, 0), votes.copy("K")
        summed = votes.swapaxes(axis, 0)
        for gap in range(1, reach + 1):
            summed[gap:] += along[:-gap]
            summed[:-gap] += along[gap:]
    if votes.max() < _LEAD_FOR_A_SUSPECT:
        return status
    lead = math.ceil(_LEAD_FOR_ANY * (2 * reach + 1) ** 2)
    misfit = (doubted & (votes >= _LEAD_FOR_A_SUSPECT)) | (sound & (votes >= lead))
    # Misfit is the highest of these statuses.
    np.maximum(status, misfit.view(np.uint8) * np.uint8(Status.MISFIT), out=status)
    return status
