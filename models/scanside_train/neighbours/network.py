"""The network: a small U-Net from a slice's signals to a weight for each of each voxel's neighbours."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from scanside.t1rho.neighbours.inputs import COMPONENTS

OFFSETS = (-6, -4, -2, -1, 0, 1, 2, 4, 6)
"""Where a voxel's neighbours lie along each axis. Far ones are sparse: next-door noise is often alike."""
HALO = 24
"""No voxel further away changes a weight: a guide depends on voxels up to 18 away, and lies up to 6."""
_FEATURES, _GUIDES = 2 * COMPONENTS + 12, COMPONENTS + 1
_FINE, _COARSE, _CHOOSING, _DILATIONS = 32, 48, 48, (1, 2, 1, 1)
# The side of the square whose mean signal each voxel is compared with.
_LOCAL = 5


class Convolution(nn.Module):
    """A convolution whose weights are kept as a matrix, which is what the Muon optimiser takes."""

    def __init__(self, inputs: int, outputs: int, size: int, dilation: int = 1, gain: float = 1.0) -> None:
        super().__init__()
        self._shape, self._dilation = (outputs, size, size, inputs), dilation
        fan_in = inputs * size * size
        self.weight = nn.Parameter(torch.randn(outputs, fan_in) * gain * (2 / fan_in) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, images: Tensor) -> Tensor:
        """Keeps the images' size, but for a size of 2, which halves it."""
        size, kernel = self._shape[1], self.weight.view(self._shape).permute(0, 3, 1, 2)
        stride, padding = (2, 0) if size == 2 else (1, self._dilation * (size // 2))
        return functional.conv2d(images, kernel, self.bias, stride, padding, self._dilation)


class Seen(NamedTuple):
    """What the network makes of each voxel. Each field is `(slices, rows, x, y)`."""

    state: Tensor
    """The last hidden layer, from which `NeighbourNetwork.choose` gives the voxel's weights."""
    denoised: Tensor
    """An estimate of the signal, which serves only to compare voxels."""
    guide: Tensor
    """That estimate's shape and size, and a number of the network's own. Like voxels have like guides."""


class NeighbourNetwork(nn.Module):
    """Most of its layers work at half the resolution, where they cost a quarter."""

    def __init__(self) -> None:
        super().__init__()
        self.first = Convolution(_FEATURES, _FINE, 3)
        self.down = Convolution(_FINE, _COARSE, 2)
        self.middle = nn.ModuleList(Convolution(_COARSE, _COARSE, 3, each, 0.4) for each in _DILATIONS)
        self.up = Convolution(_COARSE, _FINE, 1, gain=0.5)
        self.last = Convolution(_FINE, _FINE, 3, gain=0.5)
        self.to_guide = Convolution(_FINE, _GUIDES, 1, gain=0.1)
        self.by_caution = nn.Parameter(0.3 * torch.randn(2, _CHOOSING))
        self.choosing = Convolution(_FINE, _CHOOSING, 1)
        self.to_weights = Convolution(_CHOOSING, len(OFFSETS) ** 2, 1, gain=0.1)
        self.to_others = Convolution(_CHOOSING, _GUIDES + 1, 1, gain=0.1)
        nn.init.constant_(self.to_weights.bias, -1.0)
        nn.init.constant_(self.to_others.bias, -1.5)

    def hidden_weights(self) -> list[nn.Parameter]:
        """The weights of all layers but those that give the outputs."""
        layers = (self.first, self.down, *self.middle, self.up, self.last, self.choosing)
        return [each.get_parameter("weight") for each in layers]

    def forward(
        self, signals: Tensor, usable: Tensor, correlation: Tensor, caution: Tensor
    ) -> tuple[Tensor, ...]:
        """Returns the guide, and then what `choose` does, each `(slices, rows, x, y)`."""
        seen = self.see(signals, usable, correlation)
        return seen.guide, *self.choose(seen.state, seen.denoised, caution)

    def see(self, signals: Tensor, usable: Tensor, correlation: Tensor) -> Seen:
        """`signals`, `(slices, components, x, y)`, are in σ, and x and y are even.

        `usable` is 1 or 0 for each voxel, and `correlation`, `(slices, 2)`, is that of next-door voxels'
        noise along x and y.
        """
        fine = self.first(features(signals, usable, correlation)).relu()
        coarse = self.down(fine).relu()
        for layer in self.middle:
            coarse = (coarse + layer(coarse)).relu()
        fine = fine + functional.interpolate(self.up(coarse), scale_factor=2.0)
        fine = (fine + self.last(fine)).relu()
        correction, own = self.to_guide(fine).split([COMPONENTS, 1], 1)
        denoised = signals * usable + correction
        size = _size(denoised)
        return Seen(fine, denoised, torch.cat([denoised[:, 1:] / size, 0.2 * size.log(), own / size], 1))

    def choose(self, state: Tensor, denoised: Tensor, caution: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns each voxel's weights, sharpness and doubt, given the `caution`, `(slices, 2)`.

        Neighbour j of voxel i counts weights_ij / (1 + Σ_k sharpness_ik (guide_ik − guide_jk)²)⁴, from 0
        to 1. The doubt is the share by which a standard error must grow to allow for blurring and for the
        choice of weights.
        """
        hidden = (self.choosing(state) + (caution.log() @ self.by_caution)[..., None, None]).relu()
        doubt, sharpness = functional.softplus(self.to_others(hidden)).split([1, _GUIDES], 1)
        return self.to_weights(hidden).sigmoid(), _size(denoised).square() * sharpness, doubt


def _size(signals: Tensor) -> Tensor:
    """The norm of each voxel's signal, kept from 0 by about that of noise."""
    return ((signals * signals).sum(1, keepdim=True) + 9).sqrt()


def features(signals: Tensor, usable: Tensor, correlation: Tensor) -> Tensor:
    """Returns the first layer's input, in which each row is about 1 in size at any SNR.

    The rows are the signal's size; its direction, which is the decay's shape; how it differs from the mean
    around it, in σ, along that mean and across it; the edges nearby; the mask; and the noise's correlation.
    """
    signals = signals * usable
    size = _size(signals)
    around = _mean_around(torch.cat([signals, usable], 1), _LOCAL)
    mean = around[:, :-1] / (around[:, -1:] + 1e-6)
    length = (mean.square().sum(1, keepdim=True) + 1e-6).sqrt()
    direction = mean / length
    along = (signals * direction).sum(1, keepdim=True)
    detail = torch.cat([along - length, (signals - along * direction)[:, 1:], 0.3 * signals[:, 1:3]], 1)
    rows = [
        size.log() - 3,
        6 * signals[:, 1:] / size,
        detail / (1 + 0.25 * detail * detail).sqrt().sqrt(),
        _edges(signals[:, :1]),
        _edges(signals[:, 1:] - signals[:, :1] * mean[:, 1:] / (mean[:, :1].abs() + 1)),
        3 / size.sqrt(),
        usable,
        2 * correlation[:, :, None, None] * usable,
    ]
    return torch.cat(rows, 1) * usable


def _edges(images: Tensor) -> Tensor:
    """Returns the strength and direction of the edges around each voxel, from the rows' structure tensor.

    A small network is slow to learn such squares, and they show thin layers in whichever row those differ.
    """
    smooth, slope = images.new_tensor([1, 4, 6, 4, 1]) / 16, images.new_tensor([-1, -2, 0, 2, 1]) / 3
    along_x, along_y = _each_row(images, slope.outer(smooth)), _each_row(images, smooth.outer(slope))
    pairs = (along_x, along_x), (along_y, along_y), (along_x, along_y)
    xx, yy, xy = ((first * second).sum(1, keepdim=True) for first, second in pairs)
    strength, *direction = _mean_around(torch.cat([xx + yy, xx - yy, 2 * xy], 1), 3).split(1, 1)
    return torch.cat([(strength + 1).log() - 1, *(3 * each / (strength + 2) for each in direction)], 1)


def _mean_around(images: Tensor, side: int) -> Tensor:
    """The mean over a square. ONNX Runtime's own pooling is several times slower than this convolution."""
    return _each_row(images, images.new_full((side, side), side**-2))


def _each_row(images: Tensor, kernel: Tensor) -> Tensor:
    rows = images.shape[1]
    return functional.conv2d(images, kernel.expand(rows, 1, -1, -1), padding=len(kernel) // 2, groups=rows)
