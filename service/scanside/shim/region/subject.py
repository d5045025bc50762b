"""The voxels of a request that are to be shimmed, and where each lies in the maps."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.ptx.maps import Maps
from scanside.ptx.orientation import Orientation, Scalar
from scanside.ptx.planes import plane_counts
from scanside.runtime.kernels import kernel
from scanside.shim.region.groups import name_slices


class Voxels(NamedTuple):
    """The mask's voxels in some regions: region after region, and in the maps' standard order within each."""

    slices: list[int]
    """All the regions' slices, in that order."""
    bounds: NDArray[np.int64]
    """`(regions + 1)`: where each region's voxels begin. The next four arrays have an entry per voxel."""
    offsets: NDArray[np.int64]
    """Into `Maps.values`."""
    places: NDArray[np.int64]
    """Rising flat indices into the slices' planes, each with an extra row and column to keep it apart."""
    weight: NDArray[np.float64]
    """A region's largest is 1, since the far tail of a weighting is too small for float32."""
    pattern: NDArray[np.float64]
    """The field wanted, at a weighted mean of 1 in each region."""
    row_length: int
    """Of the planes that `places` index. The arrays below have an entry per region."""
    counts: NDArray[np.int64]
    summed_weight: NDArray[np.float64]
    heaviest: NDArray[np.float64]
    """What `weight` was divided by."""
    share_of_target: NDArray[np.float64]
    """The mean field wanted there, over that wanted in the whole mask."""

    @property
    def summed_given_weight(self) -> NDArray[np.float64]:
        """On the scale of the whole mask, so that regions can be weighed against each other."""
        return self.summed_weight * self.heaviest

    def means(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Returns each region's weighted mean of a value per voxel."""
        return np.add.reduceat(self.weight * values, self.bounds[:-1]) / self.summed_weight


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
        self.counts: list[int] = plane_counts(self.planes).tolist()
        """Of the voxels in each slice."""
        self._weight, self._pattern = weight, pattern
        if pattern is not None:
            self._mean_pattern = np.average(pattern[mask], weights=None if weight is None else weight[mask])

    def gather(self, image: NDArray[Scalar], slices: list[int]) -> NDArray[Scalar]:
        """Returns an `(x, y, z)` image's values at the mask's voxels, for the `slices` of some `Voxels`."""
        return self.orientation.in_plane(image).transpose(2, 0, 1)[slices][self.planes[slices]]

    def voxels(self, regions: list[list[int]]) -> Voxels:
        """Returns the mask's voxels in each list of rising slices, none of which may be empty."""
        slices = [index for region in regions for index in self.orientation.slices(region)]
        ends = np.add.accumulate([0, *[self.counts[index] for index in slices]])
        bounds = ends[np.add.accumulate([0, *map(len, regions)])]
        counts, ones = bounds[1:] - bounds[:-1], np.ones(len(regions))
        offsets, places = found = np.empty((2, bounds[-1]), np.int64)
        _locate(self.planes, np.array(slices), self._origin, self._steps, found)
        even, row_length = np.ones(len(offsets)), self.planes.shape[2] + 1
        voxels = Voxels(
            slices, bounds, offsets, places, even, even, row_length, counts, counts * ones, ones, ones
        )
        if self._weight is not None:
            weight = self.gather(self._weight, slices)
            heaviest = np.maximum.reduceat(weight, bounds[:-1])
            weight /= heaviest.repeat(counts)
            summed = np.add.reduceat(weight, bounds[:-1])
            voxels = voxels._replace(weight=weight, summed_weight=summed, heaviest=heaviest)
        if self._pattern is not None:
            means = voxels.means(pattern := self.gather(self._pattern, slices))
            if (unwanted := means < 1e-6).any():
                raise InputError(
                    f"target_map: wants no field in {name_slices(regions[unwanted.argmax()])}, so there is "
                    "nothing to shim. Leave that part out of the mask."
                )
            pattern /= means.repeat(counts)
            voxels = voxels._replace(pattern=pattern, share_of_target=means / self._mean_pattern)
        return voxels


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
