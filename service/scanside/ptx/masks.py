"""Which voxels count: the body, as the B1+ maps show it, or a box in the patient.

Magnitude cannot tell the body from air: a flip angle measured in air is often as large as one in tissue. But
in tissue the channels' relative amplitudes and phases change little from voxel to voxel, and in noise they
are random.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.ptx.maps import Maps, Values, read, voxel_filter
from scanside.runtime.kernels import inline
from scanside.runtime.run import Run
from scanside.volume import Affine

# Agreement runs from 0, the mean between two noise voxels, to 1.
_LEAST_AGREEMENT = 0.35
# A centre on a face of the box is inside, however a header rounds its position.
_ON_THE_FACE_MM = 1e-3
_USUAL_MATRIX, _SMALLEST_MATRIX = 64, 24


def body_mask(maps: Maps, signal: NDArray[np.bool_], run: Run) -> NDArray[np.bool_]:
    """Returns those of the `(x, y, z)` voxels with signal that hold a measurement; none if all is noise.

    It depends neither on the maps' scale nor on a phase common to one voxel's channels.
    """
    agreeing = np.zeros_like(signal, np.uint8)
    for axis in (0, 1):
        lag = _lag(signal.shape[axis])
        here, ahead = ((slice(None),) * axis + (part,) for part in (slice(-lag), slice(lag, None)))
        pairs = maps.select(signal[here] & signal[ahead], _agrees, run, lag * maps.steps[axis])
        agreeing[here] += pairs
        agreeing[ahead] += pairs
    # An in-plane opening drops chance agreements, and the scalp and ragged edges, which map poorly.
    return _over_disc(np.logical_or, _over_disc(np.logical_and, agreeing >= 2))


def box_mask(box_mm: Sequence[float], affine: Affine, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Returns the `(x, y, z)` voxels whose centres lie in a box, given as its centre and size in RAS mm."""
    indices, inside = np.ogrid[tuple(map(slice, shape))], np.ones(shape, bool)
    for row, centre, size in zip(affine[:3], box_mm[:3], box_mm[3:], strict=True):
        offset_mm = sum(step * index for step, index in zip(row[:3], indices, strict=True)) + row[3] - centre
        inside &= np.abs(offset_mm) <= size / 2 + _ON_THE_FACE_MM
    return inside


def check_box(box_mm: Sequence[float], affine: Affine | None, mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Returns the box's voxels. Refuses a box that cannot be placed, or that misses the mask."""
    if affine is None:
        raise InputError("box_mm: needs the maps' position, which the files do not give. Send a mask.")
    box = box_mask(box_mm, affine, mask.shape)
    if not (box & mask).any():
        x, y, z = affine[:3] @ [*np.argwhere(mask).mean(axis=0), 1]
        raise InputError(
            f"box_mm: holds no voxel of the mask or body, which is centred at {x:.0f}, {y:.0f}, {z:.0f} mm "
            "(towards the right, the front and the head). Move the box, or enlarge it."
        )
    return box


def _lag(length: int) -> int:
    """How far apart voxels are compared: interpolation makes the noise of nearer ones agree."""
    return max(round(length / _USUAL_MATRIX), 2 if length >= 2 * _SMALLEST_MATRIX else 1)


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


@voxel_filter
@inline
def _agrees(values: Values, offset: int, step: int, channels: int, to_neighbour: int) -> bool:
    real = imag = energy = other_energy = 0.0
    for channel in range(channels):
        a, b = read(values, offset + channel * step)
        c, d = read(values, offset + channel * step + to_neighbour)
        real, imag = real + (a * c + b * d), imag + (b * c - a * d)
        energy, other_energy = energy + (a * a + b * b), other_energy + (c * c + d * d)
    cosine_squared = (real * real + imag * imag) / (energy * other_energy)
    return (channels * cosine_squared - 1) / (channels - 1) > _LEAST_AGREEMENT
