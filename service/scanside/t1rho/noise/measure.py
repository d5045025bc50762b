"""The noise's correlation and level, from the variogram of a sample's residuals."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.simd.cpu import compiled, padded, table
from scanside.runtime.simd.language import Number, Rows, clip, sum_over_rows
from scanside.t1rho.kernels.floor import floor_power, floor_table
from scanside.t1rho.noise.correlation import WHITE, fit_correlation, independent_lags
from scanside.t1rho.noise.level import Estimates, Field, local_means, typical, variance_map, varies
from scanside.t1rho.noise.segments import LENGTH, Integers, in_plane
from scanside.t1rho.noise.variogram import LAGS, Variogram
from scanside.t1rho.ranks import median

# Some of any misfit changes within a few voxels, and passes for noise. A segment counts half when its misfit
# is this many times σ², or twice the usual misfit if that is more.
_TOLERATED_MISFIT = 10.0
# Segments with this many times the median's scatter cross an edge, and have no say in the correlation. Short
# ones scatter more by chance, so the second over their degrees of freedom is added.
_ROUGH, _ROUGH_IF_SHORT = 5.0, 40.0
_FLOOR_ROUNDS, _FAR_ABOVE_FLOOR = 3, 1e4


class Level(NamedTuple):
    """The noise over the images' grid: σ², in the square of the sample's unit, and its correlation."""

    typical: float
    """The median over the tissue."""
    field: Field | None = None
    """None where it is the same everywhere."""
    correlation: NDArray[np.float64] | None = None
    """`(axes, REACH + 1)`: ρ along each axis. None for white noise."""

    def at(self, index: Integers) -> NDArray[np.float32]:
        """At an index into the grid, `(axes, ...)`."""
        return (
            np.full(index[0].shape, self.typical, np.float32) if self.field is None else self.field.at(index)
        )

    def scaled(self, factor: float) -> "Level":
        """With σ² this many times as large."""
        field = self.field and self.field._replace(values=self.field.values * np.float32(factor))
        return Level(factor * self.typical, field, self.correlation)


class Measurement:
    """What a variogram says of the noise. It has nothing to say unless `is_usable`."""

    def __init__(
        self, found: Variogram, shape: tuple[int, ...], rough_variance: float, density: float
    ) -> None:
        """`found` is `paired`. `density` is how often the sample holds a voxel of the tissue, on average."""
        self._found, self._shape, self._plane = found, shape, in_plane(shape)
        self._squares = found.squares.astype(np.float64)
        self._correlation = np.array([WHITE] * len(shape))
        is_in_plane = (found.axes == self._plane[0]) | (found.axes == self._plane[-1])
        self.is_usable = np.count_nonzero(is_in_plane & (self._squares[0] > 0)) >= LENGTH
        if not self.is_usable:
            return
        tolerated = max(_TOLERATED_MISFIT * rough_variance, 2 * median(found.repeating), 1e-30)
        self._trust = 1 / (1 + np.square(found.repeating.astype(np.float64) / tolerated))
        for axis in self._plane:
            self._correlation[axis] = fit_correlation(*self._summed(axis, self._squares, 1 + density))
        # Segments that cross or lie side by side share their noise, the more so the more it is correlated.
        self._overlap = 1 + density * math.sqrt(math.prod(2 * np.square(self._correlation).sum(axis=1) - 1))

        # Each segment gives σ² at the shortest lags at which the noise along its axis is nearly independent.
        use = np.zeros((len(LAGS), len(shape)))
        for axis in self._plane:
            use[independent_lags(self._correlation[axis]), axis] = 1
        squares = (use.take(found.axes, axis=1) * self._squares).sum(axis=0)
        self._kept = squares > 0
        self.is_usable = np.count_nonzero(self._kept) >= LENGTH
        expected = ((use * (1 - self._correlation.T[LAGS])).take(found.axes, axis=1) * found.freedom).sum(
            axis=0
        )
        self._variances = squares[self._kept] / expected[self._kept]
        self._weights = (expected * self._trust)[self._kept]

    @property
    def is_plain(self) -> bool:
        """Whether the noise is white in the plane and the same everywhere, so that a small sample will do."""
        return not self._correlation[:, 1].any() and not self._varies

    def level(self) -> Level:
        """The variance of the images' values, which is σ² if they have no floor."""
        return self._smoothed(self._variances, uneven=self._varies)

    def level_above_floor(self, coils: float, shares: NDArray[np.float64]) -> Level:
        """σ² of magnitudes, whose variance falls from σ² to about half of that at the floor.

        `shares` are those of each image's noise in the residuals, and sum to 1.
        """
        (images, count), tables = self._found.power.shape, (table(*shares), table(*floor_table(coils)))
        rows = np.ones((1 + images, padded(count)), np.float32)
        rows[1:, :count] = np.minimum(self._found.power / self._nearby, 1e30)
        for _ in range(_FLOOR_ROUNDS):
            compiled(_lowering)(rows[:1], rows[1:], table(coils), *tables)
        variances = self._variances / rows[0, :count][self._kept]
        return self._smoothed(variances, uneven=varies(self._estimates(variances), self._plane))

    def _along_every_axis(self) -> NDArray[np.float64] | None:
        correlation = self._correlation.copy()
        for axis in set(np.bincount(self._found.axes).nonzero()[0].tolist()) - set(self._plane):
            # There may be few slices, so the level at which the variogram ends comes from the plane.
            summed = self._summed(axis, self._squares / self._nearby, self._overlap)
            correlation[axis] = fit_correlation(*summed, in_sigmas=True)
        return correlation if correlation[:, 1].any() else None

    @cached_property
    def _varies(self) -> bool:
        return varies(self._estimates(self._variances), self._plane)

    @cached_property
    def _nearby(self) -> NDArray[np.float64]:
        """Roughly, the variance of the images' values around each segment."""
        if not self._varies:
            return np.full(len(self._kept), typical(self._variances, self._weights))
        return local_means(self._estimates(self._variances), self._found.centres, self._plane)

    def _summed(
        self, axis: int, squares: NDArray[np.float64], overlap: float
    ) -> tuple[NDArray[np.float64], ...]:
        """The squares and their degrees of freedom per lag, along `axis`, with shared noise counted once."""
        along = self._found.axes == axis
        squares, freedom = squares.compress(along, axis=1), self._found.freedom.compress(along, axis=1)
        summed = freedom.sum(axis=0)
        scatter = squares.sum(axis=0) / summed
        most = median(scatter) * (_ROUGH + _ROUGH_IF_SHORT / summed) if scatter.size else 0
        weights = self._trust[along] * (scatter <= most) / overlap
        return squares @ weights, freedom @ weights

    def _estimates(self, variances: NDArray[np.float64]) -> Estimates:
        return Estimates(
            variances, self._weights, self._found.centres.compress(self._kept, axis=1), self._overlap
        )

    def _smoothed(self, variances: NDArray[np.float64], *, uneven: bool) -> Level:
        if not uneven:
            return Level(typical(variances, self._weights), None, self._along_every_axis())
        field = variance_map(estimates := self._estimates(variances), self._shape, self._plane)
        middle = median(field.at(np.rint(estimates.places).astype(np.intp)))
        return Level(middle, field, self._along_every_axis())


def _lowering(lowered: Rows, power: Rows, coils: Rows, shares: Rows, floor: Rows) -> None:
    """The program that refines `lowered`: a segment's variance over σ². `power` is over that variance."""

    def term(image: Number) -> Number:
        signal_power = clip(power[image] * lowered[0] - 2 * coils[0], 0.0, _FAR_ABOVE_FLOOR * coils[0])
        return shares[image] * (2 * coils[0] - floor_power(signal_power, 1.0, floor))

    lowered[0] = sum_over_rows(power, term, 0.0)
