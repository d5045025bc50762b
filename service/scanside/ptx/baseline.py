"""The scanner's default weights, estimated from the maps when nothing gives them."""

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.maps import Maps
from scanside.ptx.planes import plane_counts
from scanside.runtime.run import Run

_PATCH_RADIUS = 2


def estimate_baseline(
    b1: NDArray[np.complexfloating], signal: NDArray[np.bool_] | None = None
) -> NDArray[np.complex128]:
    """Returns equal magnitudes of unit norm, with the phases that add up best at the centre of the signal.

    Those are the phases of the principal eigenvector of `PᴴP`, where the rows of `P` are the 5×5 voxels
    there. `b1` is `(x, y, z, channels)`, and `signal` the voxels that hold a field, if they are known.
    """
    x, y, z = _central_voxel(Maps(b1).has_signal(Run()) if signal is None else signal)
    square = b1[
        max(x - _PATCH_RADIUS, 0) : x + _PATCH_RADIUS + 1,
        max(y - _PATCH_RADIUS, 0) : y + _PATCH_RADIUS + 1,
        z,
    ]
    patch = np.where(np.isfinite(square), square, 0).reshape(-1, b1.shape[3]).astype(np.complex128)
    patch /= np.abs(patch).max()
    principal = np.linalg.eigh(patch.conj().T @ patch)[1][:, -1]
    # An eigenvector's common phase is arbitrary, and so is the phase of a channel that has no field here.
    present = patch.any(axis=0)
    phases = np.where(present, np.angle(principal) - np.angle(principal[present.argmax()]), 0)
    return np.asarray(np.exp(1j * phases) / np.sqrt(len(phases)))


def _central_voxel(signal: NDArray[np.bool_]) -> tuple[int, int, int]:
    """The voxel with signal that is nearest to their centroid; of equally near ones, the first."""
    planes = np.add.reduce(signal.view(np.uint8), 0, np.int32)
    profiles = plane_counts(signal), planes.sum(axis=1), planes.sum(axis=0)
    squares = [
        (np.arange(len(counts)) - counts @ np.arange(len(counts)) / counts.sum()) ** 2 for counts in profiles
    ]
    x, y, z = (int(square.argmin()) for square in squares)
    if not signal[x, y, z]:
        distance = np.where(signal, squares[0][:, None, None] + squares[1][:, None] + squares[2], np.inf)
        x, y, z = map(int, np.unravel_index(distance.argmin(), signal.shape))
    return x, y, z
