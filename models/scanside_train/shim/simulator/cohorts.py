"""Simulated subjects, with the faults of measured maps."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from scanside.ptx.baseline import estimate_baseline
from scanside_train.shim.simulator.anatomy import Body, random_body
from scanside_train.shim.simulator.coils import Coil, random_coil
from scanside_train.shim.simulator.fields import FieldSolver, grid_points, wavenumber
from scanside_train.shim.subjects import Subject

_COMMON_CHANNELS = [8, 8, 16]
_BODIES = [("head", 7.0), ("head", 7.0), ("head", 9.4), ("head", 7.0), ("torso", 3.0), ("head", 7.0)]
_UNCOMMON_CHANNELS = [2, 4, 12, 32, 8]
COILS_PER_BODY = len(_COMMON_CHANNELS) + 1
_VOXEL_MM = {"head": 5.0, "torso": 9.0}


def varied_cohort(bodies: int, seed: int, device: torch.device, cells: int) -> Iterator[Subject]:
    """Yields heads at 7 and 9.4 T and torsos at 3 T, each in four coils and solved on about `cells` cells."""
    for index in range(bodies):
        rng = np.random.default_rng([seed, index])
        kind, field_t = _BODIES[index % len(_BODIES)]
        scanner = _Scanner(random_body(kind, field_t, rng), _VOXEL_MM[kind], cells, device)
        for channels in (*_COMMON_CHANNELS, _UNCOMMON_CHANNELS[index % len(_UNCOMMON_CHANNELS)]):
            yield scanner.measure(f"{kind}-{index}", random_coil(kind, channels, rng), rng)


def one_coil_cohort(heads: int, seed: int, device: torch.device, cells: int) -> Iterator[Subject]:
    """Yields heads at 7 T in the same 8-channel coil, as a site has them, in sagittal slices at 4 mm."""
    coil = random_coil("head", 8, np.random.default_rng(seed), plain=True)
    for index in range(heads):
        rng = np.random.default_rng([seed, index, 1])
        scanner = _Scanner(random_body("head", 7.0, rng), 4.0, cells, device)
        axial = scanner.measure(f"head-{index}", coil, rng)
        yield replace(axial, b1=axial.b1.swapaxes(0, 2), mask=axial.mask.swapaxes(0, 2))


class _Scanner:
    def __init__(self, body: Body, voxel_mm: float, cells: int, device: torch.device) -> None:
        self._voxel_mm, self._k = voxel_mm, wavenumber(body.frequency_hz)
        self._axes_m = [np.arange(-half, half, voxel_mm * 1e-3) for half in body.half_size_m]
        self._tissue = (body.permittivity(grid_points(self._axes_m, device)) != 1).cpu().numpy()
        cell_m = 1e-3 * voxel_mm * (self._tissue.sum() / cells) ** (1 / 3)
        self._solver = FieldSolver(body.permittivity, body.half_size_m, cell_m, body.frequency_hz, device)

    def measure(self, name: str, coil: Coil, rng: np.random.Generator) -> Subject:
        source = partial(coil.moved(rng.normal(0, (0.003, 0.004, 0.008))).potential, k=self._k)
        maps = self._solver.b1_plus(source, self._axes_m).cpu().numpy()
        strength = np.linalg.norm(maps, axis=-1)
        # Mapping fails where the field is weak, and saturates beside the elements.
        mask = self._tissue & (strength > rng.uniform(0.15, 0.35) * np.median(strength[self._tissue]))
        voxels = maps[mask]
        size = np.abs(voxels)
        voxels *= np.minimum(1, np.percentile(size, rng.uniform(98.5, 100)) / size)
        sigma = size.mean() * np.exp(rng.uniform(np.log(0.01), np.log(0.08)))
        voxels += sigma * (rng.normal(size=size.shape) + 1j * rng.normal(size=size.shape))
        b1 = np.zeros(maps.shape, np.complex64)
        b1[mask] = voxels
        return Subject(name, b1, mask, estimate_baseline(b1, mask), (self._voxel_mm,) * 3)
