"""Shims proposed by a network: the shipped one, or the site's own for its coil."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, PositiveFloat, ValidationError

from scanside.errors import SetupError
from scanside.options import describe
from scanside.runtime.networks import Network, load_network
from scanside.settings import settings
from scanside.shim import network_paper
from scanside.shim.network_inputs import Regions, graph_inputs, sample_regions, spread_over

ANY_COIL = "shim-any"


class Serves(BaseModel):
    """The `serves` of a shim model's card."""

    architecture: Literal["staged", "paper"]
    voxel_mm: tuple[PositiveFloat, PositiveFloat] = (network_paper.VOXEL_MM, network_paper.VOXEL_MM)
    """For `paper`: the in-plane voxel size of its training maps, assumed of maps that give none."""


def model_name(channels: int) -> str:
    """Of a model for one coil, which goes before the one for any."""
    return f"shim-{channels}ch"


class Proposer:
    def __init__(self, network: Network) -> None:
        self._network = network
        self.identity, self.device = network.card.identity, network.device
        try:
            self._serves = Serves.model_validate(network.card.serves)
        except ValidationError as error:
            raise SetupError(f"Model {network.card.name} is not a shim network. {describe(error)}") from None

    def propose(
        self,
        b1: NDArray[Any],
        mask: NDArray[np.bool_],
        regions: Regions,
        baseline: NDArray[Any],
        max_power_ratio: float = 2.0,
        voxel_mm: tuple[float, ...] | None = None,
        used: NDArray[np.bool_] | None = None,
    ) -> NDArray[np.complex128]:
        """`(regions, proposals, channels)`, each of unit norm. A proposal need not meet any limit.

        The shipped network makes do with the `used` channels; the paper's always drives them all.
        """
        # Maps that overflow or vanish give no proposal, and the baseline stands in.
        with np.errstate(all="ignore"):
            if self._serves.architecture == "paper":
                size_mm = voxel_mm or self._serves.voxel_mm
                weights = np.stack([self._paper(b1, mask, region, size_mm) for region in regions])
            else:
                weights = self._staged(b1, mask, regions, baseline, max_power_ratio, used)
            weights = weights.astype(np.complex128)
            weights /= np.linalg.norm(weights, axis=-1, keepdims=True)
        weights[~np.isfinite(weights).all(-1)] = baseline / np.linalg.norm(baseline)
        return weights

    def _staged(
        self,
        b1: NDArray[Any],
        mask: NDArray[np.bool_],
        regions: Regions,
        baseline: NDArray[Any],
        limit: float,
        used: NDArray[np.bool_] | None,
    ) -> NDArray[Any]:
        samples = sample_regions(b1, mask, regions, baseline)
        if used is not None:
            samples.maps[..., ~used] = 0
        inputs, mode_weights = graph_inputs(samples, baseline, limit)
        return np.asarray(_as_complex(self._network.run("propose", **inputs)[0]) @ mode_weights)

    def _paper(
        self, b1: NDArray[Any], mask: NDArray[np.bool_], region: Sequence[int], voxel_mm: tuple[float, ...]
    ) -> NDArray[Any]:
        slices = [index for index in region if mask[:, :, index].any()] or list(region)
        variant = network_paper.variant_for(len(slices))
        planes = spread_over(slices, network_paper.PLANES[variant])
        maps, _ = network_paper.common_view(b1[:, :, planes], mask[:, :, planes], voxel_mm)
        return _as_complex(self._network.run(variant, maps=network_paper.side_by_side(maps))[0])


def proposer(channels: int) -> Proposer:
    name, folder = model_name(channels), settings().models
    return Proposer(load_network(name if folder is not None and (folder / name).is_dir() else ANY_COIL))


def _as_complex(halves: NDArray[np.float32]) -> NDArray[Any]:
    count = halves.shape[-1] // 2
    return np.asarray(halves[..., :count] + 1j * halves[..., count:])
