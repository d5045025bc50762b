"""Seeded synthetic inputs with known truth, for the demo, the console's samples and `scanside doctor`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

PAPER_TSL_MS = (0.05, 0.6, 1.6, 6.0, 16.0, 36.0)

# Label, proton density and T1ρ in ms: round figures in the range of knee tissues at 3 T.
_MUSCLE, _BONE, _CARTILAGE, _LESION, _FLUID = range(1, 6)
_AMPLITUDE = np.array([0, 700, 450, 1000, 1000, 1100], np.float32)
_T1RHO_MS = np.array([np.nan, 30, 80, 42, 62, 160], np.float32)

_WAVENUMBER_PER_M = 44 - 13j  # Brain at 298 MHz.
_HEAD_RADII_M = (0.078, 0.098, 0.075)
_COIL_RADIUS_M = 0.14
_HEAD_VIEW_M = np.array([0.22, 0.22, 0.1])


@dataclass(frozen=True)
class KneeSample:
    """Magnitude `images` of shape `(x, y, z, times)`, with maps of shape `(x, y, z)`."""

    images: NDArray[np.float32]
    tsl_ms: tuple[float, ...]
    labels: NDArray[np.uint8]
    """0 air, 1 muscle, 2 bone, 3 cartilage, 4 a cartilage lesion, 5 fluid."""
    t1rho_ms: NDArray[np.float32]
    """The truth; NaN in air."""


@dataclass(frozen=True)
class HeadSample:
    """Complex `b1` of shape `(x, y, z, channels)`, sized as if in nT/V, with maps of shape `(x, y, z)`."""

    b1: NDArray[np.complex64]
    mask: NDArray[np.bool_]
    b0_hz: NDArray[np.float32]
    """The off-resonance, which peaks above the sinuses."""
    affine: NDArray[np.float64]
    """From a voxel's index to RAS mm, with the head at the isocentre."""


def knee(
    shape: tuple[int, int, int] = (192, 192, 8),
    tsl_ms: tuple[float, ...] = PAPER_TSL_MS,
    noise: float = 0.02,
    seed: int = 0,
) -> KneeSample:
    """Magnitude images of a mono-exponential knee, with `noise` as a fraction of cartilage's signal."""
    x, y, z = _axes(shape)
    labels = np.zeros(shape, np.uint8)
    leg = np.abs(x) < 0.66 + 0.08 * np.cos(3 * y) - 0.1 * z**2
    femur = np.hypot(x / 0.46, (y - 0.36) / 0.33) + 0.15 * z**2
    tibia = np.hypot(x / 0.5, (y + 0.3) / 0.22) + 0.15 * z**2
    shafts = (np.abs(x) < 0.24) & (np.abs(y - 0.03) > 0.3)
    cartilage = ((femur < 1.13) & (y < 0.4)) | ((tibia < 1.2) & (y > -0.26))
    for label, region in (
        (_MUSCLE, leg),
        (_FLUID, np.hypot((np.abs(x) - 0.4) / 0.16, y / 0.09) < 1),
        (_CARTILAGE, cartilage),
        (_LESION, cartilage & (np.hypot(x - 0.2, y - 0.06) < 0.09)),
        (_BONE, (femur < 1) | (tibia < 1) | shafts),
    ):
        labels[np.broadcast_to(region, shape)] = label

    decay = np.exp(-np.array(tsl_ms, np.float32) / _T1RHO_MS[:, None])
    clean = np.nan_to_num(_AMPLITUDE[:, None] * decay)[labels]
    rng = np.random.default_rng(seed)
    real, imaginary = noise * _AMPLITUDE[_CARTILAGE] * rng.standard_normal((2, *clean.shape), np.float32)
    return KneeSample(np.hypot(clean + real, imaginary), tsl_ms, labels, _T1RHO_MS[labels])


def head(
    shape: tuple[int, int, int] = (64, 64, 12), channels: int = 8, noise: float = 0.01, seed: int = 0
) -> HeadSample:
    """B1+ maps of a ring of elements around a head at 7 T: damped waves, a likeness and no field solution."""
    x, y, z = (axis[..., None] * half for axis, half in zip(_axes(shape), _HEAD_VIEW_M / 2, strict=True))
    across, along, up = _HEAD_RADII_M
    mask = (x / across) ** 2 + (y / along) ** 2 + (z / up) ** 2 < 1
    rng = np.random.default_rng(seed)
    element = _COIL_RADIUS_M * np.exp(2j * np.pi * (np.arange(channels) + 0.5) / channels)
    offset = x + 1j * y - element
    distance = np.hypot(np.abs(offset), z - 0.025 * (-1) ** np.arange(channels))
    gain = rng.uniform(0.8, 1.2, channels) * np.exp(2j * np.pi * rng.random(channels))
    b1 = gain * offset / distance * np.exp(-1j * _WAVENUMBER_PER_M * distance) * mask
    b1 *= 10 / np.abs(b1[mask[..., 0]]).mean()
    b1 += 10 * noise * (rng.standard_normal(b1.shape) + 1j * rng.standard_normal(b1.shape))
    b0_hz = 200 * np.exp(-(x**2 + (y - 0.055) ** 2 + (z + 0.035) ** 2) / 0.03**2)
    affine = np.diag([*(1000 * _HEAD_VIEW_M / shape), 1])
    affine[:3, 3] = [1000 * axis.flat[0] for axis in (x, y, z)]
    return HeadSample(b1.astype(np.complex64), mask[..., 0], b0_hz[..., 0].astype(np.float32), affine)


def _axes(shape: tuple[int, int, int]) -> tuple[NDArray[np.float64], ...]:
    """Voxel centres between -1 and 1, as open grids."""
    return np.ix_(*((2 * np.arange(length) + 1) / length - 1 for length in shape))
