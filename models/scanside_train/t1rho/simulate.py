"""Simulated voxels with known truth, normalised as the service normalises real ones."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from scanside.t1rho.models import SignalModel
from scanside.t1rho.network import describe_protocol
from scanside.t1rho.protocol import Protocol

_AIR_SHARE = 1 / 16
_RESOLVED_SHARE = 0.75
_ON_BOUND_SHARE = 0.04


@dataclass(frozen=True)
class Batch:
    """Some protocols, and as many voxels of each. Every tensor is `(lists, ..., voxels or 1)`."""

    protocol: tuple[Tensor, ...]
    tsl_ms: Tensor
    used: Tensor
    """1 for a list's own times, and 0 for its padding."""
    low: Tensor
    high: Tensor
    signals: Tensor
    truth: Tensor
    """The amplitude and the parameters, as the solver has them."""
    sigma: Tensor

    def lists(self, index: slice) -> Self:
        """Returns these protocols, with all their voxels."""
        parts = {name: part[index] for name, part in vars(self).items() if name != "protocol"}
        return replace(self, protocol=tuple(part[index] for part in self.protocol), **parts)

    def voxels(self, index: slice | Tensor) -> Self:
        """Returns these voxels of every protocol."""
        return replace(self, **{name: vars(self)[name][..., index] for name in ("signals", "truth", "sigma")})

    def to(self, device: torch.device) -> Self:
        """Returns the batch on a torch device."""
        parts = {name: part.to(device) for name, part in vars(self).items() if name != "protocol"}
        return replace(self, protocol=tuple(part.to(device) for part in self.protocol), **parts)


def decay(model: SignalModel, parameters: Tensor, tsl_ms: Tensor) -> Tensor:
    """`(lists, times, voxels)` at an amplitude of 1, from `(lists, parameters, voxels)`."""
    signals: Tensor = model.signal((1, *parameters.split(1, dim=1)), Protocol(tsl_ms))
    return signals


def simulate(
    model: SignalModel,
    tsl_ms: NDArray[np.float64],
    bounds: NDArray[np.float64],
    voxels: int,
    noise: float,
    random: np.random.Generator,
    *,
    varied: bool,
) -> Batch:
    """Voxels for `(lists, times)` times and `(2, lists, parameters)` bounds.

    The parameters are even within the bounds, and the noise is Gaussian, with `noise` times the amplitude
    as its sigma. `varied` adds what scans also hold: other noise levels, magnitude images and air.
    """
    generator = torch.Generator().manual_seed(int(random.integers(2**63)))
    lists, times = tsl_ms.shape

    def uniform(rows: int) -> Tensor:
        return torch.rand(lists, rows, voxels, generator=generator)

    def normal(rows: int) -> Tensor:
        return torch.randn(lists, rows, voxels, generator=generator)

    used = np.isfinite(tsl_ms)
    column_ms, in_use, low, high = (
        torch.tensor(part, dtype=torch.float32)[..., None]
        for part in (np.where(used, tsl_ms, 0), used, *bounds)
    )
    parameters = torch.lerp(low, high, uniform(len(model.parameters)))
    amplitude, sigma = torch.ones(lists, 1, voxels), torch.full((lists, 1, voxels), noise)
    if varied:
        parameters = torch.where(uniform(len(model.parameters)) < _ON_BOUND_SHARE, high, parameters)
        # People choose times to suit their tissue, so most voxels decay on the scale of the longest.
        resolved = column_ms.amax(1, keepdim=True).log() - 0.3 + 1.1 * normal(1)
        wanted = (uniform(1) < _RESOLVED_SHARE) & (resolved > low[:, :1]) & (resolved < high[:, :1])
        parameters[:, :1] = torch.where(wanted, resolved, parameters[:, :1])
        amplitude = (uniform(1) >= _AIR_SHARE).float()
        sigma = sigma * 2.5 ** (2 * uniform(1) - 1)
    signals = amplitude * decay(model, parameters, column_ms) + sigma * normal(times)
    if varied:
        signals = torch.where(uniform(1) < 0.5, torch.hypot(signals, sigma * normal(times)), signals)
    signals *= in_use
    peak = signals.abs().amax(1, keepdim=True)
    protocol = tuple(map(torch.from_numpy, describe_protocol(model, tsl_ms, *bounds)))
    truth = torch.cat([amplitude / peak, parameters], 1)
    return Batch(protocol, column_ms, in_use, low, high, signals / peak, truth, sigma / peak)
