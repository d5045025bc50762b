"""Finds the body in B1+ maps.

Magnitude cannot tell: a flip angle measured in air is often as large as one in tissue. But in tissue the
channels' relative amplitudes and phases change little from voxel to voxel, and in noise they are random.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import inline, kernel

# Agreement runs from 0, the mean between two noise voxels, to 1.
_LEAST_AGREEMENT = 0.35


def body_mask(b1: NDArray[np.complexfloating[Any, Any]]) -> NDArray[np.bool_]:
    """The voxels of `(x, y, z, channels)` maps that hold a measurement; empty where all is noise.

    It depends neither on the maps' scale nor on a phase common to one voxel's channels.
    """
    precision = np.complex128 if b1.dtype == np.complex128 else np.complex64
    maps = np.ascontiguousarray(b1, precision).view()
    maps.flags.writeable = False  # Else uploads, which are read-only, would need a kernel of their own.
    coherent = _coherent(maps)
    # An in-plane opening drops chance agreements, and the scalp and ragged edges, which map poorly.
    return _over_disc(np.logical_or, _over_disc(np.logical_and, coherent))


def _over_disc(combine: np.ufunc, mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Each voxel combined with its in-plane 5×5 neighbours, less the corners."""
    square = _with_neighbours(combine, _with_neighbours(combine, mask, 0), 1)
    disc: NDArray[np.bool_] = combine(
        _with_neighbours(combine, square, 0), _with_neighbours(combine, square, 1)
    )
    return disc


def _with_neighbours(combine: np.ufunc, mask: NDArray[np.bool_], axis: int) -> NDArray[np.bool_]:
    along = mask.swapaxes(0, axis)
    combined = along.copy(order="K")
    combine(combined[1:], along[:-1], out=combined[1:])
    combine(combined[:-1], along[1:], out=combined[:-1])
    return combined.swapaxes(0, axis)


@inline
def _overlap(b1: Any, x: int, y: int, other_x: int, other_y: int, z: int) -> float:
    """The squared inner product of two voxels' channels. A NaN is no field from its channel."""
    total = 0j
    for channel in range(b1.shape[3]):
        term = np.complex128(b1[x, y, z, channel]) * np.conj(b1[other_x, other_y, z, channel])
        if np.isfinite(term.real):
            total += term
    return total.real**2 + total.imag**2


@kernel
def _coherent(b1: Any) -> NDArray[np.bool_]:
    """Voxels that agree with at least two of their four in-plane neighbours."""
    width, height, slices, channels = b1.shape
    energy = np.empty((width, height, slices))
    agreeing = np.zeros((width, height, slices), np.uint8)
    for x in range(width):
        for y in range(height):
            for z in range(slices):
                energy[x, y, z] = np.sqrt(_overlap(b1, x, y, x, y, z))
                if energy[x, y, z] == 0:
                    continue
                for other_x, other_y in ((x - 1, y), (x, y - 1)):
                    if other_x >= 0 and other_y >= 0 and energy[other_x, other_y, z] > 0:
                        cosine_squared = _overlap(b1, x, y, other_x, other_y, z) / (
                            energy[x, y, z] * energy[other_x, other_y, z]
                        )
                        agrees = (channels * cosine_squared - 1) / (channels - 1) > _LEAST_AGREEMENT
                        agreeing[x, y, z] += agrees
                        agreeing[other_x, other_y, z] += agrees
    coherent: NDArray[np.bool_] = agreeing >= 2
    return coherent
