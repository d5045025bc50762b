"""Counts the voxels in each plane of a mask."""

import numpy as np
from numpy.typing import NDArray


def plane_counts(mask: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Returns the count at each index of the first axis. As bits, that is several times as fast as a sum."""
    return np.asarray(
        np.add.reduce(np.bitwise_count(np.packbits(mask.reshape(len(mask), -1), axis=1)), 1, np.int64)
    )
