"""Random transmit arrays: loops or dipoles with set currents, on an elliptical former."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_SEGMENTS = 24
# The wires have a thickness, which keeps the potential finite at grid points beside them.
_WIRE_RADIUS_M = 0.005
_FORMER_HALF_AXES_M = {"head": (0.112, 0.132), "torso": (0.215, 0.16)}


@dataclass(frozen=True)
class Coil:
    """A transmit array as thin wires with fixed currents."""

    corners_m: NDArray[np.float64]
    """`(elements, segments + 1, 3)`: the path of each element's wire."""
    currents: NDArray[np.float64]
    """`(elements, segments)`."""
    mixing: NDArray[np.complex128]
    """`(elements, channels)`: each channel's current in each element, through coupling, gains and cables."""

    def moved(self, shift_m: NDArray[np.float64]) -> "Coil":
        """Returns the coil shifted by `(3,)` metres."""
        return replace(self, corners_m=self.corners_m + shift_m)

    def potential(self, points_m: Tensor, k: float) -> Tensor:
        """Returns `(points, channels, 4)`: the vector potential in empty space, then its divergence.

        A = Σ I dl exp(−ikr) / 4πr over the wires' segments, for the wavenumber `k` in rad/m.
        """

        def spread(origins_m: NDArray[np.float64], strengths: NDArray[np.float64]) -> Tensor:
            distance = torch.cdist(points_m[None], points_m.new_tensor(origins_m))
            distance = (distance.square() + _WIRE_RADIUS_M**2).sqrt()
            weights = points_m.new_tensor(strengths / (4 * np.pi))
            real, imaginary = (wave(-k * distance) / distance @ weights for wave in (torch.cos, torch.sin))
            return torch.complex(real, imaginary)

        middles_m = (self.corners_m[:, 1:] + self.corners_m[:, :-1]) / 2
        vector = spread(middles_m, np.diff(self.corners_m, axis=1) * self.currents[..., None])
        divergence = spread(self.corners_m, np.diff(self.currents, prepend=0, append=0)[..., None])
        elements = torch.cat([vector, divergence], -1)
        return torch.einsum("epv,ec->pcv", elements, elements.new_tensor(self.mixing))


def random_coil(kind: str, channels: int, rng: np.random.Generator, *, plain: bool = False) -> Coil:
    """Returns a random array for a `head` or `torso`. A `plain` one is a single closed ring of loops."""
    rows = 1 if plain or channels < 8 or channels % 2 else rng.choice([1, 2], p=_row_odds(channels))
    per_row = channels // rows
    arc = 2 * np.pi if plain or rng.random() < 0.85 else rng.uniform(0.8, 1.5) * np.pi
    pitch = arc / per_row
    row, place = np.divmod(np.arange(channels), per_row)
    angles = (place + row * rng.choice([0, 0.5]) + rng.normal(0, 0.04, channels)) * pitch + rng.uniform(0, 7)
    length_m = rng.uniform(0.14, 0.26) * (1.3 if kind == "torso" else 1) / rows**0.8
    heights_m = (row - (rows - 1) / 2) * length_m * rng.uniform(0.85, 1.05) + rng.uniform(0, 0.035)
    across, along, currents = _loop() if plain or rng.random() < 0.7 else _dipole()
    angle = angles[:, None] + across * min(pitch * rng.uniform(0.7, 1.2), 1.6)
    z_m = heights_m[:, None] + along * length_m
    half_x_m, half_y_m = np.array(_FORMER_HALF_AXES_M[kind]) + rng.uniform(0, 0.035) + rng.uniform(0, 0.01, 2)
    corners_m = np.stack([half_x_m * np.cos(angle), half_y_m * np.sin(angle), z_m], axis=-1)
    return Coil(corners_m, np.tile(currents, (channels, 1)), _mixing(corners_m.mean(1), rng))


def _row_odds(channels: int) -> tuple[float, float]:
    return (0.7, 0.3) if channels < 16 else (0.2, 0.8)


def _loop() -> tuple[NDArray[np.float64], ...]:
    """The corners of a unit element across and along the former, and the current between them."""
    sides = np.linspace(0, 4, _SEGMENTS + 1)
    square = np.array([-0.5, 0.5, 0.5, -0.5, -0.5, 0.5])
    return np.interp(sides, range(5), square[:-1]), np.interp(sides, range(5), square[1:]), np.ones(_SEGMENTS)


def _dipole() -> tuple[NDArray[np.float64], ...]:
    along = np.linspace(-0.65, 0.65, _SEGMENTS + 1)
    return np.zeros_like(along), along, np.sin(np.pi * (np.arange(_SEGMENTS) + 0.5) / _SEGMENTS)


def _mixing(centres_m: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.complex128]:
    """Neighbours couple by −30 to −11 dB, and farther elements by less."""
    count = len(centres_m)
    distance_m = np.linalg.norm(centres_m[:, None] - centres_m, axis=-1) + np.diag(np.full(count, np.inf))
    scatter = rng.normal(0, 0.5, (count, count))
    phases = rng.uniform(0, 2 * np.pi) + scatter + scatter.T
    coupling = rng.uniform(0.03, 0.28) * (distance_m.min() / distance_m) ** 2 * np.exp(1j * phases)
    gains = rng.lognormal(0, 0.12, count) * np.exp(2j * np.pi * rng.random(count))
    return np.asarray((np.eye(count) + coupling) * gains)
