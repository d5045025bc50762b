"""Simulated joints with known truth, on which `rnls` is judged."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from scanside import fit_t1rho
from scanside.samples import PAPER_TSL_MS
from tests.t1rho.noisy import scanned

BONE, MUSCLE, FLUID, DEEP, SUPERFICIAL = range(5)
TSL_MS = {"mono": np.array([1.0, 10, 30, 60]), "biexp": np.array(PAPER_TSL_MS)}
MAIN_MAP = {"mono": "t1rho_ms", "biexp": "long_ms"}
_AMPLITUDE, _TIME_MS = np.array([0.15, 0.7, 1.15, 0.9, 1]), np.array([50.0, 30, 150, 35, 45])
_SHORT_MS, _LONG_FRACTION = 2.0, 0.75


@dataclass(frozen=True)
class Joint:
    """The truth, as volumes `(x, y, z)`."""

    amplitude: np.ndarray
    time_ms: np.ndarray
    cartilage: np.ndarray
    is_band_limited: bool = False
    """Whether zero-filling also blurs the anatomy, as a scanner's does."""

    @classmethod
    def of(cls, tissues):
        """Cartilage's time rises from deep to superficial, and all tissue has a smooth texture of 3 to 5%."""
        cartilage, rng = tissues >= DEEP, np.random.default_rng(7)

        def blurred(volume, width):
            return ndimage.gaussian_filter(volume.astype(float), (width, width, 0))

        graded = blurred(_TIME_MS[tissues] * cartilage, 1.2) / np.maximum(blurred(cartilage, 1.2), 1e-9)
        textures = [blurred(rng.standard_normal(tissues.shape), width) for width in (3, 5)]
        shading, spread = (each / each.std() for each in textures)
        time_ms = np.where(cartilage, graded, _TIME_MS[tissues]) * (1 + 0.03 * spread)
        return cls(_AMPLITUDE[tissues] * (1 + 0.05 * shading), time_ms, cartilage)

    def with_lesions(self, radius, shape="disc", rise=0.3):
        """Returns the joint with lesions along its cartilage, 28 voxels or more apart, and their voxels."""
        lesions, (x, y) = np.zeros_like(self.cartilage), np.indices(self.cartilage.shape[:2])
        for z in range(lesions.shape[2]):
            depth = ndimage.distance_transform_edt(self.cartilage[..., z])
            while depth.max() >= 2:
                dx, dy = (
                    a - b for a, b in zip((x, y), np.unravel_index(depth.argmax(), depth.shape), strict=True)
                )
                away = np.hypot(dx, dy) if shape == "disc" else np.maximum(np.abs(dx), np.abs(dy)) + 0.5
                lesions[..., z] |= (away <= radius) & self.cartilage[..., z]
                depth[np.hypot(dx, dy) < 28] = 0
        return replace(self, time_ms=self.time_ms * (1 + rise * lesions)), lesions

    def scan(self, model, snr, zero_fill, seed=0):
        """Magnitude images, whose σ is the brightest cartilage's amplitude over `snr`."""
        decay = np.exp(-TSL_MS[model] / self.time_ms[..., None])
        if model == "biexp":
            decay = _LONG_FRACTION * decay + (1 - _LONG_FRACTION) * np.exp(-TSL_MS[model] / _SHORT_MS)
        clean = 1000 * self.amplitude[..., None] * decay
        if self.is_band_limited:
            x, y = (np.abs(np.fft.fftfreq(length)) < 0.5 / zero_fill for length in clean.shape[:2])
            spectrum = np.fft.fft2(clean, axes=(0, 1)) * np.outer(x, y)[..., None, None]
            clean = np.fft.ifft2(spectrum, axes=(0, 1)).real
        return scanned(clean, 1000 / snr, 1, zero_fill, seed)


def arcs(slices):
    """A joint of two elliptical bones, whose cartilage is 5 to 9 voxels thick, with fluid between."""
    x, y, z = np.ogrid[:128, :80, :slices]
    tissues = np.where(np.abs(x - 64) + 0 * (y + z) < 44, FLUID, MUSCLE)
    for bone in (
        np.hypot((x - 64 - z) / 56, y / (32 + z % 3)) < 1,
        np.hypot((x - 60) / 70, (y - 80) / 29) + 0 * z < 1,
    ):
        depth = ndimage.distance_transform_edt(~bone, (1, 1, 1e3)) / (7 + 2 * np.sin(x / 17 + z))
        tissues = np.select([bone, depth <= 0.5, depth <= 1], [BONE, DEEP, SUPERFICIAL], tissues)
    return Joint.of(tissues)


def maps_of(images, model, **options):
    return fit_t1rho(images, TSL_MS[model], model=model, motion="none", **options).maps


def median_error(joint, found_ms):
    return np.median(np.abs(found_ms / joint.time_ms - 1)[joint.cartilage])


def contrast_kept(joint, estimate, radius, shape="disc"):
    """The lesions' mean rise in `estimate(joint)`, under the same noise, over their true rise."""
    diseased, lesions = joint.with_lesions(radius, shape)
    rise = np.log(estimate(diseased)[lesions] / estimate(joint)[lesions])
    return np.expm1(rise.mean()) / 0.3


def coverage(joint, maps, name, voxels):
    """The share of `voxels` whose truth is within 1.96 standard errors."""
    return np.mean((np.abs(maps[name] - joint.time_ms) <= 1.96 * maps[f"{name}_se"])[voxels])


def spots(images, time_ms, **options):
    """How many patches of 12 voxels or more are over 15% off in `rnls`'s map of even tissue."""
    off = np.abs(maps_of(images, "mono", **{"method": "rnls"} | options)["t1rho_ms"] / time_ms - 1) > 0.15
    patches, _ = ndimage.label(off, ndimage.generate_binary_structure(2, 1)[..., None] * [0, 1, 0])
    return np.count_nonzero(np.bincount(patches.ravel())[1:] >= 12)
