"""The two architectures, and the ONNX graphs that each is served as."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from scanside.t1rho.kernels.perceptron import perceptron
from scanside.t1rho.network import LAYER_INPUTS, Features
from scanside_train.export import Graph
from scanside_train.t1rho.simulate import Batch

ACTIVATIONS = {
    "ReLU": nn.ReLU,
    "Leaky ReLU": nn.LeakyReLU,
    "GELU": nn.GELU,
    "Tanh": nn.Tanh,
    "Swish": nn.SiLU,
}
_DROPOUT = 0.1
_WRITER_WIDTHS = (128, 128, 64)
# How far the protocol moves the weights at first, so that the part common to all lists is learnt first.
_ADJUSTMENT_GAIN = 0.03


class VoxelNetwork(nn.Module):
    """Two hidden layers whose weights are inputs. Voxels run along the last axis, as in the solver."""

    def forward(
        self,
        signals: Tensor,
        weight0: Tensor,
        bias0: Tensor,
        weight1: Tensor,
        bias1: Tensor,
        weight2: Tensor,
        bias2: Tensor,
    ) -> Tensor:
        """Returns `(parameters, voxels)` in the solver's units, from scaled signals `(times, voxels)`."""
        outputs: Tensor = perceptron(signals, (weight0, bias0, weight1, bias1, weight2, bias2))
        return outputs


class AdaptiveNetwork(nn.Module):
    """Writes the weights of a `VoxelNetwork` for a protocol. Only that small network runs per voxel."""

    context_mean: Tensor

    def __init__(self, width: int, example: Batch) -> None:
        super().__init__()
        projection, context, centre, _ = example.protocol
        self.widths = (width, width)
        self.voxels = VoxelNetwork()
        self.register_buffer("context_mean", context.mean(0))
        sizes = (projection.shape[-2], *self.widths, centre.shape[-1])
        self.common = nn.ParameterList(
            nn.functional.pad(torch.randn(outputs, inputs) * gain * (2 / inputs) ** 0.5, (0, 1))
            for (inputs, outputs), gain in zip(pairwise(sizes), (1.0, 1.0, 0.1), strict=True)
        )
        self.writer = _perceptron((context.shape[-1], *_WRITER_WIDTHS), nn.SiLU)
        self.adjust = nn.Linear(_WRITER_WIDTHS[-1], sum(layer.numel() for layer in self.common), bias=False)
        nn.init.zeros_(self.adjust.weight)

    def forward(
        self, projection: Tensor, context: Tensor, centre: Tensor, spread: Tensor
    ) -> tuple[Tensor, ...]:
        """The weights, with the projection folded into the first layer and the units into the last."""
        # Normalised, so that no protocol, however unlike those seen, can blow the weights up.
        code = nn.functional.layer_norm(self.writer(context - self.context_mean), _WRITER_WIDTHS[-1:])
        changes = self.adjust(_ADJUSTMENT_GAIN * code)
        first, middle, last = (
            layer + change.unflatten(-1, layer.shape)
            for layer, change in zip(
                self.common, changes.split([layer.numel() for layer in self.common], -1), strict=True
            )
        )
        last = last * spread[..., None]
        return (
            *(first[..., :-1] @ projection, first[..., -1:]),
            *(middle[..., :-1], middle[..., -1:]),
            *(last[..., :-1], last[..., -1:] + centre[..., None]),
        )

    def parameters_of(self, batch: Batch) -> Tensor:
        """Returns the batch's parameters in the solver's units, `(lists, parameters, voxels)`."""
        return self.voxels.forward(batch.signals, *self(*batch.protocol))

    def graphs(self, examples: Sequence[Batch]) -> dict[str, Graph]:
        """Returns both graphs for export, by file name, with inputs from these batches."""
        protocols = [
            {name: part[0] for name, part in zip(Features._fields, batch.protocol, strict=True)}
            for batch in examples
        ]
        with torch.no_grad():
            voxels = [
                {"signals": batch.signals[0]}
                | {name: part.contiguous() for name, part in zip(LAYER_INPUTS, self(**protocol), strict=True)}
                for batch, protocol in zip(examples, protocols, strict=True)
            ]
        return {
            "layers": Graph(self, protocols, {"projection": {1: "times"}}),
            "voxels": Graph(
                self.voxels, voxels, {"signals": {0: "times", 1: "voxels"}, "weight0": {1: "times"}}
            ),
        }


class PaperNetwork(nn.Module):
    """Blocks of a dense layer, an activation and dropout, then a linear regression layer."""

    centre: Tensor
    spread: Tensor

    def __init__(self, widths: Sequence[int], activation: str, example: Batch) -> None:
        super().__init__()
        self.widths = tuple(widths)
        # The outputs are the amplitude less 1, and each parameter over its bounds, from -0.5 to 0.5.
        low, high, one = example.low[0], example.high[0], torch.ones(1, 1)
        self.register_buffer("centre", torch.cat([one, (low + high) / 2]))
        self.register_buffer("spread", torch.cat([one, high - low]))
        self.blocks = _perceptron((example.signals.shape[1], *widths), ACTIVATIONS[activation], _DROPOUT)
        self.regression = nn.Linear(widths[-1], len(self.centre))

    def unknowns(self, signals: Tensor) -> Tensor:
        """The amplitude and the parameters, with voxels along the last axis."""
        outputs: Tensor = self.regression(self.blocks(signals.transpose(-1, -2)))
        return self.centre + self.spread * outputs.transpose(-1, -2)

    def forward(self, signals: Tensor) -> Tensor:
        """Returns `(parameters, voxels)` in the solver's units, from scaled signals `(times, voxels)`."""
        return self.unknowns(signals)[..., 1:, :]

    def parameters_of(self, batch: Batch) -> Tensor:
        """Returns the batch's parameters in the solver's units, `(lists, parameters, voxels)`."""
        return self.forward(batch.signals)

    def graphs(self, examples: Sequence[Batch]) -> dict[str, Graph]:
        """Returns the one graph for export, by file name, with inputs from these batches."""
        inputs = [{"signals": batch.signals[0]} for batch in examples]
        return {"voxels": Graph(self, inputs, {"signals": {1: "voxels"}})}


def _perceptron(sizes: Sequence[int], activation: type[nn.Module], dropout: float = 0.0) -> nn.Sequential:
    blocks = ((nn.Linear(*size), activation(), nn.Dropout(dropout)) for size in pairwise(sizes))
    return nn.Sequential(*(layer for block in blocks for layer in block))
