"""The voxels that share one shim."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.ptx.maps import Maps
from scanside.runtime.run import Run
from scanside.shim.options import ShimOptions
from scanside.shim.region.blocks import Blocks
from scanside.shim.region.metrics import Spread, Voxels, spread
from scanside.shim.region.sampling import choose_samples
from scanside.wording import join_ranges

_LEAST_BASELINE_SHARE = 0.05
# Of the strongest channel's mean squared field: under this, float32 cannot tell a channel from none.
_DEAD_ENERGY = 1e-12
_PHASE_BLOCKS = 4


def group_slices(options: ShimOptions, count: int) -> list[list[int]]:
    """The slices of each shim, with or without voxels."""
    if options.mode == "volume":
        return [list(range(count))]
    if options.slice_groups is not None:
        if (last := max(map(max, options.slice_groups))) >= count:
            raise InputError(
                f"slice_groups: names slice {last}, but the maps have {count}. Count slices from 0."
            )
        return [sorted(group) for group in options.slice_groups]
    bands = 1 if options.mode == "slice" else options.multiband or 2
    if bands > count:
        raise InputError(
            f"multiband: is {bands}, but the maps' slice count is {count}. Lower it, or use mode slice."
        )
    spacing = -(-count // bands)
    if bands * spacing - count >= spacing:
        raise InputError(
            f"multiband: is {bands}, but evenly spaced groups of the maps' {count} slices have at most "
            f"{-(-count // spacing)}. Give a number that divides {count}, or slice_groups."
        )
    return [list(range(first, count, spacing)) for first in range(spacing)]


def name_slices(slices: list[int]) -> str:
    return f"slice{'s' * (len(slices) > 1)} {join_ranges(slices, ' to ')}"


class Subject:
    """The maps and the mask, with each voxel's weight and wanted field. Its images are `(z, x, y)`."""

    def __init__(
        self,
        maps: Maps,
        mask: NDArray[np.bool_],
        weight: NDArray[np.float64] | None,
        pattern: NDArray[np.float64] | None,
    ) -> None:
        self.maps = maps
        self.planes = np.ascontiguousarray(mask.transpose(2, 0, 1))
        self.voxel_count = int(np.count_nonzero(self.planes))
        self._weight = None if weight is None else weight.transpose(2, 0, 1)
        self._pattern = None if pattern is None else pattern.transpose(2, 0, 1)
        if pattern is not None:
            self._mean_pattern = np.average(pattern[mask], weights=None if weight is None else weight[mask])

    def voxels(self, slices: list[int]) -> tuple[Voxels, float]:
        """Those of the slices, and the mean field wanted there over that wanted in the whole mask."""
        offsets, places = self.maps.locate(self.planes, slices)
        weight = pattern = np.ones(len(offsets))
        share = heaviest = 1.0
        summed_weight = float(len(offsets))
        if self._weight is not None:
            weight = self._weight[slices][self.planes[slices]]
            heaviest = float(weight.max())
            weight /= heaviest
            summed_weight = float(weight.sum())
        if self._pattern is not None:
            pattern = self._pattern[slices][self.planes[slices]]
            mean = float(np.average(pattern, weights=weight))
            if mean < 1e-6:
                raise InputError(
                    f"target_map: wants no field in {name_slices(slices)}, so there is nothing to shim. "
                    "Leave that part out of the mask."
                )
            pattern, share = pattern / mean, float(mean / self._mean_pattern)
        return Voxels(
            offsets, places, weight, pattern, self.planes.shape[2] + 1, summed_weight, heaviest
        ), share


def _norm(weights: NDArray[np.complex128]) -> float:
    return math.sqrt(np.vdot(weights, weights).real)


class Response(NamedTuple):
    """What one set of weights gives in one region."""

    weights: NDArray[np.complex128]
    field: NDArray[np.float64]
    spread: Spread


class Region:
    def __init__(
        self,
        subject: Subject,
        slices: list[int],
        baseline: NDArray[np.complex128],
        used: NDArray[np.bool_],
        run: Run,
    ) -> None:
        self.slices, self.name = slices, name_slices(slices)
        self.maps = subject.maps
        self.voxels, self.share_of_target = subject.voxels(slices)
        self.summed_weight = self.voxels.summed_given_weight
        self.too_small = len(self.voxels.offsets) < self.maps.channels
        self._blocks = blocks = Blocks(self.maps, self.voxels, run)
        self.blocks, self.unit, self.gram = blocks.values, blocks.unit, blocks.gram
        self.energy = self.gram.diagonal()[::2]
        """Each channel's mean squared field, over `unit` squared."""
        self.live = used & (self.energy > _DEAD_ENERGY * self.energy.max())
        if not self.live.any():
            raise InputError(f"channels_off: leaves no channel with a field in {self.name}. Switch one on.")

        self.baseline = self.respond(baseline)
        share = self.baseline.spread.mean / (self._blocks.mean_norm * _norm(baseline))
        # A region that is too small keeps the baseline, however weak, so that it does not stop the others.
        if share < (1e-9 if self.too_small else _LEAST_BASELINE_SHARE):
            raise InputError(
                f"baseline: all but cancels in {self.name} ({share:.1%} of what the channels could give), "
                "so limits cannot be measured against it. "
                "Give the scanner's default weights, or leave that part out of the mask."
            )
        self.samples = choose_samples(self.blocks, self.live, self._sparsity())

    def _sparsity(self) -> int:
        """How many times larger a sample must be, where few voxels have the weight or want the field."""
        weight = self.voxels.weight
        unevenness = len(weight) * float(weight @ weight) / self.voxels.summed_weight**2
        return round(unevenness * self.baseline.spread.pattern_energy)

    def lacks_phase(self) -> bool:
        """Whether the channels are in phase in each voxel of a sample, as magnitudes cast to complex are."""
        sample = self.samples.screened[:_PHASE_BLOCKS]
        maps = sample[:, :-2:2] + 1j * sample[:, 1:-2:2]
        sizes = np.abs(maps)
        overlap = (np.count_nonzero(sizes, axis=1) > 1).any()
        return bool(overlap and (np.abs(maps.sum(axis=1)) >= (1 - 1e-6) * sizes.sum(axis=1)).all())

    def respond(self, weights: NDArray[np.complex128]) -> Response:
        field = self._blocks.field(weights)
        return Response(weights, field, spread(field, self.voxels))

    def align(self, weights: NDArray[np.complex128]) -> NDArray[np.complex128]:
        """At unit norm, 0 on idle channels, and with the common phase that follows the baseline's field."""
        weights = weights * self.live
        pulled = (self.gram @ weights.view(np.float64)).view(np.complex128)
        overlap = np.vdot(pulled, self.baseline.weights)
        return np.asarray(weights * ((overlap / abs(overlap) if overlap else 1) / _norm(weights)))
