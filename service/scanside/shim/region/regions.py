"""A request's regions: the sets of voxels that each share one shim.

All regions are held, solved and measured together, as arrays with a row for each. So the Python that a
request runs does not grow with their number.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.ptx.forms import Reals
from scanside.runtime.run import Run
from scanside.shim.region.blocks import Blocks, Mask
from scanside.shim.region.groups import Group, name_slices
from scanside.shim.region.metrics import Moments, moments, null_voxels
from scanside.shim.region.sampling import choose_samples
from scanside.shim.region.subject import Subject

_LEAST_BASELINE_SHARE = 0.05
# Of the strongest channel's mean squared field: under this, float32 cannot tell a channel from none.
_DEAD_ENERGY = 1e-12
_PHASE_BLOCKS = 4


class Response(NamedTuple):
    """What a set of weights for each region gives there."""

    weights: NDArray[np.complex128]
    """`(regions, channels)`"""
    field: Reals
    """One value for each voxel."""
    moments: Moments


class Regions:
    """The mask's voxels in each group of slices, ready for the solver.

    `baseline` is the default weights, and `used` marks the channels that are not switched off.
    """

    def __init__(
        self,
        subject: Subject,
        groups: list[Group],
        baseline: NDArray[np.complex128],
        used: NDArray[np.bool_],
        run: Run,
    ) -> None:
        self.groups, self.maps, self.run = groups, subject.maps, run
        self.every = np.ones(len(groups), bool)
        self.bands = np.array([group.bands for group in groups])
        self.slices = [[index for index in group.slices if subject.counts[index]] for group in groups]
        """Those in which each region has voxels."""
        self.voxels = voxels = subject.voxels(self.slices)
        self.underdetermined = voxels.counts < self.maps.channels
        """With fewer voxels than channels, many shims are perfectly even."""
        self.blocks = Blocks(self.maps, voxels, run)
        self.unit, self.gram = self.blocks.unit, self.blocks.gram
        self.energy = self.gram.diagonal(axis1=1, axis2=2)[:, ::2]
        """Each channel's mean squared field, over `unit` squared."""
        self.live = np.ascontiguousarray(
            used & (self.energy > _DEAD_ENERGY * self.energy.max(axis=1)[:, None])
        )
        if (silent := np.asarray(~self.live.any(axis=1))).any():
            raise InputError(
                f"channels_off: leaves no channel with a field in {self.name(silent)}. Switch one on."
            )

        self.baseline = self.respond(np.tile(baseline, (len(groups), 1)))
        shares = self.baseline.moments.mean / (self.blocks.mean_norm * np.linalg.norm(baseline))
        # A few voxels may well lie in a null of the baseline, and must not stop the other regions.
        if (weak := shares < np.where(self.underdetermined, 1e-9, _LEAST_BASELINE_SHARE)).any():
            raise InputError(
                f"baseline: all but cancels in {self.name(weak)} ({shares[weak].min():.1%} of what the "
                "channels could give), so limits cannot be measured against it. "
                "Give the scanner's default weights, or leave that part out of the mask."
            )
        unevenness = voxels.counts * voxels.means(voxels.weight) / voxels.summed_weight
        self.sparsity = np.round(unevenness * self.baseline.moments.pattern_energy).astype(np.int64)
        """How many times larger a sample must be, where few voxels have the weight or want the field."""
        self.samples = choose_samples(self.blocks, self.live, self.sparsity)

    def __len__(self) -> int:
        return len(self.groups)

    def name(self, chosen: Mask) -> str:
        """Returns some regions' slices, for a message."""
        return name_slices(
            sorted(index for region in np.flatnonzero(chosen) for index in self.slices[region])
        )

    def lack_phase(self) -> bool:
        """Whether the channels are in phase in each voxel of a sample, as magnitudes cast to complex are."""
        first = np.minimum(np.arange(_PHASE_BLOCKS), self.blocks.counts[:, None] - 1)
        sample = self.blocks.values[self.blocks.bounds[:-1, None] + first]
        maps = sample[:, :, :-2:2] + 1j * sample[:, :, 1:-2:2]
        sizes = np.abs(maps)
        overlap = ((sizes > 0).sum(axis=2) > 1).any(axis=(1, 2)).all()
        return bool(overlap and (np.abs(maps.sum(axis=2)) >= (1 - 1e-6) * sizes.sum(axis=2)).all())

    def respond(self, weights: NDArray[np.complex128], among: Mask | None = None) -> Response:
        """Returns the field that a row of weights per region gives, in float64. Only `among` are valid."""
        among = self.every if among is None else among
        field = self.blocks.field(weights, among)
        return Response(weights, field, moments(field, self.voxels, among, self.run))

    def nulls(self, response: Response, means: Reals) -> NDArray[np.int64]:
        """Counts each region's null voxels, against that mean field."""
        return null_voxels(response.field, self.voxels, response.moments, means, self.run)

    def choose(self, chosen: Mask, first: Response, other: Response) -> Response:
        """Returns `first` in the chosen regions, and `other` in the rest."""
        if chosen.all() or not chosen.any():
            return first if chosen[0] else other
        return Response(
            np.where(chosen[:, None], first.weights, other.weights),
            np.where(chosen.repeat(self.voxels.counts), first.field, other.field),
            Moments(*np.where(chosen, first.moments, other.moments)),
        )

    def align(self, weights: NDArray[np.complex128]) -> NDArray[np.complex128]:
        """Returns the weights at unit norm, 0 on idle channels, and in phase with the baseline's field."""
        weights = np.ascontiguousarray(weights * self.live)
        pulled = (self.gram @ weights.view(np.float64)[..., None])[..., 0].view(np.complex128)
        turn = np.exp(1j * np.angle(np.vecdot(pulled, self.baseline.weights)))
        norms = np.sqrt(np.vecdot(weights, weights).real)
        return np.asarray(weights * (turn / np.where(norms > 0, norms, 1))[:, None])
