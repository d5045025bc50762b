"""Fits a stack block by block: pools the signals of its tissue, and then makes the usual fit of those."""

import math

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.run import Run
from scanside.runtime.simd.cpu import Floats
from scanside.t1rho.fitter import Fitter
from scanside.t1rho.kernels.reporting import air_energy
from scanside.t1rho.kernels.scaling import ENERGY, NOISE_SHARE, PEAK
from scanside.t1rho.map_names import EFFECTIVE_NEIGHBOURS
from scanside.t1rho.models.preparations import model_for
from scanside.t1rho.neighbours.blocks import CELL, SIDE, Box, blocks, cover
from scanside.t1rho.neighbours.inputs import signal_basis
from scanside.t1rho.neighbours.network import Block, Chooser
from scanside.t1rho.noise_model import Noise
from scanside.t1rho.tiles import TILE_VOXELS, FlatMaps, Stack, normalised

# What blurring costs against noise, of the main time and of all else. A model with more parameters is moved
# further by noise, so there the same blur matters less.
_CAUTION_FOR_ONE_PARAMETER, _CAUTION_FOR_SEVERAL = (0.25, 1.0), (0.05, 0.5)
# In σ. The network has seen nothing brighter, and such a voxel has nothing to gain from pooling.
_BRIGHTEST = 1500.0
# A cell is tissue if its mean energy is over air's most, or that of one voxel is this many times over.
_SURELY_TISSUE = 3.0
# Slices lie across the last axis, unless another's voxels are this many times longer.
_THICKER = 1.2
_NETWORK_BYTES_PER_VOXEL = 1400


def block_bytes(shape: tuple[int, ...], threads: int) -> int:
    """About the most memory that the blocks in hand take, for images of this shape."""
    voxels = min(threads * (SIDE + 6 * CELL) ** 2, 2 * math.prod(shape[:-1]))
    return voxels * (_NETWORK_BYTES_PER_VOXEL + 32 * shape[-1])


class PooledFit:
    """One stack's fit with the spatial penalty. Its grid is `(slices, x, y)`, however the slices lie."""

    def __init__(
        self, stack: Stack, fitter: Fitter, noise: Noise, voxel_mm: tuple[float, ...] | None
    ) -> None:
        self._stack, self._fitter, self._noise = stack, fitter, noise
        self._basis = signal_basis(np.array(model_for(fitter.protocol).columns(fitter.protocol)))
        x_mm, y_mm, z_mm = voxel_mm if voxel_mm and math.prod(stack.shape[2:]) > 1 else (1, 1, 1)
        across = int(np.argmax([x_mm, y_mm, _THICKER * z_mm]))
        plane = [axis for axis in range(3) if axis != across]
        self._shape = tuple((*stack.shape, 1)[axis] for axis in (across, *plane))
        self._steps = np.append(stack.steps, 0)[[across, *plane]]
        correlation = np.eye(2)[[0, 0]] if noise.correlation is None else noise.correlation[plane]
        is_simple = all(len(model.parameters) == 1 for model in fitter.models)
        caution = _CAUTION_FOR_ONE_PARAMETER if is_simple else _CAUTION_FOR_SEVERAL
        self.chooser = Chooser(correlation, caution, fitter.options.spatial_weight)

    def maps(self, run: Run) -> FlatMaps:
        """Returns the maps, with that of the effective neighbours."""
        stack, fitter = self._stack, self._fitter
        maps = FlatMaps(stack, (*fitter.names, EFFECTIVE_NEIGHBOURS), fitter.codes)
        if stack.inside is not None:
            run.map(maps.to_fit, stack.spans_of(16 * TILE_VOXELS))
        run.map(lambda block: self._fit_block(*block, maps, run), blocks(self._shape))
        return maps

    def _fit_block(self, slices: slice, box: Box, maps: FlatMaps, run: Run) -> None:
        region = box.grown(self.chooser.halo, self._shape[1:])
        z, x, y = (step * at for step, at in zip(self._steps, np.ogrid[slices, *region.slices], strict=True))
        positions, core = z + x + y, box.within(region)
        inside = (
            np.ones(positions.shape, bool) if self._stack.inside is None else self._stack.inside[positions]
        )
        wanted = np.zeros_like(inside)
        wanted[:, *core.slices] = inside[:, *core.slices]
        if not (chosen := np.flatnonzero(wanted)).size:
            return
        block = self._pooled(positions, inside, core, run)
        means = block.means.reshape(len(block.means), -1)
        for part in np.array_split(chosen, -(-len(chosen) // TILE_VOXELS)):
            run.check()
            voxels, shares = positions.take(part), block.shares.take(part)
            found = self._fit(voxels, means.take(part, 1), shares * np.square(1 + block.doubts.take(part)))
            neighbours = np.where(np.isnan(found[0]), np.nan, 1 / shares)
            maps.store(voxels, np.insert(found, len(self._fitter.names), neighbours, 0))

    def _pooled(self, positions: NDArray[np.intp], inside: NDArray[np.bool_], core: Box, run: Run) -> Block:
        """Pools the tissue in the `core`. Air and unusable voxels keep their own signal."""
        # A complex voxel is turned to its own phase, so that its real part holds the signal.
        (scaled, *_), scales, count = self._stack.tile(positions.ravel())
        scaled = scaled[:, :count].reshape(-1, *inside.shape)
        peaks, energy = (np.nan_to_num(scales[row, :count]).reshape(inside.shape) for row in (PEAK, ENERGY))
        with np.errstate(all="ignore"):  # Where σ is 0 or unknown, no voxel is usable.
            snr = peaks / self._noise.as_map().at(positions.ravel()).reshape(inside.shape)
        usable = inside & (peaks > 0) & (snr < _BRIGHTEST)
        snr, signals, present = np.where(usable, snr, 0), scaled * peaks, usable.astype(np.float32)
        components = np.tensordot(self._basis, scaled, 1) * snr
        block = Block(signals, components, present, *map(np.empty_like, (signals, present, present)))

        cells = _tissue_cells(energy * snr * snr, present, air_energy(len(signals), self._noise.coils or 1))
        cells &= math.prod(self._shape[1:]) > 1
        for box in cover(np.logical_or.reduce(cells), core, self.chooser.halo, inside.shape[1:]):
            run.check()
            self.chooser.pool(block, box)
        _, width, height = inside.shape
        alone = ~(usable & cells[:, np.arange(width)[:, None] // CELL, np.arange(height) // CELL])
        for pooled, own in ((block.means, signals), (block.shares, 1), (block.doubts, 0)):
            np.copyto(pooled, own, where=alone)
        return block

    def _fit(self, voxels: NDArray[np.intp], means: Floats, variance_left: Floats) -> Floats:
        """Fits the voxels' decays to their pooled `means`, and their amplitudes to their own signals."""
        own, noise, count = self._stack.tile(voxels), self._noise.at(voxels), len(voxels)
        if not noise.is_present:
            return self._fitter.fit(own, noise)
        pooled = normalised(means.T)
        # Errors are worked out at the voxel's own amplitude, but it is the mean's that sets them.
        with np.errstate(all="ignore"):
            gain = np.einsum("iv,iv->v", own.parts[0], pooled.parts[0]) / pooled.scales[ENERGY]
            gain *= own.scales[PEAK] / pooled.scales[PEAK]
        own.scales[NOISE_SHARE, :count] = variance_left * np.square(np.nan_to_num(gain[:count], nan=1))
        pooled.scales[NOISE_SHARE, :count] = variance_left
        return self._fitter.fit(own, noise, pooled)


def _tissue_cells(energy: Floats, usable: Floats, air: float) -> NDArray[np.bool_]:
    """Marks the cells of each slice that hold more than noise. `energy` is Σ signal² / σ², 0 if unusable."""

    def by_cell(operation: np.ufunc, values: Floats) -> Floats:
        for axis in (2, 1):
            values = operation.reduceat(values, np.arange(0, values.shape[axis], CELL), axis)
        return values

    bright = by_cell(np.maximum, energy) > _SURELY_TISSUE * air
    return bright | (by_cell(np.add, energy) > air * by_cell(np.add, usable))
