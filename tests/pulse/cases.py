"""Made-up heads for pulses, and what an independent simulation says of a result."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from scanside import design_pulse
from tests.formats.scans import npz
from tests.pulse.bloch import flip_deg, positions_of
from tests.shim.cases import ring_maps


class Head(NamedTuple):
    """`b1` is in µT/V."""

    b1: np.ndarray
    mask: np.ndarray
    affine: np.ndarray
    b0_hz: np.ndarray

    def design(self, **options):
        return design_pulse(npz(**self._asdict()), **{"b1_unit": "uT/V", "gradient_axes": "RAS"} | options)

    def flips(self, result, pulses):
        """Each pulse's voxels' flip angles."""
        regions = (
            self.mask & np.isin(np.arange(self.mask.shape[2]), pulse.slices) for pulse in result.pulses
        )
        return [
            flip_deg(samples, 1e-6 * self.b1[region], positions_of(region, self.affine), self.b0_hz[region])
            for samples, region in zip(pulses, regions, strict=True)
        ]


def head(seed=0, channels=8, size=14, slices=4, oblique=False, b0_hz=120.0):
    b1, mask = ring_maps(seed, channels, size, slices)
    affine = np.diag([200 / size, 200 / size, 12, 1])
    affine[:3, 3] = (-90, -70, 20)
    if oblique:
        affine[:3] = Rotation.from_euler("xyz", (25, -40, 15), degrees=True).as_matrix() @ affine[:3]
    x, y, z = np.indices(mask.shape) / np.reshape(mask.shape, (3, 1, 1, 1))
    return Head(0.02 * b1, mask, affine, b0_hz * (np.sin(4 * x + z) * y - 0.2))


def nrmse(flips, target):
    return np.sqrt(np.mean((np.concatenate(flips) / target - 1) ** 2))
