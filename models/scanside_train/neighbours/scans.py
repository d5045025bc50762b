"""Simulated scans of random anatomy: random protocols, noise levels, noise floors and zero-filling."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from scanside.t1rho.neighbours.inputs import COMPONENTS, signal_basis
from scanside_train.neighbours import anatomy
from scanside_train.neighbours.draws import SIDE, Draws, filtered
from scanside_train.t1rho.protocols import random_times

_PROTOCOLS, _MOST_IMAGES = 512, 12
_LAGS = 17
# Anatomy costs the most to make, so each is scanned in all eight orientations.
_ORIENTATIONS = 8
_JUDGED, _FAINT_IMPORTANCE = 400, 6.0
# A signal whose norm is under this many σ gives no usable fit, pooled or not.
_FAINTEST = 6.0


class Scans(NamedTuple):
    """A batch of patches. Images are `(patches, components or 1, SIDE, SIDE)`, and signals in units of σ."""

    noisy: Tensor
    clean: Tensor
    usable: Tensor
    faint: Tensor
    """As in `Anatomy`."""
    correlation: Tensor
    """`(patches, 2, lags)`: the noise's, along each axis, from a distance of 0 on."""
    shown: Tensor
    """`(patches, components, 1, 1)`: the true σ over a fit's estimate, or 0 if there are too few images."""
    caution: Tensor
    """`(patches, 2)`: what blurring costs, of the main time and of all else."""
    importance: Tensor
    """How much each voxel counts: 0 outside the mask or if too dark to fit, and most in faint structures."""
    judged: Tensor
    """`(patches, voxels)`: flat positions, drawn by importance, since next-door voxels teach the same."""

    def split(self, patches: int) -> list["Scans"]:
        """Returns batches of this many patches."""
        return [Scans(*parts) for parts in zip(*(field.split(patches) for field in self), strict=True)]


class Scanner:
    """Simulates scans under a fixed, seeded set of protocols."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._seed, self._device = seed, device
        random = np.random.default_rng([seed, 0])
        durations = np.zeros((_PROTOCOLS, anatomy.PREPARATIONS, _MOST_IMAGES), np.float32)
        bases = np.zeros((_PROTOCOLS, COMPONENTS, _MOST_IMAGES), np.float32)
        few, many = random_times(random, _PROTOCOLS, 2, 4), random_times(random, _PROTOCOLS, 4, _MOST_IMAGES)
        for index in range(_PROTOCOLS):
            times = (few if random.random() < 0.15 else many)[index]
            times = times[np.isfinite(times)]
            kinds = random.choice([1, 2, 3], p=[0.85, 0.1, 0.05]) if len(times) > 4 else 1
            spent = times / times.max() * (np.arange(len(times)) % kinds == np.arange(kinds)[:, None])
            durations[index, :kinds, : len(times)], bases[index, :, : len(times)] = spent, signal_basis(spent)
        self._durations, self._bases = (torch.tensor(each, device=device) for each in (durations, bases))

    def scan(self, patches: int, *stream: int) -> Scans:
        """Returns patches that depend on the seed, the numbers in `stream` and the kind of device alone."""
        seed = int(np.random.default_rng([self._seed, *stream]).integers(2**62))
        draws = Draws(patches, seed, self._device)
        drawn = anatomy.random_anatomy(Draws(-(-patches // _ORIENTATIONS), seed + 1, self._device))
        tissue, faint, marks, inside = (_orientations(each.float())[:patches] for each in drawn)
        protocol = draws.uniform(0, _PROTOCOLS).long().flatten().clamp(max=_PROTOCOLS - 1)
        basis = self._bases[protocol]
        snr = torch.where(draws.often(0.75), draws.log_uniform(10, 65), draws.log_uniform(5, 400))
        signals = snr * _decays(tissue, self._durations[protocol], draws.often(0.65))
        # Decays seldom differ in the later components alone, so the network would be slow to heed those.
        mark = torch.einsum("pci,pcxy->pixy", basis, draws.normal(COMPONENTS))
        signals += marks * functional.normalize(mark) * draws.log_uniform(1, 4)

        along = _k_space_filters(draws)
        gain = along[:, :1].mT * along[:, 1:]
        # A scanner's filter also blurs the anatomy, and makes its edges ring.
        signals = torch.where(draws.often(0.5), filtered(signals, gain), signals)
        # A magnitude's mean is near √(s² + floor²), and its noise nearly Gaussian.
        signals = torch.hypot(signals, draws.often(0.5) * draws.log_uniform(1, 4))
        clean = torch.einsum("pci,pixy->pcxy", basis, signals)

        power = along.square() / along.square().mean(-1, keepdim=True)
        noise = filtered(draws.normal(COMPONENTS, SIDE), (power[:, :1].mT * power[:, 1:]).sqrt())
        correlation = torch.fft.ifft(power[:, :, 0]).real[..., :_LAGS]
        shown = basis.any(-1)[..., None, None] * (0.06 * draws.normal()).exp()
        caution = torch.cat([draws.log_uniform(0.05, 1.5), draws.log_uniform(0.1, 3)], 1).flatten(1)
        counted = inside * (clean.square().sum(1, keepdim=True) > _FAINTEST**2)
        importance = counted * (1 + (_FAINT_IMPORTANCE - 1) * faint)
        judged = draws.voxels(importance, _JUDGED)
        return Scans(clean + noise, clean, inside, faint, correlation, shown, caution, importance, judged)


def _orientations(images: Tensor) -> Tensor:
    """Returns all the images, then all of them turned, and so on through each turn and mirror image."""
    return torch.cat([each.rot90(turns, (2, 3)) for each in (images, images.mT) for turns in range(4)])


def _decays(tissue: Tensor, durations: Tensor, two_pools: Tensor) -> Tensor:
    """Returns `(patches, images, SIDE, SIDE)`: A ((1 − f) exp(−Σ t / T) + f exp(−Σ t / T_short))."""
    amplitude, time, share, short = tissue[:, : anatomy.RATIOS].split(1, 1)
    times = torch.cat([time, time + tissue[:, anatomy.RATIOS :]], 1)
    slow = torch.einsum("pki,pkxy->pixy", -durations, (-times).exp()).exp()
    fast = (-durations.sum(1)[..., None, None] * (-short).exp()).exp()
    return torch.lerp(slow, fast, share.clamp(0, 0.7) * two_pools).mul(amplitude.exp())


def _k_space_filters(draws: Draws) -> Tensor:
    """Returns `(patches, 2, 1, SIDE)`: along each axis, a band of k-space with a Gaussian taper."""
    band = torch.where(draws.often(0.6), draws.uniform(0.35, 0.75), draws.uniform(0.3, 1, 2))
    taper = draws.often(0.5) * draws.uniform(0, 1.5)
    place = 2 * draws.frequencies.abs() / band
    gain = (place <= 1) * torch.exp(-taper * place.square())
    return torch.where(draws.often(0.35), 1, gain)
