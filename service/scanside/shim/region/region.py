"""The voxels that share one shim."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.runtime.run import Run
from scanside.shim.region.blocks import Blocks
from scanside.shim.region.groups import Group, name_slices
from scanside.shim.region.metrics import Moments, moments
from scanside.shim.region.sampling import choose_samples
from scanside.shim.region.subject import Subject

_LEAST_BASELINE_SHARE = 0.05
# Of the strongest channel's mean squared field: under this, float32 cannot tell a channel from none.
_DEAD_ENERGY = 1e-12
_PHASE_BLOCKS = 4


def _norm(weights: NDArray[np.complex128]) -> float:
    return math.sqrt(np.vdot(weights, weights).real)


class Response(NamedTuple):
    """What one set of weights gives in one region."""

    weights: NDArray[np.complex128]
    field: NDArray[np.float64]
    """One value for each of the region's voxels."""
    moments: Moments


class Region:
    """The mask's voxels in one group of slices, ready for the solver.

    `baseline` is the default weights, and `used` marks the channels that are not switched off.
    """

    def __init__(
        self,
        subject: Subject,
        group: Group,
        baseline: NDArray[np.complex128],
        used: NDArray[np.bool_],
        run: Run,
    ) -> None:
        self.group, self.maps = group, subject.maps
        self.slices = [index for index in group.slices if subject.counts[index]]
        self.voxels = subject.voxels(self.slices)
        self.summed_weight = self.voxels.summed_given_weight
        self.underdetermined = len(self.voxels.offsets) < self.maps.channels
        """With fewer voxels than channels, many shims are perfectly even."""
        self.layout = blocks = Blocks(self.maps, self.voxels, run)
        self.blocks, self.unit, self.gram = blocks.values, blocks.unit, blocks.gram
        self.energy = self.gram.diagonal()[::2]
        """Each channel's mean squared field, over `unit` squared."""
        self.live = used & (self.energy > _DEAD_ENERGY * self.energy.max())
        if not self.live.any():
            raise InputError(f"channels_off: leaves no channel with a field in {self.name}. Switch one on.")

        self.baseline = self.respond(baseline)
        share = self.baseline.moments.mean / (self.layout.mean_norm * _norm(baseline))
        # A few voxels may well lie in a null of the baseline, and must not stop the other regions.
        if share < (1e-9 if self.underdetermined else _LEAST_BASELINE_SHARE):
            raise InputError(
                f"baseline: all but cancels in {self.name} ({share:.1%} of what the channels could give), "
                "so limits cannot be measured against it. "
                "Give the scanner's default weights, or leave that part out of the mask."
            )
        self.sparsity = self._sparsity()
        self.samples = choose_samples(self.blocks, self.live, self.sparsity)

    @property
    def name(self) -> str:
        """Its slices, for a message."""
        return name_slices(self.slices)

    def _sparsity(self) -> int:
        """How many times larger a sample must be, where few voxels have the weight or want the field."""
        weight = self.voxels.weight
        unevenness = len(weight) * float(weight @ weight) / self.voxels.summed_weight**2
        return round(unevenness * self.baseline.moments.pattern_energy)

    def lacks_phase(self) -> bool:
        """Whether the channels are in phase in each voxel of a sample, as magnitudes cast to complex are."""
        sample = self.samples.screened[:_PHASE_BLOCKS]
        maps = sample[:, :-2:2] + 1j * sample[:, 1:-2:2]
        sizes = np.abs(maps)
        overlap = (np.count_nonzero(sizes, axis=1) > 1).any()
        return bool(overlap and (np.abs(maps.sum(axis=1)) >= (1 - 1e-6) * sizes.sum(axis=1)).all())

    def respond(self, weights: NDArray[np.complex128]) -> Response:
        """Returns the field that the weights give, in float64."""
        field = self.layout.field(weights)
        return Response(weights, field, moments(field, self.voxels))

    def align(self, weights: NDArray[np.complex128]) -> NDArray[np.complex128]:
        """Returns the weights at unit norm, 0 on idle channels, and in phase with the baseline's field."""
        weights = weights * self.live
        pulled = (self.gram @ weights.view(np.float64)).view(np.complex128)
        overlap = np.vdot(pulled, self.baseline.weights)
        return np.asarray(weights * ((overlap / abs(overlap) if overlap else 1) / _norm(weights)))
