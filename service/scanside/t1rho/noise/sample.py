"""Fits the voxels of some segments, and gives their residuals in one common unit."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.simd.cpu import Floats
from scanside.t1rho.fitter import Fitter
from scanside.t1rho.kernels.floor import floor_table, mean_magnitude
from scanside.t1rho.kernels.scaling import PEAK, SIGMA
from scanside.t1rho.noise.level import weighted_median
from scanside.t1rho.noise.segments import LENGTH, Segments, Variogram, crosses_an_edge, variogram
from scanside.t1rho.noise_model import UNKNOWN_NOISE, Noise
from scanside.t1rho.tiles import Stack, normalised

ITERATION_CAP = 30
"""For the sample's fits, whatever the options' own."""

# In the sample's unit. Keeps a wild voxel's squares within float32.
_BRIGHTEST = 1e6
# In σ². Tissue's curve falls by more than noise makes air's seem to, or is brighter than any floor.
_CLEAR_DECAY, _ABOVE_ANY_FLOOR = 12.0, 20.0**2
# In voxels: far enough for most noise to be independent; failing that, next door.
_ROUGH_LAGS = np.array([3, 1])


class Fitted(NamedTuple):
    """One model's fit of a sample. All but the residuals are `(LENGTH, segments)`."""

    residuals: Floats
    """`(images, LENGTH, segments)`. Complex images have their real parts, then their imaginary ones."""
    spare: Floats
    """Degrees of freedom. A parameter on a bound uses none."""
    energy: Floats
    """The curve's sum of squares. Unlike the signal's, it is independent of the residuals."""
    decay: Floats
    """The same about the curve's own mean."""


class Sample:
    """The voxels of some segments, fitted by least squares."""

    def __init__(
        self,
        stack: Stack,
        segments: Segments,
        fitter: Fitter,
        unit: float | None = None,
        noise: Noise = UNKNOWN_NOISE,
    ) -> None:
        """Signals are divided by `unit`; by default, by about the largest of them.

        If `noise`, that of the segments' voxels, has a floor, they are fitted above it.
        """
        self.segments, self._fitter, self._noise = segments, fitter, noise
        self.voxels = stack.positions(segments.grid_index)
        self.tile = normalised(stack.signals(self.voxels.ravel()))
        peaks = np.where(segments.on_grid, np.fmax(self.shaped(self.tile.scales[PEAK]), 0), 0)
        self.present = peaks > 0 if stack.mask is None else (peaks > 0) & stack.mask[segments.grid_index]
        """Whether each voxel is inside the mask, and has a finite signal that is not all zeros."""
        self.unit = unit or near_largest(peaks[self.present]) or 1.0
        self.peaks = np.minimum(peaks / np.float64(self.unit), _BRIGHTEST).astype(np.float32)
        self.signals = np.concatenate([self.shaped(part) * self.peaks for part in self.tile.parts])
        self.solutions = fitter.solve(self.tile, noise, cap=ITERATION_CAP)

    def shaped(self, rows: Floats) -> Floats:
        """Rows as long as the padded tile, as `(..., LENGTH, segments)`."""
        return rows[..., : self.tile.count].reshape(*rows.shape[:-1], *self.voxels.shape)

    def fitted(self, place: int) -> Fitted:
        """By the model at this place in the fitter's list."""
        model, best = self._fitter.models[place], self.solutions[place]
        columns = [column.astype(np.float32)[:, None] for column in model.columns(self._fitter.protocol)]
        decay = self.shaped(model.linearised(best.parameters, columns)[0]).astype(np.float32, copy=False)
        curves = np.concatenate([decay * (self.shaped(each) * self.peaks) for each in best.amplitudes])
        if self._noise.coils:
            sigmas = np.asarray(self._noise.sigma).reshape(self.voxels.shape) / np.float32(self.unit)
            raised = mean_magnitude(curves, sigmas * sigmas, floor_table(self._noise.coils))[0]
            # Voxels that the floor could not make determined keep their plain fit.
            costs = [np.square(self.signals - each).sum(axis=0) for each in (raised, curves)]
            curves = np.where(costs[0] < costs[1], raised, curves)
        low, high = (
            np.array(ends[1:], np.float32) for ends in model.solver_bounds(self._fitter.bounds[model])
        )
        inside = (low[:, None] < best.parameters) & (best.parameters < high[:, None])
        energy = np.einsum("ils,ils->ls", curves, curves)
        sums = curves.reshape(len(best.amplitudes), *decay.shape).sum(axis=1)
        spare = len(curves) - len(best.amplitudes) - self.shaped(inside.astype(np.float32).sum(axis=0))
        return Fitted(self.signals - curves, spare, energy, energy - np.square(sums).sum(axis=0) / len(decay))

    def rough_variance(self, fitted: Fitted) -> float:
        """σ² in the brighter voxels, whatever the share of air: good enough to tell tissue from air."""
        energies = np.minimum(fitted.energy * self.present, near_largest(fitted.energy[self.present]))
        for lag in _ROUGH_LAGS[:, None]:
            found = variogram(self.segments, self.signals, fitted.residuals, fitted.spare, self.present, lag)
            if np.count_nonzero(paired := found.freedom[0] > 0) >= LENGTH:
                variances = found.squares[0, paired] / found.freedom[0, paired]
                return weighted_median(variances, energies.sum(axis=0)[paired])
        # No voxel has neighbours, so misfit counts as noise. A χ²'s median is after Wilson and Hilferty.
        costs, spare = np.square(fitted.residuals[:, self.present]).sum(axis=0), fitted.spare[self.present]
        return weighted_median(costs / (spare * (1 - 2 / (9 * spare)) ** 3), energies[self.present])

    def tissue(self, fitted: Fitted, variance: float) -> NDArray[np.bool_]:
        """Which voxels stand clear of air of this σ², whatever its floor."""
        bright = fitted.energy > _ABOVE_ANY_FLOOR * len(self._fitter.protocol) * variance
        return self.present & (bright | (fitted.decay > _CLEAR_DECAY * variance))

    def residual_shares(self, place: int, tissue: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Each image's share in a typical residual of this model: 1 − leverage, scaled to sum to 1."""
        model, best = self._fitter.models[place], self.solutions[place]

        def typical(row: Floats) -> float:
            return float(np.median(self.shaped(row)[tissue]))

        decay, slopes = model.linearised(
            [*map(typical, best.parameters)], model.columns(self._fitter.protocol)
        )
        jacobian = np.array(np.broadcast_arrays(decay, *slopes))
        if self._noise.coils:
            snr = typical(best.amplitudes[0] * self.tile.scales[PEAK]) / typical(self.tile.scales[SIGMA])
            jacobian *= mean_magnitude(snr * decay, 1.0, floor_table(self._noise.coils))[1]
        basis = np.linalg.qr(jacobian.T).Q
        left: NDArray[np.float64] = 1 - np.square(basis).sum(axis=1)
        return left / float(left.sum())

    def variogram(self, fitted: Fitted, tissue: NDArray[np.bool_]) -> Variogram:
        """Of the residuals in `tissue`, but for the segments that cross the rim of some misfit."""
        tissue = tissue & ~crosses_an_edge(fitted.residuals, float(fitted.spare.mean()), tissue)
        return variogram(self.segments, self.signals, fitted.residuals, fitted.spare, tissue)


def near_largest(values: NDArray[np.floating]) -> float:
    """The largest but for a few wild voxels; 0 if there are none."""
    rank = len(values) - 1 - min(len(values) // 4, 2 * LENGTH)
    return float(np.partition(values, rank)[rank]) if len(values) else 0.0
