"""A pulse's layout in time, and its samples: equal sub-pulses, with gradient blips in the gaps between them.

kT-points are rectangles with no gradient (Cloos et al., Magn Reson Med 67:72, 2012). Spokes are windowed
sincs on slice-select lobes of alternating sign, and end with a lobe that refocuses the slice.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.ptx.forms import Reals
from scanside.ptx.units import GAMMA_RAD_PER_S_T

RASTER_S = 1e-5
RAD_PER_MM = GAMMA_RAD_PER_S_T * RASTER_S * 1e-6
"""The phase that one sample of 1 mT/m leaves, 1 mm from the centre."""

# Covers the digits of a file.
_MARGIN = 1 - 1e-4
# Time in the gaps costs RF energy, so blips get more than they need only out of a small share of it.
_MOST_GAP_SHARE, _SPARE_SHARE, _AMPLE_STEP = 0.5, 0.1, 3
_MOST_STEP = 3
_SAMPLES_PER_LOBE = 4


class Gradients(NamedTuple):
    """What a pulse may ask of the gradients, and along which directions."""

    most_mt_m: float
    slew_t_m_s: float
    """Both per RAS axis."""
    axes: Reals
    """`(3, 3)`: unit vectors in RAS. Blips run along these, but for a third that selects a slice."""

    @property
    def amplitude(self) -> float:
        """The most along one of `axes`, in mT/m, so that all three at once stay within each axis's limit."""
        return _MARGIN * self.most_mt_m / float(np.abs(self.axes).sum(axis=0).max())

    @property
    def step(self) -> float:
        """The most change from one sample to the next, likewise."""
        return self.amplitude * self.slew_t_m_s * RASTER_S * 1e3 / self.most_mt_m

    def lobe(self, samples: int) -> Reals:
        """Returns the lobe of most area that fits between two samples of 0."""
        rising = np.arange(1, samples + 1)
        return np.asarray(np.minimum(np.minimum(rising, rising[::-1]) * self.step, self.amplitude))

    def samples_for(self, area: float) -> int:
        """Returns the fewest samples whose `lobe` sums to `area`."""
        least = int(max(area / self.amplitude, 2 * math.sqrt(area / self.step) - 2, 1))
        return next(samples for samples in itertools.count(least) if self.lobe(samples).sum() >= area)


class Slice(NamedTuple):
    """The slice that spokes select."""

    width_mm: float
    time_bandwidth: float


@dataclass(frozen=True, eq=False)
class Timing:
    """The layout of one pulse's samples."""

    shape: Reals
    """One sub-pulse, at a peak of 1."""
    gaps: NDArray[np.intp]
    """The samples between each sub-pulse and the next."""
    gradients: Gradients
    wanted_rad_mm: float
    """The step in k-space that suits the region's size."""
    select_mt_m: float = 0.0
    """The slice-select gradient; 0 for a non-selective pulse."""

    @classmethod
    def of(
        cls, samples: int, points: int, step_rad_mm: float, gradients: Gradients, slice: Slice | None
    ) -> "Timing":
        """Lays `points` sub-pulses over so many samples, with blips that can step so far in k-space.

        The gaps are shorter where they would take over half the time. Raises `InputError` if nothing fits.
        """
        needed, ample = (gradients.samples_for(each * step_rad_mm / RAD_PER_MM) for each in (1, _AMPLE_STEP))
        each_gap = samples / max(points - 1, 1)
        shortest = 1 if slice is None else _SAMPLES_PER_LOBE * math.ceil(slice.time_bandwidth)
        first = max(min(ample, int(_SPARE_SHARE * each_gap)), min(needed, int(_MOST_GAP_SHARE * each_gap)), 1)
        for gap in range(first, first + samples if points > 1 else first + 1):
            length = (samples - gap * (points - 1)) // points
            if length < shortest:
                break
            # The samples that are left over lengthen the first gaps.
            gaps = gap + (np.arange(points - 1) < samples - length * points - gap * (points - 1))
            if slice is None:
                return cls(np.ones(length), gaps, gradients, step_rad_mm)
            shape, width_rad = _windowed_sinc(length, slice.time_bandwidth)
            select = width_rad / (RAD_PER_MM * slice.width_mm)
            if select > gradients.amplitude:
                break
            if points == 1 or 2 * select <= (gap + 1) * gradients.step:
                return cls(shape, gaps, gradients, step_rad_mm, select)
        narrow = ", widen slice_mm, lower time_bandwidth" * (slice is not None)
        raise InputError(
            f"pulse_ms: {samples * RASTER_S * 1e3:g} ms is too short for {points} "
            f"sub-pulse{'s' * (points > 1)} within the gradients' limits. Lengthen it{narrow}, or lower "
            "points."
        )

    @property
    def points(self) -> int:
        """How many sub-pulses there are."""
        return len(self.gaps) + 1

    @property
    def blip_axes(self) -> Reals:
        """`(axes, 3)`: the directions in which the blips step."""
        return self.gradients.axes[: 2 if self.select_mt_m else 3]

    @cached_property
    def blip(self) -> Reals:
        """The largest blip, in mT/m."""
        lobe = self.gradients.lobe(min(self.gaps.tolist(), default=0))
        # A long gap's would wind so many turns that the search would lose its way.
        return (
            lobe * min(1, _MOST_STEP * self.wanted_rad_mm / (RAD_PER_MM * lobe.sum())) if len(lobe) else lobe
        )

    @property
    def step_rad_mm(self) -> float:
        """The largest step in k-space along each of `blip_axes`."""
        return RAD_PER_MM * float(self.blip.sum())

    @property
    def energy(self) -> float:
        """Of one sub-pulse of 1 V, in V² times samples."""
        return float(self.shape @ self.shape)

    def waveforms(self, volts: NDArray[np.complex128], steps: Reals) -> tuple[NDArray[np.complex128], Reals]:
        """Returns some pulses' `(pulses, samples, channels)` RF, and their gradients in mT/m along RAS.

        `volts` holds each sub-pulse's peak, and `steps` each gap's blips as fractions of the largest.
        """
        ramp = np.linspace(0, 1, math.ceil(self.select_mt_m / self.gradients.step), endpoint=False)
        select = [ramp]
        for point in range(self.points):
            select.append(np.full(len(self.shape), sign := (-1) ** point))
            if point < len(self.gaps):
                select.append(sign * np.linspace(1, -1, self.gaps[point] + 2)[1:-1])
        if self.select_mt_m:
            select.append(
                sign * np.concatenate([ramp[::-1], self._refocusing(len(self.shape) / 2 + ramp.sum()), [0]])
            )
        gradient = np.outer(self.select_mt_m * np.concatenate(select), self.gradients.axes[2])
        gradient, rf = (
            np.tile(gradient + 0.0, (len(volts), 1, 1)),
            np.zeros((len(volts), len(gradient), volts.shape[2]), complex),
        )
        at = len(ramp)
        for point in range(self.points):
            rf[:, at : at + len(self.shape)] = self.shape[:, None] * volts[:, None, point]
            at += len(self.shape)
            if point < len(self.gaps):
                gradient[:, at : at + len(self.blip)] += self.blip[:, None] * (
                    steps[:, None, point] @ self.blip_axes
                )
                at += self.gaps[point]
        return rf, gradient

    def _refocusing(self, area: float) -> Reals:
        """The shortest lobe that undoes so many samples of the slice-select gradient, in units of that."""
        lobe = self.gradients.lobe(self.gradients.samples_for(area * self.select_mt_m))
        return np.asarray(-area * lobe / lobe.sum())


@cache
def _windowed_sinc(samples: int, time_bandwidth: float) -> tuple[Reals, float]:
    """A Hamming-windowed sinc, and the full width at half maximum of its spectrum in radians per sample."""
    time = np.arange(samples) - (samples - 1) / 2
    shape = np.sinc(time_bandwidth * time / samples) * (0.54 + 0.46 * np.cos(2 * np.pi * time / samples))
    frequencies = np.linspace(0, np.pi * (time_bandwidth + 1) / samples, 65)
    profile = np.cos(np.outer(frequencies, time)) @ shape / shape.sum()
    beyond = int(np.argmax(profile < 0.5))
    half = np.interp(0.5, profile[[beyond, beyond - 1]], frequencies[[beyond, beyond - 1]])
    return shape / shape.max(), 2 * float(half)
