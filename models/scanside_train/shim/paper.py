"""The published CNN (Kilic et al.), its 3D variants, and its preprocessing, loss and recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from scanside.errors import InputError
from scanside.shim.network.paper import PLANES, VIEW, VOXEL_MM, common_view, side_by_side
from scanside.shim.options import ShimOptions
from scanside.shim.region.groups import group_slices
from scanside.volume import spread_over
from scanside_train.checkpoints import load_checkpoint, save_checkpoint
from scanside_train.device import training_device
from scanside_train.export import Graph
from scanside_train.shim.subjects import Subject

TARGET_DEG = 5.7
_RATE = 1e-3
_UNIVERSAL_SHARE, _PERCENTILE = 0.4, 98.5
_FEWEST_VOXELS = 100


@dataclass(frozen=True)
class Preprocessing:
    """What the training subjects fix for all subjects: the pixels that count, and the maps' scale."""

    universal_mask: NDArray[np.bool_]
    scale: float

    @classmethod
    def of(cls, subjects: Sequence[Subject]) -> "Preprocessing":
        """Derives both from the training subjects, as the paper does.

        The mask keeps the pixels that are tissue at least 40% as often as the most frequent one. The scale is
        the 98.5th percentile of |B1+|, in the maps' unit.
        """
        viewed = [_in_view(subject) for subject in subjects]
        counts = np.sum([subject.mask.sum(2) for subject in viewed], axis=0)
        sizes = np.concatenate([np.abs(subject.b1[subject.mask]) for subject in viewed])
        return cls(counts >= _UNIVERSAL_SHARE * counts.max(), float(np.percentile(sizes, _PERCENTILE)))

    def apply(self, subject: Subject) -> Subject:
        """Resamples a subject to the paper's grid, masks it, and drops slices of under 100 voxels."""
        viewed = _in_view(subject)
        mask = viewed.mask & self.universal_mask[..., None]
        kept = mask.sum((0, 1)) >= _FEWEST_VOXELS
        if not kept.any():
            raise InputError(
                f"data: {subject.name} has no slice with {_FEWEST_VOXELS} voxels where the others lie. "
                "Check its position and voxel size, or leave it out."
            )
        return replace(viewed, b1=(viewed.b1 * mask[..., None])[:, :, kept], mask=mask[:, :, kept])


def _in_view(subject: Subject) -> Subject:
    if subject.voxel_mm is None:
        raise InputError(f"voxel_mm: {subject.name} does not give its voxel size. Pass --voxel-mm.")
    b1, mask = common_view(subject.b1, subject.mask, subject.voxel_mm)
    return replace(subject, b1=b1, mask=mask, voxel_mm=(VOXEL_MM, VOXEL_MM, subject.voxel_mm[-1]))


class Sample(NamedTuple):
    """One region of one subject: what the network sees, and what its loss needs."""

    maps: Tensor
    """The network's input."""
    system: Tensor
    """`(voxels, channels)`: from weights to the flip angles in the mask."""


def regions_of(subject: Subject, variant: str) -> list[list[int]]:
    """Returns each region's slice numbers, as the service groups them in the mode `variant`."""
    count = subject.mask.shape[2]
    return [
        group.slices
        for group in group_slices(ShimOptions.parse({"mode": variant if count > 1 else "slice"}), count)
    ]


def samples_of(subjects: Sequence[Subject], variant: str, scale: float) -> list[Sample]:
    """Returns a sample for each region of these preprocessed subjects, in their order."""
    return [
        Sample(
            torch.from_numpy(side_by_side(subject.b1[:, :, spread_over(region, PLANES[variant])])),
            torch.from_numpy(subject.b1[:, :, region][subject.mask[:, :, region]] / scale),
        )
        for subject in subjects
        for region in regions_of(subject, variant)
    ]


class PaperNetwork(nn.Module):
    """Two 5×5 convolutions with pooling, then three dense layers. They are 3D over several planes."""

    input_gain: Tensor

    def __init__(self, variant: str, channels: int, preprocessing: Preprocessing) -> None:
        super().__init__()
        gain = np.tile(preprocessing.universal_mask / preprocessing.scale, (channels, 1))
        self.register_buffer("input_gain", torch.tensor(gain, dtype=torch.float32))
        planes, self.flat = PLANES[variant], PLANES[variant] == 1
        layers: list[nn.Module] = []
        for inputs, outputs in ((2, 6), (6, 16)):
            reach, pooled = min(planes - 1, 2), min(planes, 2)
            layers += (
                [nn.Conv2d(inputs, outputs, 5), nn.ReLU(), nn.MaxPool2d(2)]
                if self.flat
                else [
                    nn.Conv3d(inputs, outputs, (2 * reach + 1, 5, 5), padding=(reach, 0, 0)),
                    nn.ReLU(),
                    nn.MaxPool3d((pooled, 2, 2)),
                ]
            )
            planes //= pooled
        rows, columns = (((length - 4) // 2 - 4) // 2 for length in (channels * VIEW[0], VIEW[1]))
        self.layers = nn.Sequential(
            *layers,
            nn.Flatten(),
            nn.Linear(16 * planes * rows * columns, 120),
            nn.ReLU(),
            nn.Linear(120, 84),
            nn.ReLU(),
            nn.Linear(84, 2 * channels),
        )

    def forward(self, maps: Tensor) -> Tensor:
        """Returns `(batch, 2 × channels)`: the weights' real parts, then their imaginary parts.

        `maps` is `(batch, 2, planes, channels × rows, columns)`: real and imaginary, channels side by side.
        """
        maps = maps * self.input_gain
        weights: Tensor = self.layers(maps[:, :, 0] if self.flat else maps)
        return weights

    def weights(self, sample: Sample) -> Tensor:
        """Returns the complex shim weights for a sample, `(channels,)`."""
        return torch.complex(*self(sample.maps.to(self.input_gain.device))[0].chunk(2))

    def rmse_deg(self, sample: Sample) -> Tensor:
        """Returns the paper's loss, √mean((|A w| − 5.7°)²), where A is the sample's `system`."""
        weights = self.weights(sample)
        return ((sample.system.to(weights.device) @ weights).abs() - TARGET_DEG).square().mean().sqrt()

    def graph(self, samples: Sequence[Sample]) -> Graph:
        """Returns the network for export, to be checked on the first of these samples."""
        return Graph(self, [{"maps": sample.maps} for sample in samples[:4]], {})


def train_paper(
    variant: str,
    samples: Sequence[Sample],
    preprocessing: Preprocessing,
    epochs: int,
    seed: int,
    checkpoint: Path,
    recipe: Mapping[str, object],
) -> PaperNetwork:
    """Trains one variant by the paper's recipe: plain SGD at a rate of 0.001, one sample at a time.

    Resumes from `checkpoint` if that was saved under the same `recipe`.
    """
    torch.manual_seed(seed)
    network = PaperNetwork(variant, samples[0].system.shape[1], preprocessing).to(training_device())
    optimiser = torch.optim.SGD(network.parameters(), _RATE, fused=True)
    if saved := load_checkpoint(checkpoint, recipe):
        network.load_state_dict(saved["network"])
    for epoch in range(saved["epoch"] + 1 if saved else 1, epochs + 1):
        for index in np.random.default_rng([seed, epoch]).permutation(len(samples)):
            optimiser.zero_grad()
            network.rmse_deg(samples[index]).backward()
            optimiser.step()
        if epoch % 10 == 0 or epoch == epochs:
            save_checkpoint(checkpoint, recipe, {"network": network.state_dict(), "epoch": epoch})
    return network
