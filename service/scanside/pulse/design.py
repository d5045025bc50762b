"""Designs the pulses of one request.

The static shim comes first. It says whether the flip angle can be reached at all, divides the limits that the
slices share, gives the starts, and stands in wherever no dynamic pulse does better.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scanside.errors import InputError, LimitError
from scanside.ptx.forms import Reals
from scanside.ptx.options import PtxOptions
from scanside.ptx.units import GAMMA_RAD_PER_S_T
from scanside.pulse import phantom
from scanside.pulse.measure import Outcome, measure
from scanside.pulse.options import DEFAULT_GRADIENT_MT_M, DEFAULT_SLEW_T_M_S, MOST_WEIGHTS, PulseOptions
from scanside.pulse.regions import Budget, Design, PulseRegions
from scanside.pulse.result import PulseDesign
from scanside.pulse.timing import RASTER_S, Gradients, Slice, Timing
from scanside.runtime.run import Run
from scanside.shim import sharing
from scanside.shim.options import ShimOptions
from scanside.shim.request import Parts, Setup, set_up
from scanside.volume import Affine

# A blip must be able to wind so many turns of phase across the region.
_BLIP_TURNS = 0.8
_LEAST_SIZE_MM = 100.0
_MOST_WITHOUT_B0 = 0.05
# A scanner shims the field and centres its frequency, which leaves most voxels far within the second.
_MOST_B0_HZ, _MOST_USUAL_B0_HZ = 2e4, 1e3
# Limits are held this far inside, which covers the digits of a file.
_MARGIN = 1 + 5e-5


class _StaticOptions(ShimOptions):
    flip_angle_deg: float

    def stated_target(self, field: float) -> tuple[str, float]:
        return "flip_angle_deg", self.flip_angle_deg


def design(
    b1: ArrayLike,
    options: PulseOptions,
    run: Run,
    *,
    tesla_per_unit: float,
    affine: Affine,
    b0_hz: NDArray[np.floating] | None = None,
    positions_mm: Reals | None = None,
    **parts: Any,
) -> PulseDesign:
    """Designs pulses for complex `(x, y, z, channels)` maps, which are in T/V once times `tesla_per_unit`.

    `b0_hz` is on the maps' grid, and NaN where it is not known. `positions_mm`, as `(x, y, z, 3)`, places
    voxels that lie on no grid. The other keywords are the fields of a shim's `Parts`. Raises `InputError`.
    """
    began = time.perf_counter()
    given = Parts(**parts, affine=affine, drive_unit="V")
    flip_deg, samples = required(options, np.shape(b1)[-1])
    for option, stated, default in (
        ("max_gradient_mt_m", given.scanner.gradient_mt_m, DEFAULT_GRADIENT_MT_M),
        ("max_slew_t_m_s", given.scanner.slew_t_m_s, DEFAULT_SLEW_T_M_S),
    ):
        if getattr(options, option) is None and stated is None:
            options = options.model_copy(update={option: default})
    gradients, slice = _gradients(options, given, affine)
    with run.stage("prepare"):
        single = Timing.of(samples, 1, 0.0, gradients, slice)
        target = math.radians(flip_deg) / (GAMMA_RAD_PER_S_T * RASTER_S * single.shape.sum() * tesla_per_unit)
        setup = set_up(b1, given, _static_options(options, single, target), run)
        plan = replace(setup.plan, levelled=True)
        indices, places_mm = _places(setup, affine, positions_mm)
        size_mm = max(float(np.ptp(places_mm, axis=1).max()), _LEAST_SIZE_MM)
        off_resonance = _off_resonance(b0_hz, indices, setup.warnings)
        if slice is not None:  # The blips follow the maps' standard order, as the voxels do.
            x, y = np.array(setup.subject.orientation.steps[:2])[:, None] * gradients.axes[:2]
            in_plane = [y, x] if setup.subject.orientation.swapped else [x, y]
            gradients = gradients._replace(axes=np.array([*in_plane, gradients.axes[2]]))
        checking = options.kind == "phantom-check"
        step = phantom.wavenumber_rad_mm(size_mm) if checking else 2 * np.pi * _BLIP_TURNS / size_mm
        timing = Timing.of(samples, options.sub_pulses, step, gradients, slice)
        regions = PulseRegions(plan.regions, places_mm, off_resonance, timing, flip_deg, tesla_per_unit)

    with run.stage("shim"):
        solver, shims, limits = plan.solver(), plan.solve().shims, plan.limits
        shares = sharing.divide(1, sharing.taken(solver, shims)) if limits.shared else 1
        every = np.arange(len(plan.regions))
        baseline, static = (
            Design(single, every, solver.at_target(each)[:, None], np.empty((len(every), 0, 0)))
            for each in (plan.regions.baseline, shims)
        )
    with run.stage("solve"):
        # The limits are for one shape of pulse, and the ratios for the baseline's drive in the whole mask.
        own_baseline = (np.linalg.norm(baseline.volts, axis=2) / setup.baseline.scale) ** 2
        scales = np.maximum(limits.relative / own_baseline, limits.mean / shares) / single.energy
        budget = Budget(limits.loads.forms, _MARGIN * scales, _MARGIN * limits.peak[limits.loads.channels])
        static_nrmse = regions.nrmse(regions.flip_deg([static]))
        best = (
            phantom.phantom_check(timing, baseline, size_mm)
            if checking
            else regions.search(timing, budget, static)
        )
        flips = regions.flip_deg(designs := [best])
        if not checking and timing.points > 1 and (worse := regions.nrmse(flips) > static_nrmse).any():
            designs = [best.only(~worse)] * (not worse.all()) + [
                regions.search(single, budget, static.only(worse))
            ]
            flips = regions.flip_deg(designs)
        outcome = Outcome(regions, designs, flips, baseline, own_baseline, static_nrmse)
    with run.stage("measure"):
        resolved = {
            "points": None if checking else options.sub_pulses,
            "max_sar_ratio": plan.options.max_sar_ratio,
        }
        hz_per_volt = GAMMA_RAD_PER_S_T / (2 * np.pi) * tesla_per_unit * target / setup.baseline.scale
        result = measure(outcome, indices, setup, options.model_copy(update=resolved), hz_per_volt)
    return replace(result, timing_ms={**run.timing_ms, "total": 1e3 * (time.perf_counter() - began)})


def required(options: PulseOptions, channels: int) -> tuple[float, int]:
    """Returns the flip angle and the RF's samples. Refuses a request without them, or of too many weights."""
    if options.flip_angle_deg is None or options.pulse_ms is None:
        missing = "flip_angle_deg" if options.flip_angle_deg is None else "pulse_ms"
        raise InputError(f"{missing}: is missing. A pulse needs flip_angle_deg and pulse_ms, as 8 and 1.")
    if options.kind != "phantom-check" and options.sub_pulses * channels > MOST_WEIGHTS:
        raise LimitError(
            f"points: {options.sub_pulses} on {channels} channels are over the limit of {MOST_WEIGHTS} "
            f"weights. Give at most {MOST_WEIGHTS // channels}."
        )
    return options.flip_angle_deg, int(options.pulse_ms * 1e-3 / RASTER_S + 1e-6)


def _gradients(options: PulseOptions, parts: Parts, affine: Affine) -> tuple[Gradients, Slice | None]:
    """Of an option's limit and a file's, the lower holds."""
    stated = (
        (options.max_gradient_mt_m, parts.scanner.gradient_mt_m),
        (options.max_slew_t_m_s, parts.scanner.slew_t_m_s),
    )
    most = min(filter(None, stated[0]))
    slew = min(filter(None, stated[1]))
    if options.kind != "spokes":
        return Gradients(most, slew, np.eye(3)), None
    x, y, between = affine[:3, :3].T
    axes = np.array([x, y, np.cross(x, y)])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    axes[2] *= np.sign(axes[2, np.abs(axes[2]).argmax()])
    return Gradients(most, slew, axes), Slice(
        options.slice_mm or abs(between @ axes[2]), options.time_bandwidth
    )


def _static_options(options: PulseOptions, single: Timing, target: float) -> ShimOptions:
    """Of the shim that is played as one sub-pulse, as long as the whole."""
    samples = len(single.shape)
    fields: dict[str, Any] = {name: getattr(options, name) for name in PtxOptions.model_fields} | {
        "mode": "slice" if options.kind == "spokes" else "volume",
        "objective": "cov",
        "target": target,
        "flip_angle_deg": options.flip_angle_deg,
        "pulse_ms": 1e3 * RASTER_S * samples,
        "pulse_power_integral": single.energy / samples,
    }
    return _StaticOptions.model_construct(**fields)


def _places(setup: Setup, affine: Affine, positions_mm: Reals | None) -> tuple[NDArray[np.intp], Reals]:
    """The regions' voxels: their flat indices in the maps, and their `(3, voxels)` positions."""
    subject, shape = setup.subject, setup.subject.mask.shape
    indices = subject.gather(np.arange(math.prod(shape)).reshape(shape), setup.plan.regions.voxels.slices)
    if positions_mm is not None:
        return indices, positions_mm.reshape(-1, 3)[indices].T
    return indices, affine[:3, :3] @ np.array(np.unravel_index(indices, shape), float) + affine[:3, 3:]


def _off_resonance(
    b0_hz: NDArray[np.floating] | None, voxels: NDArray[np.intp], warnings: list[str]
) -> Reals:
    if b0_hz is None:
        warnings.append(
            "There is no B0 map, so the pulse is designed and measured on resonance. Off-resonance will make "
            "it worse than these figures, the more the longer it is. Send b0_hz."
        )
        return np.zeros(len(voxels))
    values = b0_hz.reshape(-1)[voxels].astype(np.float64)
    unknown = ~np.isfinite(values)
    if unknown.mean() > _MOST_WITHOUT_B0:
        raise InputError(
            f"b0_hz: has no value in {unknown.mean():.0%} of the mask. Send a map that covers it, or a "
            "smaller mask."
        )
    if unknown.any():
        warnings.append(
            f"The B0 map has no value in {unknown.sum():,} voxels of the mask, which were taken as 0 Hz."
        )
    values[unknown] = 0
    if 0 < np.fmax.reduce(np.abs(b0_hz), axis=None) <= np.float32(2 * np.pi):
        raise InputError(
            "b0_hz: lies within ±2π, as a phase in radians or an offset in ppm does. Send it in Hz. If it is "
            "in Hz, it is too small to matter: leave it out."
        )
    if np.abs(values).max() > _MOST_B0_HZ or np.mean(np.abs(values) > _MOST_USUAL_B0_HZ) > 0.25:
        raise InputError(
            f"b0_hz: reaches {np.abs(values).max():.3g} in the mask. Send the offset from resonance, in Hz."
        )
    return values


def working_bytes(shape: Sequence[int], options: PulseOptions) -> int:
    """Returns the most that a design takes beside its static shim: each voxel's place, and the waveforms."""
    pulses = shape[2] if options.kind == "spokes" and len(shape) == 4 else 1
    samples = 2 * required(options, shape[-1])[1] + 200
    return 160 * math.prod(shape[:-1]) + pulses * samples * (shape[-1] + 2) * 160 + 2**25


def warm_up() -> None:
    """Compiles every kernel."""
    x, y = np.ogrid[-1:1:12j, -1:1:12j]
    b1 = np.exp(1j * np.stack(np.broadcast_arrays(x, y), axis=-1)).astype(np.complex64)
    options = PulseOptions(flip_angle_deg=8, pulse_ms=1, points=2)
    design(b1, options, Run(), tesla_per_unit=1e-8, affine=np.eye(4), mask=np.ones((12, 12)))
