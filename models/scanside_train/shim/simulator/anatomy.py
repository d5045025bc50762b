"""Random heads and torsos of rounded shapes. Axes: x left to right, y back to front, z foot to head."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.constants import epsilon_0
from scipy.spatial.transform import Rotation
from torch import Tensor

FREQUENCY_HZ_PER_T = 42.577e6

# Typical relative permittivity and conductivity (S/m): at 300 MHz for the head, at 128 MHz for the torso.
_TISSUES = {
    "air": (1, 0),
    "scalp": (42, 0.5),
    "skull": (18, 0.15),
    "fluid": (73, 2.2),
    "grey matter": (61, 0.8),
    "white matter": (44, 0.41),
    "muscle": (60, 0.74),
    "fat": (9, 0.06),
    "lung": (29, 0.32),
    "heart": (80, 0.9),
    "liver": (64, 0.51),
}
_ORGANS = {
    # Tissue, centre and half-axes in mm, and exponent (2 is an ellipsoid). Each covers those before it.
    "head": [
        ("muscle", (0, -12, -72), (52, 54, 58), 3.0),
        ("muscle", (0, 38, -42), (56, 52, 56), 2.4),
        ("scalp", (0, 0, 22), (77, 97, 78), 2.3),
        ("skull", (0, 0, 25), (72, 92, 70), 2.3),
        ("grey matter", (0, 0, 28), (67, 86, 61), 2.3),
        ("grey matter", (0, -35, -25), (48, 36, 28), 2.0),
        ("white matter", (0, 0, 32), (50, 68, 42), 2.3),
        ("fluid", (0, 0, 28), (14, 32, 12), 2.0),
        ("air", (0, 58, -28), (18, 24, 16), 2.0),
    ],
    "torso": [
        ("fat", (0, 0, 0), (172, 116, 220), 2.9),
        ("muscle", (0, 0, 0), (158, 102, 215), 2.9),
        ("liver", (40, 10, -70), (85, 70, 60), 2.0),
        ("lung", (72, -5, 65), (52, 68, 95), 2.3),
        ("lung", (-72, -5, 65), (52, 68, 95), 2.3),
        ("heart", (-18, 28, 25), (52, 44, 52), 2.0),
    ],
}


@dataclass(frozen=True)
class Body:
    """Organs as superellipsoids, Σ |(r − centre) / half axis|^exponent < 1, each covering those before it.

    The arrays have a row per organ, but for `rotation`, `(3, 3)`, which turns the whole body.
    """

    frequency_hz: float
    organ_permittivity: NDArray[np.complex128]
    centres_m: NDArray[np.float64]
    half_axes_m: NDArray[np.float64]
    exponents: NDArray[np.float64]
    rotation: NDArray[np.float64]

    @property
    def half_size_m(self) -> NDArray[np.float64]:
        """The half sides, `(3,)`, of a box around the origin that holds the body, by dual norms."""
        dual = (self.exponents / (self.exponents - 1))[:, None]
        turned = np.abs(self.rotation * self.half_axes_m[:, None]) ** dual[..., None]
        reach = np.abs(self.centres_m @ self.rotation.T) + turned.sum(-1) ** (1 / dual)
        return np.asarray(reach.max(0))

    def permittivity(self, points_m: Tensor) -> Tensor:
        """Returns the complex relative permittivity εr − iσ / ωε₀ at points `(..., 3)`; 1 in air."""
        upright = (points_m @ points_m.new_tensor(self.rotation)).movedim(-1, 0).contiguous()
        values = torch.ones_like(upright[0], dtype=torch.complex64)
        for value, centre, half_axes, exponent in zip(
            self.organ_permittivity, self.centres_m, self.half_axes_m, self.exponents, strict=True
        ):
            distances = [(upright[axis] - centre[axis]).abs() / half_axes[axis] for axis in range(3)]
            values.masked_fill_(torch.stack(distances).pow(exponent).sum(0) < 1, complex(value))
        return values


def random_body(kind: str, field_t: float, rng: np.random.Generator) -> Body:
    """Returns a `head` or `torso` of random size, pose and tissue properties, for a field in tesla."""
    tissues, centres_mm, half_axes_mm, exponents = (np.array(row) for row in zip(*_ORGANS[kind], strict=True))
    frequency_hz = field_t * FREQUENCY_HZ_PER_T
    permittivity, conductivity = np.array([_TISSUES[tissue] for tissue in tissues]).T
    permittivity = 1 + (permittivity - 1) * rng.uniform(0.85, 1.15) * rng.uniform(0.9, 1.1, len(tissues))
    conductivity = conductivity * rng.uniform(0.75, 1.25) * rng.uniform(0.85, 1.15, len(tissues))
    metres_per_mm = 1e-3 * rng.uniform(0.9, 1.08) * rng.uniform(0.94, 1.06, 3)
    nod_roll_turn_deg = rng.normal(0, (8, 4, 6) if kind == "head" else (2, 2, 4))
    return Body(
        frequency_hz,
        permittivity - 1j * conductivity / (2 * np.pi * frequency_hz * epsilon_0),
        (centres_mm + rng.normal(0, 1.5, centres_mm.shape)) * metres_per_mm,
        half_axes_mm * rng.uniform(0.97, 1.03, half_axes_mm.shape) * metres_per_mm,
        exponents * rng.uniform(0.92, 1.08),
        Rotation.from_euler("xyz", nod_roll_turn_deg, degrees=True).as_matrix(),
    )
