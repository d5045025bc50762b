"""What a pulse design returns."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.result import PtxDesign
from scanside.ptx.usage import LoadMetrics
from scanside.pulse.options import PulseOptions


@dataclass(frozen=True)
class PulseMetrics(LoadMetrics):
    """From a Bloch simulation. Ratios are over the baseline as one sub-pulse, at the same nominal flip."""

    nrmse: float
    """The RMS of the flip angle over the target, less 1."""
    cov: float
    mean_flip_deg: float


@dataclass(frozen=True, eq=False)
class Pulse:
    """One region's waveforms. Each sample is held for `raster_us`."""

    slices: list[int]
    voxels: int
    points: int
    """How many sub-pulses it has; 1 where the static shim did better."""
    rf_volts: NDArray[np.complex128] = field(repr=False)
    """`(samples, channels)`"""
    gradient_mt_m: NDArray[np.float64] = field(repr=False)
    """`(samples, 3)`, along RAS."""
    raster_us: float
    centre_mm: NDArray[np.float64]
    """The point in RAS at which the gradients add no field."""
    metrics: PulseMetrics
    baseline: PulseMetrics
    static_nrmse: float
    """Of the best static shim under the same limits."""
    delayed_nrmse: float | None
    """For spokes: the `nrmse` if the gradients run `delay_us` late or early, whichever is worse."""


@dataclass(frozen=True, eq=False)
class PulseDesign(PtxDesign):
    """A request's pulses, with all that was measured of them."""

    pulses: list[Pulse]
    overall: PulseMetrics
    overall_baseline: PulseMetrics
    delay_us: float | None
    """The gradient delay of each pulse's `delayed_nrmse`."""
    hz_per_volt: float
    """The mean field of the default shim, at a norm of 1 V."""
    options: PulseOptions

    flip_deg: NDArray[np.float32] = field(repr=False)
    """`(x, y, z)`, like `mask`, and NaN outside it."""
    baseline_flip_deg: NDArray[np.float32] = field(repr=False)
