"""Seeded random numbers and random images for a batch of patches, made on the device that trains."""

import math

import torch
from torch import Tensor

SIDE = 64
"""Of a patch, in voxels."""


class Draws:
    """Each method returns `(patches, rows, 1, 1)`, or `(patches, rows, SIDE, SIDE)` if it makes images."""

    def __init__(self, patches: int, seed: int, device: torch.device) -> None:
        self.patches, self.device = patches, device
        self._generator = torch.Generator(device).manual_seed(seed)
        self.frequencies = torch.fft.fftfreq(SIDE, device=device)
        """In cycles per voxel, along either axis."""
        line = torch.arange(SIDE, device=device) - (SIDE - 1) / 2
        self.x, self.y = line[:, None], line[None]
        """In voxels from the patch's centre."""

    def uniform(self, low: float = 0, high: float = 1, rows: int = 1) -> Tensor:
        """Numbers spread evenly from `low` to `high`."""
        shares = torch.rand(self.patches, rows, 1, 1, generator=self._generator, device=self.device)
        return low + (high - low) * shares

    def log_uniform(self, low: float, high: float, rows: int = 1) -> Tensor:
        """Numbers whose logarithms are spread evenly."""
        return self.uniform(math.log(low), math.log(high), rows).exp()

    def often(self, share: float, rows: int = 1) -> Tensor:
        """True with this probability."""
        return self.uniform(rows=rows) < share

    def normal(self, rows: int = 1, side: int = 1) -> Tensor:
        """Standard normal numbers; with `side=SIDE`, images of white noise."""
        return torch.randn(self.patches, rows, side, side, generator=self._generator, device=self.device)

    def voxels(self, chances: Tensor, count: int) -> Tensor:
        """Returns `(patches, count)`: flat positions, drawn with replacement in proportion to `chances`."""
        return torch.multinomial(chances.flatten(1) + 1e-9, count, True, generator=self._generator)

    def smooth(self, width: Tensor, rows: int = 1) -> Tensor:
        """Images of variance 1: white noise, blurred by a Gaussian whose SD is `width` voxels."""
        gain = torch.exp(-2 * (math.pi * width * self.frequencies).square())
        gain = gain / gain.square().mean(-1, keepdim=True).sqrt()
        return filtered(self.normal(rows, SIDE), gain.mT * gain)


def filtered(images: Tensor, gain: Tensor) -> Tensor:
    """Multiplies the images' spectra by an even `gain`, `(..., SIDE, SIDE)`, in the FFT's order."""
    result: Tensor = torch.fft.irfft2(torch.fft.rfft2(images) * gain[..., : SIDE // 2 + 1])
    return result
