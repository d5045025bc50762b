"""Counts the voxels of each status."""

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import kernel
from scanside.t1rho.status import Status

_NAMES = tuple(each.name.lower() for each in Status)
# The eight counts of so many voxels fit in the eight bytes of one number, which vector instructions can sum.
_AT_ONCE = 240


def count_statuses(status: NDArray[np.uint8]) -> dict[str, int]:
    """How many voxels of a flat map have each status, by its name in a summary."""
    return dict(zip(_NAMES, _counts(status).tolist(), strict=True))


@kernel
def _counts(status: NDArray[np.uint8]) -> NDArray[np.int64]:
    counts = np.zeros(8, np.int64)
    for start in range(0, len(status), _AT_ONCE):
        some, packed = status[start : start + _AT_ONCE], 0
        for at in range(len(some)):
            packed += 1 << 8 * some[at]
        for value in range(8):
            counts[value] += packed >> 8 * value & 255
    return counts
