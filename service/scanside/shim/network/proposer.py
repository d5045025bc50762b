"""Shims proposed by a network: the shipped one, or the site's own for its coil."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, PositiveFloat, ValidationError

from scanside.errors import SetupError
from scanside.options import describe
from scanside.ptx.orientation import Orientation
from scanside.runtime.networks import Network, load_network
from scanside.settings import settings
from scanside.shim.network import paper
from scanside.shim.network.inputs import Regions, graph_inputs, sample_regions
from scanside.volume import spread_over

ANY_COIL = "shim-any"
# Regions times channels. A run costs five slices' work before it starts, so batches are large.
_BATCH_MAPS = 160


class Serves(BaseModel):
    """The `serves` of a shim model's card."""

    architecture: Literal["staged", "paper"]
    voxel_mm: tuple[PositiveFloat, PositiveFloat] = (paper.VOXEL_MM, paper.VOXEL_MM)
    """For `paper`: the in-plane voxel size of its training maps, assumed of maps that give none."""


def model_name(channels: int) -> str:
    """Returns the name of a model for one coil, which is used in place of the one for any."""
    return f"shim-{channels}ch"


class Proposer:
    """A shim network of either architecture."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self.identity, self.device = network.card.identity, network.device
        try:
            self._serves = Serves.model_validate(network.card.serves)
        except ValidationError as error:
            raise SetupError(f"Model {network.card.name} is not a shim network. {describe(error)}") from None

    def batch_size(self, channels: int) -> int:
        """Returns how many regions to give one call of `propose`, so that threads can share a request's."""
        return 1 if self._serves.architecture == "paper" else max(_BATCH_MAPS // channels, 1)

    @np.errstate(all="ignore")  # Maps that overflow or vanish give no proposal, and the baseline stands in.
    def propose(
        self,
        b1: NDArray[np.complexfloating],
        mask: NDArray[np.bool_],
        regions: Regions,
        baseline: NDArray[np.complexfloating],
        max_power_ratio: float = 2.0,
        voxel_mm: tuple[float, ...] | None = None,
        used: NDArray[np.bool_] | None = None,
        orientation: Orientation | None = None,
    ) -> NDArray[np.complex128]:
        """Returns `(regions, proposals, channels)` weights, each of unit norm. They need not meet any limit.

        The shipped network makes do with the `used` channels; the paper's always drives them all. The
        first sees the maps in the standard `orientation`, and the second as they came, as it was trained.
        """
        if self._serves.architecture == "paper":
            found = [self._paper(b1, mask, region, voxel_mm or self._serves.voxel_mm) for region in regions]
        else:
            if orientation is not None:
                b1, mask = orientation.in_plane(b1), orientation.in_plane(mask)
                regions = [orientation.slices(list(region)) for region in regions]
            samples = sample_regions(b1, mask, regions, baseline)
            if used is not None:
                samples.maps[..., ~used] = 0
            inputs, mode_weights = graph_inputs(samples, baseline, max_power_ratio)
            found = [_as_complex(self._network.run("propose", **inputs)[0]) @ mode_weights]
        weights = np.concatenate(found, dtype=np.complex128)
        weights /= np.sqrt(np.vecdot(weights, weights).real)[..., None]
        if not (finite := np.isfinite(weights).all(-1)).all():
            weights[~finite] = baseline / np.linalg.norm(baseline)
        return weights

    def _paper(
        self,
        b1: NDArray[np.complexfloating],
        mask: NDArray[np.bool_],
        region: Sequence[int],
        voxel_mm: tuple[float, ...],
    ) -> NDArray[np.complexfloating]:
        slices = [index for index in region if mask[:, :, index].any()] or list(region)
        variant = paper.variant_for(len(slices))
        planes = spread_over(slices, paper.PLANES[variant])
        maps, _ = paper.common_view(b1[:, :, planes], mask[:, :, planes], voxel_mm)
        return _as_complex(self._network.run(variant, maps=paper.side_by_side(maps))[0])[None]


def proposer(channels: int) -> Proposer:
    """Returns the site's own network for so many channels if it has one, else the one for any coil."""
    name, folder = model_name(channels), settings().models
    return Proposer(load_network(name if folder is not None and (folder / name).is_dir() else ANY_COIL))


def _as_complex(halves: NDArray[np.float32]) -> NDArray[np.complexfloating]:
    count = halves.shape[-1] // 2
    return np.asarray(halves[..., :count] + 1j * halves[..., count:])
