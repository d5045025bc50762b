"""The first sample of a stack, and the further ones that its noise calls for."""

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.run import Run
from scanside.t1rho.fitter import Fitter
from scanside.t1rho.noise.measure import Level, Measurement
from scanside.t1rho.noise.sample import Sample
from scanside.t1rho.noise.segments import LENGTH, Integers, Sampler
from scanside.t1rho.noise.variogram import Variogram, joined
from scanside.t1rho.noise_model import UNKNOWN_NOISE, Noise
from scanside.t1rho.ranks import median
from scanside.t1rho.tiles import Stack

# A batch has the first many segments over each voxel's spare images, and no fewer than the second.
_BATCH, _SMALLEST_BATCH = 2560, 320
# Further batches: one for this many voxels, within these counts.
_VOXELS_PER_BATCH, _MORE_BATCHES = 2**19, (3, 12)
# More of them would only sample the same voxels again.
_MOST_DENSITY = 3.0
# Where fewer of the segments hold tissue, the sample is drawn again from the bright voxels.
_SPARSE_TISSUE = 0.2
# Of `auto`'s models, a richer one gives the residuals only if it lowers σ² to this share.
_CLEARLY_LOWER = 0.8
# σ² in the sample's unit, under which the residuals are only rounding.
_NOISE_FREE = 1e-11


class Pilot:
    """Samples the tissue of a stack until its noise is known. Variances are in units of `sample.unit`²."""

    def __init__(self, stack: Stack, fitter: Fitter, run: Run) -> None:
        self.stack, self.fitter, self._run = stack, fitter, run
        self.anywhere = Sampler(stack, None)
        """Draws segments with no regard to the mask."""
        self._first_batch(stack.inside)
        is_sparse = self._with_tissue < _SPARSE_TISSUE * self.sample.segments.drawn
        if is_sparse and (bright := self._bright_voxels()).any():
            run.check()
            self._first_batch(bright)

    def level(self, coils: float = 0, guess: Level | None = None, *, roughly: bool = False) -> Level | None:
        """The noise by the residuals, under the floor of this many channels. None if no image is spare.

        With a `guess` of it, the residuals are those of a fit above that floor. Otherwise the floor is part
        of the misfit, and passes for noise as far as neighbours differ in their decay.

        `roughly` stops at the first batch.
        """
        if self.variance is None:
            return None
        first = self.sample if guess is None else self._batch(0, coils, guess)
        if (measurement := self._measured(first, self.variance, coils, guess, roughly)) is None:
            return Level(self.variance)
        if not coils:
            return measurement.level()
        return measurement.level_above_floor(coils, first.residual_shares(self._place, self.tissue))

    def noise_at(self, index: Integers, level: Level, coils: float) -> Noise:
        """In the images' unit, for the voxels at this index into the grid, flattened."""
        return Noise(
            (self.sample.unit * np.sqrt(level.at(index).ravel(), dtype=np.float64)).astype(np.float32), coils
        )

    def _first_batch(self, candidates: NDArray[np.bool_] | None) -> None:
        """Fits segments centred on the flat `candidates`, and finds a model, a rough σ² and the tissue."""
        sampler = self.anywhere if candidates is None else Sampler(self.stack, candidates)
        values = (1 + self.fitter.is_complex) * (len(self.fitter.protocol) - 1)
        spare = [values - len(model.parameters) for model in self.fitter.models]
        count = min(max(_BATCH // max(spare[0], 2), _SMALLEST_BATCH), sampler.voxels // 2 + 3 * LENGTH)
        sample = Sample(self.stack, sampler.draw(count), self.fitter)
        place, fitted, variance = 0, sample.fitted(0), None
        if spare[0] > 0 and sample.present.any():
            variance = sample.rough_variance(fitted)
            for other in (at for at in range(1, len(spare)) if spare[at] > 0):
                lower = sample.rough_variance(richer := sample.fitted(other))
                if lower < _CLEARLY_LOWER * variance:
                    place, fitted, variance = other, richer, lower
        self._sampler, self._count, self._place = sampler, count, place
        self.sample, self.fitted, self.variance = sample, fitted, variance
        self.tissue = sample.present if variance is None else sample.tissue(fitted, variance)
        self._with_tissue = np.count_nonzero(self.tissue.any(axis=0))

    def _bright_voxels(self) -> NDArray[np.bool_]:
        """Flat: the mask's voxels that are about as bright as the tissue so far, or brighter than all."""
        peaks, inside = self.sample.peaks, self.stack.inside
        least = median(peaks[self.tissue]) / 2 if self.tissue.any() else peaks.max(initial=0)
        image = self.stack.images[..., np.argmin(self.fitter.protocol.elapsed_ms)]
        bright: NDArray[np.bool_] = np.abs(image) > np.float64(least) * self.sample.unit
        bright &= np.isfinite(image)
        return self.stack.flat(bright) if inside is None else self.stack.flat(bright) & inside

    def _batch(self, number: int, coils: float, guess: Level | None) -> Sample:
        segments = self._sampler.draw(self._count, number)
        noise = UNKNOWN_NOISE if guess is None else self.noise_at(segments.grid_index, guess, coils)
        return Sample(self.stack, segments, self.fitter, self.sample.unit, noise)

    def _measured(
        self, first: Sample, variance: float, coils: float, guess: Level | None, roughly: bool
    ) -> Measurement | None:
        """From the first batch, and from more unless its noise is white and even.

        None where the images are free of noise, or too few voxels have neighbours.
        """
        if variance <= _NOISE_FREE or not self._with_tissue:
            return None
        shape, count, voxels = self.stack.shape, self.sample.segments.drawn, self._sampler.voxels

        def another(number: int) -> Variogram:
            sample = self._batch(number, coils, guess)
            return sample.variogram(fitted := sample.fitted(self._place), sample.tissue(fitted, variance))

        found = first.variogram(self.fitted if guess is None else first.fitted(self._place), self.tissue)
        density = count * np.count_nonzero(self.tissue) / self._with_tissue / voxels
        measurement = Measurement(found, shape, variance, density)
        wanted = min(max(voxels // _VOXELS_PER_BATCH, _MORE_BATCHES[0]), _MORE_BATCHES[1])
        more = 0 if roughly else min(wanted, int(_MOST_DENSITY / density) - 1)
        if measurement.is_usable and more > 0 and not measurement.is_plain:
            found = joined([found, *self._run.map(another, range(1, 1 + more))])
            measurement = Measurement(found, shape, variance, density * (1 + more))
        return measurement if measurement.is_usable else None
