"""Fits the voxels of some segments, and gives their residuals in one common unit."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.simd.algebra import Vector
from scanside.runtime.simd.cpu import Floats, compiled, rows
from scanside.runtime.simd.language import Number, Rows, dot, read, sum_over_rows, total, where, write
from scanside.t1rho.fitter import Fitter
from scanside.t1rho.kernels.descent import blank_solution
from scanside.t1rho.kernels.floor import floor_table, mean_magnitude
from scanside.t1rho.kernels.scaling import PEAK, SIGMA, relative_variance
from scanside.t1rho.models import SignalModel
from scanside.t1rho.noise.segments import LENGTH, Segments
from scanside.t1rho.noise.variogram import Variogram, variogram
from scanside.t1rho.noise_model import UNKNOWN_NOISE, Noise
from scanside.t1rho.program import Signal
from scanside.t1rho.ranks import median, weighted_median
from scanside.t1rho.tiles import Stack

ITERATION_CAP = 30
"""For the sample's fits, whatever the options' own."""

# In the sample's unit. Keeps a wild voxel's squares within float32.
_BRIGHTEST = 1e6
# In σ². Tissue's curve falls by more than noise makes air's seem to, or is brighter than any floor.
_CLEAR_DECAY, _ABOVE_ANY_FLOOR = 12.0, 20.0**2
# In voxels: far enough for most noise to be independent; failing that, next door.
_ROUGH_LAGS = (3, 1)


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
        positions = segments.positions
        self.tile = stack.tile(positions.ravel())
        peaks = np.fmax(self.tile.scales[PEAK].reshape(positions.shape), 0) * segments.on_grid
        self.present = peaks > 0 if stack.inside is None else (peaks > 0) & stack.inside[positions]
        """Whether each voxel is inside the mask, and has a finite signal that is not all zeros."""
        self.unit = unit or near_largest(peaks[self.present]) or 1.0
        self.peaks = np.minimum(peaks / np.float64(self.unit), _BRIGHTEST).astype(np.float32)
        self.signals = np.concatenate(self.tile.parts).reshape(-1, *positions.shape)
        self.signals *= self.peaks
        self.solutions = fitter.solution_rows(self.tile, noise, cap=ITERATION_CAP)
        """Per model."""

    def fitted(self, place: int) -> Fitted:
        """By the model at this place in the fitter's list."""
        tile, (_, _, floor, per_model) = self.tile, self._fitter.tables(self._noise, ITERATION_CAP)
        images, found = len(self._fitter.protocol), rows(3 + len(self.signals), tile.count)
        residuals = (found[3 : 3 + images], found[3 + images :])[: len(tile.parts)]
        arrays = (tile.scales, tile.parts), self.peaks.reshape(1, -1), self.solutions[place], per_model[place]
        program = compiled(_residuals, model=self._fitter.models[place])
        program(found, residuals, *arrays, floor if self._noise.coils else ())
        shaped = found.reshape(-1, *self.peaks.shape)
        return Fitted(shaped[3:], *shaped[:3])

    def rough_variance(self, fitted: Fitted) -> float:
        """σ² in the brighter voxels, whatever the share of air: good enough to tell tissue from air."""
        energies = np.minimum(fitted.energy * self.present, near_largest(fitted.energy[self.present]))
        found = variogram(self.segments, self.signals, fitted.residuals, fitted.spare, self.present)
        for lag in _ROUGH_LAGS:
            squares, freedom = found.squares[lag - 1], found.freedom[lag - 1]
            if np.count_nonzero(paired := freedom > 0) >= LENGTH:
                return weighted_median(squares[paired] / freedom[paired], energies.sum(axis=0)[paired])
        # No voxel has neighbours, so misfit counts as noise. A χ²'s median is after Wilson and Hilferty.
        costs, spare = np.square(fitted.residuals[:, self.present]).sum(axis=0), fitted.spare[self.present]
        return weighted_median(costs / (spare * (1 - 2 / (9 * spare)) ** 3), energies[self.present])

    def tissue(self, fitted: Fitted, variance: float) -> NDArray[np.bool_]:
        """Which voxels stand clear of air of this σ², whatever its floor."""
        bright = fitted.energy > _ABOVE_ANY_FLOOR * len(self._fitter.protocol) * variance
        return np.asarray(self.present & (bright | (fitted.decay > _CLEAR_DECAY * variance)))

    def residual_shares(self, place: int, tissue: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Each image's share in a typical residual of this model: 1 − leverage, scaled to sum to 1.

        For magnitudes.
        """
        model, scales, chosen = self._fitter.models[place], self.tile.scales, tissue.ravel()
        amplitude, *parameters = self.solutions[place][: model.unknowns]
        jacobian = model.jacobian([median(row[chosen]) for row in parameters], self._fitter.protocol)
        if self._noise.coils:
            snr = median((amplitude * scales[PEAK])[chosen]) / median(scales[SIGMA][chosen])
            jacobian *= mean_magnitude(snr * jacobian[0], 1.0, floor_table(self._noise.coils))[1]
        basis = np.linalg.qr(jacobian.T).Q
        left: NDArray[np.float64] = 1 - np.square(basis).sum(axis=1)
        return left / float(left.sum())

    def variogram(self, fitted: Fitted, tissue: NDArray[np.bool_]) -> Variogram:
        """Of the residuals in `tissue`, but for the segments that cross the rim of some misfit."""
        arrays = self.signals, fitted.residuals, fitted.spare, tissue
        return variogram(self.segments, *arrays, without_edges=True).paired()


def near_largest(values: NDArray[np.floating]) -> float:
    """The largest but for a few wild voxels; 0 if there are none."""
    if not values.size:
        return 0.0
    rank, values = values.size - 1 - min(values.size // 4, 2 * LENGTH), values.copy()
    values.partition(rank)
    return float(values[rank])


def _residuals(
    out: Rows,
    residuals: tuple[Rows, ...],
    signal: Signal,
    peaks: Rows,
    solution: Rows,
    tables: tuple[tuple[Rows, ...], Rows],
    floor: Rows | tuple[()],
    *,
    model: SignalModel,
) -> None:
    """The program that writes a voxel's `Fitted`: its `residuals`, and the other three to `out`."""
    (scales, parts), (columns, bounds), peak = signal, tables, peaks[0]
    best = read(solution, blank_solution(model, len(parts)))

    def plain(image: Number) -> Vector:
        decay = model.linearised(best.parameters, [column[image] for column in columns])[0]
        return tuple(amplitude * decay for amplitude in best.amplitudes)

    def raised(image: Number) -> Vector:
        return mean_magnitude(plain(image)[0], relative_variance(scales[SIGMA], scales[PEAK]), floor)[:1]

    def costs(image: Number) -> Vector:
        gaps = [parts[0][image] - curve(image)[0] for curve in (raised, plain)]
        return tuple(gap * gap for gap in gaps)

    # Voxels that the floor could not make determined keep their plain fit.
    has_floor = not isinstance(floor, tuple)
    with_floor, without = sum_over_rows(parts[0], costs, (0.0, 0.0)) if has_floor else (0, 0)

    def terms(image: Number) -> Vector:
        curves = where(with_floor < without, raised(image), plain(image)) if has_floor else plain(image)
        for left, part, curve in zip(residuals, parts, curves, strict=True):
            left[image] = peak * (part[image] - curve)
        return (1.0, dot(curves, curves), *curves)

    images, energy, *sums = sum_over_rows(parts[0], terms, (0.0,) * (2 + len(parts)))
    low, high = read(bounds, (best.parameters,) * 2)
    ends = zip(best.parameters, low, high, strict=True)
    free = total(where((value > below) & (value < above), 1.0, 0.0) for value, below, above in ends)
    decay = energy - dot(sums, sums) / images
    write(out, (len(parts) * (images - 1) - free, peak * peak * energy, peak * peak * decay))
