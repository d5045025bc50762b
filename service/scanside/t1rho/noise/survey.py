"""A first look at a sample of the voxels: what the noise is like, and which of them are tissue.

Knowing the noise before the main pass lets that pass finish each tile at once, statuses and errors included.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.run import Run
from scanside.t1rho.fitter import Fitter
from scanside.t1rho.kernels.reporting import air_energy
from scanside.t1rho.noise.floor import Finding, find_floor
from scanside.t1rho.noise.pilot import Pilot
from scanside.t1rho.noise.sample import Sample, near_largest
from scanside.t1rho.noise_model import UNKNOWN_NOISE, Noise, SigmaMap
from scanside.t1rho.ranks import median, quantiles
from scanside.t1rho.tiles import Stack

_BRIGHT_SHARE = 0.15
# Times `air_energy`, which 1 in 25 voxels of air exceeds: without σ, no standard error would catch those.
_BRIGHTEST_AIR = 2.0
# The floor's relative error in power on simulated scans: with one σ, and at the peak of a map.
_FLOOR_ERRORS = (0.02, 0.14)


@dataclass(frozen=True)
class Survey:
    """What the sample showed. Noise levels are per real component, in the images' unit."""

    noise: Noise
    """For the fit."""
    sigma: float | None
    """The median over the tissue, or as given. None where no image is spare to tell it."""
    measured_sigma: float | None
    """About the same from the residuals, whatever the options give."""
    sigma_range: tuple[float, float] | None
    """Its 5th and 95th percentile over the tissue."""
    correlation: list[float]
    """Of next-door voxels' noise, along each axis of the grid."""
    floor: Finding
    tissue: NDArray[np.intp]
    """The positions in the stack of the sampled voxels that stand clear of the noise and are not faint."""
    faintest_snr: float
    """Their median faintest image, over σ. It is infinite unless a floor may have been missed."""
    air_energy: float | None
    """Where σ is unknown but air was found: the most Σ signal² that a voxel of it has."""
    network_bias: float
    """With `dl`: the median, in those voxels, of its main time over that of least squares. Else 1."""

    def report(self) -> dict[str, Any]:
        """The summary's `noise`."""
        coils = self.noise.coils
        return {
            "floor": self.floor,
            "coils": coils or None,
            "floor_level": math.sqrt(2 * coils) * self.sigma if coils and self.sigma else None,
            "sigma_range": self.sigma_range and list(self.sigma_range),
            "correlation": self.correlation,
        }


def survey(stack: Stack, fitter: Fitter, run: Run) -> Survey:
    """Measures the noise of `stack`. The result depends on its values and mask, not its memory order."""
    pilot, given = Pilot(stack, fitter, run), fitter.options.noise_sigma
    sample, unit = pilot.sample, pilot.sample.unit
    finding, coils, level, air = find_floor(pilot, run)
    sigma = given or (None if level is None else unit * math.sqrt(level.typical))
    sigmas: float | SigmaMap | None = sigma
    ends = None if sigma is None else (sigma, sigma)
    if level is not None and level.field is not None:
        values = (unit * np.sqrt(level.field.values, dtype=np.float64)).astype(np.float32)
        sigmas = SigmaMap.of(
            values.transpose(stack.axes), tuple(level.field.cells[axis] for axis in stack.axes)
        )
        low, high = quantiles(np.sort(level.at(sample.segments.grid_index)[pilot.tissue]), 0.05, 0.95)
        ends = unit * math.sqrt(low), unit * math.sqrt(high)
    correlation = None if level is None else level.correlation
    floor_error = _FLOOR_ERRORS[isinstance(sigmas, SigmaMap)] if coils else 0.0
    noise = Noise(sigmas, coils, floor_error, correlation)

    tissue = sample.present if level is None else sample.tissue(pilot.fitted, level.typical)
    tissue = tissue & (sample.peaks > _BRIGHT_SHARE * near_largest(sample.peaks[tissue]))
    measured = None if pilot.variance is None else unit * math.sqrt(pilot.variance)
    next_door = [0.0] * len(stack.shape) if correlation is None else correlation[:, 1].round(2).tolist()
    bias, faintest_snr, most = _network_bias(sample, fitter, tissue), math.inf, None
    if finding in ("least", "no_air", "implausible") and level and level.typical and tissue.any():
        faintest = sample.signals.min(axis=0)
        if faintest.min() >= 0:
            faintest_snr = median(faintest[tissue]) / math.sqrt(level.typical)
    if air and level is None:
        most = _BRIGHTEST_AIR * air_energy(len(fitter.protocol), air.coils) * air.variance * unit * unit
    positions = sample.segments.positions[tissue]
    return Survey(noise, sigma, measured, ends, next_door, finding, positions, faintest_snr, most, bias)


def _network_bias(sample: Sample, fitter: Fitter, voxels: NDArray[np.bool_]) -> float:
    if fitter.options.method != "dl" or not voxels.any():
        return 1.0
    (guessed,), (fitted,) = fitter.solution_rows(sample.tile, UNKNOWN_NOISE, cap=0), sample.solutions
    return math.exp(median((guessed - fitted)[len(sample.tile.parts)][voxels.ravel()]))
