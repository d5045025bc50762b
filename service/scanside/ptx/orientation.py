"""One order of the voxels, whichever way a file lays out the same maps.

A search that samples voxels by their place in the array would otherwise end in another minimum when an axis
is flipped, as dcm2niix flips `y`.
"""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Scalar = TypeVar("Scalar", bound=np.generic)

_PROBES_PER_HALF = (5, 5, 2)


class Orientation(NamedTuple):
    """The flips, and then the swap of `x` and `y`, that bring an array into its maps' standard order."""

    steps: tuple[int, int, int]
    """1 or −1 for each of `x`, `y` and `z`."""
    swapped: bool

    @classmethod
    def of(cls, b1: NDArray[np.complexfloating]) -> "Orientation":
        """Puts the stronger half of `(x, y, z, channels)` maps first on each axis, most of all on `x`.

        Strength is summed on a lattice that flips onto itself. Channels count unequally in it, so that a
        symmetric coil still has a direction.
        """
        rows, columns, slices = map(_probes, b1.shape, _PROBES_PER_HALF)
        with np.errstate(all="ignore"):
            sizes = np.abs(b1[rows[:, None, None], columns[:, None], slices]).astype(np.float64)
            mass = np.where(sizes < np.inf, sizes, 0) @ np.arange(1.0, 1 + b1.shape[3])
            profiles = mass.sum(axis=(1, 2)), mass.sum(axis=(0, 2)), mass.sum(axis=(0, 1))
            x, y, z = (float(np.subtract(*profile.reshape(2, -1)).sum()) for profile in profiles)
        return cls((-1 if x < 0 else 1, -1 if y < 0 else 1, -1 if z < 0 else 1), abs(y) > abs(x))

    def in_plane(self, image: NDArray[Scalar]) -> NDArray[Scalar]:
        """Returns a view of an `(x, y, z, ...)` array with `x` and `y` in the standard order."""
        flipped = image[:: self.steps[0], :: self.steps[1]]
        return flipped.swapaxes(0, 1) if self.swapped else flipped

    def as_given(self, image: NDArray[Scalar]) -> NDArray[Scalar]:
        """Undoes `in_plane`."""
        return (image.swapaxes(0, 1) if self.swapped else image)[:: self.steps[0], :: self.steps[1]]

    def whole(self, image: NDArray[Scalar]) -> NDArray[Scalar]:
        """Returns a view of an `(x, y, z, ...)` array in the standard order."""
        return self.in_plane(image)[:, :, :: self.steps[2]]

    def slices(self, rising: list[int]) -> list[int]:
        """Returns slice numbers in the standard order."""
        return rising[:: self.steps[2]]


def _probes(size: int, count: int) -> NDArray[np.int64]:
    """So many evenly spaced indices in an axis's first half, and then their mirror images."""
    half = (2 * np.arange(count) + 1) * size // (4 * count)
    return np.concatenate([half, size - 1 - half])
