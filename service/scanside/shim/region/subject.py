"""The voxels of a request that are to be shimmed, and where each lies in the maps."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.ptx.maps import Maps
from scanside.ptx.orientation import Orientation, Scalar
from scanside.runtime.kernels import kernel
from scanside.shim.region.groups import name_slices


class Voxels(NamedTuple):
    """Some slices' voxels, in the maps' standard order. Each array has one entry per voxel."""

    offsets: NDArray[np.int64]
    """Into `Maps.values`."""
    places: NDArray[np.int64]
    """Rising flat indices into the slices' planes, each with an extra row and column to keep it apart."""
    weight: NDArray[np.float64]
    """The largest is 1, since the far tail of a weighting is too small for float32."""
    pattern: NDArray[np.float64]
    """The field wanted, at a weighted mean of 1."""
    row_length: int
    """Of the planes that `places` index."""
    summed_weight: float
    heaviest: float
    """What `weight` was divided by."""
    share_of_target: float
    """The mean field wanted here, over that wanted in the whole mask."""

    @property
    def summed_given_weight(self) -> float:
        """On the scale of the whole mask, so that regions can be weighed against each other."""
        return self.summed_weight * self.heaviest


class Subject:
    """The maps and an `(x, y, z)` mask, with any `weight` and wanted `pattern` of field on the same grid."""

    def __init__(
        self,
        maps: Maps,
        orientation: Orientation,
        mask: NDArray[np.bool_],
        weight: NDArray[np.float64] | None = None,
        pattern: NDArray[np.float64] | None = None,
    ) -> None:
        self.maps, self.orientation = maps, orientation
        self._origin, self._steps = maps.locate(orientation.in_plane(maps.b1))
        self.planes = np.ascontiguousarray(orientation.in_plane(mask).transpose(2, 0, 1))
        """The mask as `(z, x, y)`, with `x` and `y` in the standard order."""
        self.mask = orientation.as_given(self.planes.transpose(1, 2, 0))
        self.counts = [int(np.count_nonzero(plane)) for plane in self.planes]
        """Of the voxels in each slice."""
        self._weight, self._pattern = weight, pattern
        if pattern is not None:
            self._mean_pattern = np.average(pattern[mask], weights=None if weight is None else weight[mask])

    def gather(self, image: NDArray[Scalar], slices: list[int]) -> NDArray[Scalar]:
        """Returns an `(x, y, z)` image's values at the mask's voxels in these rising slices, in order."""
        order = self.orientation.slices(slices)
        return self.orientation.in_plane(image).transpose(2, 0, 1)[order][self.planes[order]]

    def voxels(self, slices: list[int]) -> Voxels:
        """Returns the mask's voxels in these rising slices."""
        order = self.orientation.slices(slices)
        offsets, places = found = np.empty((2, sum(self.counts[index] for index in slices)), np.int64)
        _locate(self.planes, np.array(order), self._origin, self._steps, found)
        weight = pattern = np.ones(len(offsets))
        share = heaviest = 1.0
        summed_weight = float(len(offsets))
        if self._weight is not None:
            weight = self.gather(self._weight, slices)
            heaviest = float(weight.max())
            weight /= heaviest
            summed_weight = float(weight.sum())
        if self._pattern is not None:
            pattern = self.gather(self._pattern, slices)
            mean = float(np.average(pattern, weights=weight))
            if mean < 1e-6:
                raise InputError(
                    f"target_map: wants no field in {name_slices(slices)}, so there is nothing to shim. "
                    "Leave that part out of the mask."
                )
            pattern, share = pattern / mean, float(mean / self._mean_pattern)
        row_length = self.planes.shape[2] + 1
        return Voxels(offsets, places, weight, pattern, row_length, summed_weight, heaviest, share)


@kernel
def _locate(
    planes: NDArray[np.bool_],
    slices: NDArray[np.intp],
    origin: int,
    steps: tuple[int, ...],
    found: NDArray[np.int64],
) -> None:
    """Writes the `offsets` and `places` of `Voxels` into the two rows of `found`."""
    _, width, height = planes.shape
    count = 0
    for index in range(len(slices)):
        z = slices[index]
        plane = planes[z]
        for x in range(width):
            for y in range(height):
                if plane[x, y]:
                    found[0, count] = origin + x * steps[0] + y * steps[1] + z * steps[2]
                    found[1, count] = (index * (width + 1) + x) * (height + 1) + y
                    count += 1
