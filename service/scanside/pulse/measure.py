"""Samples the designed pulses, holds them to every limit in float64, and measures them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import Reals
from scanside.ptx.limits import SCANNER, Limits, Played
from scanside.ptx.usage import Usage
from scanside.pulse import phantom
from scanside.pulse.options import PulseOptions
from scanside.pulse.region import Design, PulseRegion
from scanside.pulse.result import Pulse, PulseDesign, PulseMetrics
from scanside.pulse.timing import RAD_PER_MM, RASTER_S
from scanside.shim.region.groups import name_slices
from scanside.shim.request import Setup

_DELAY_US = 2.0
_NOTABLE_DELAY = 1.25
_NOTABLE_SHORTFALL = 0.9
_MARGIN = 1 + 4e-5


class Outcome(NamedTuple):
    """What the search gives for one region."""

    region: PulseRegion
    design: Design
    flip_deg: Reals
    baseline: Design
    """As one sub-pulse, driven to the target in this region."""
    own_baseline: float
    """Its power over that of the baseline driven to the target in the whole mask."""
    static_nrmse: float


def nrmse(region: PulseRegion, flip_deg: Reals) -> float:
    """Returns the weighted RMS of the flip angle over its target, less 1 or any pattern."""
    error = flip_deg / math.degrees(region.target_rad) - region.pattern
    return math.sqrt(float(region.weight @ np.square(error)) / region.summed_weight)


def measure(
    outcomes: Sequence[Outcome],
    indices: Sequence[NDArray[np.intp]],
    setup: Setup,
    options: PulseOptions,
    hz_per_volt: float,
) -> PulseDesign:
    """Returns the reply. `indices` are the flat places of each region's voxels in the maps."""
    limits, run, mask = setup.plan.limits, setup.plan.regions.run, setup.subject.mask
    outcomes = list(map(_lowered, outcomes, _allowed(limits, outcomes).tolist()))
    played = _played(limits, outcomes, [outcome.design for outcome in outcomes])
    figures = limits.figures(played)
    baseline_figures = limits.figures(_played(limits, outcomes, [outcome.baseline for outcome in outcomes]))
    flips = [outcome.flip_deg for outcome in outcomes]
    baseline_flips = run.map(lambda outcome: outcome.region.flip_deg(outcome.baseline), outcomes)

    def sampled(index: int) -> Pulse:
        region, design, *_, static_nrmse = outcomes[index]
        rf_volts, gradient_mt_m = design.timing.waveforms(design.volts, design.steps)
        return Pulse(
            slices=region.slices,
            voxels=len(indices[index]),
            points=design.timing.points,
            rf_volts=rf_volts,
            gradient_mt_m=gradient_mt_m,
            raster_us=round(1e6 * RASTER_S),
            centre_mm=region.centre_mm,
            metrics=_metrics([region], [flips[index]], figures[index]),
            baseline=_metrics([region], [baseline_flips[index]], baseline_figures[index]),
            static_nrmse=static_nrmse,
            delayed_nrmse=_delayed_nrmse(region, design) if options.kind == "spokes" else None,
        )

    def image(values: Sequence[Reals]) -> NDArray[np.float32]:
        filled = np.full(mask.size, np.nan, np.float32)
        filled[np.concatenate(indices)] = np.concatenate(values)
        return filled.reshape(mask.shape)

    pulses, regions = run.map(sampled, range(len(outcomes))), [outcome.region for outcome in outcomes]
    findings = setup.findings(played)
    findings["limits"] += _gradient_usage(pulses, outcomes[0].design, options)
    findings["warnings"] += _warnings(pulses, regions, options)
    return PulseDesign(
        pulses=pulses,
        overall=_metrics(regions, flips, figures[-1]),
        overall_baseline=_metrics(regions, baseline_flips, baseline_figures[-1]),
        delay_us=_DELAY_US if options.kind == "spokes" else None,
        hz_per_volt=hz_per_volt,
        timing_ms={},
        options=options,
        flip_deg=image(flips),
        baseline_flip_deg=image(baseline_flips),
        **findings,
    )


def _played(limits: Limits, outcomes: Sequence[Outcome], designs: Sequence[Design]) -> Played:
    """Energies are those of one sub-pulse as long as the whole, which is what the limits were set for."""
    loads = [limits.loads.of(design.volts) for design in designs]
    shares = [
        design.timing.energy / outcome.baseline.timing.energy
        for outcome, design in zip(outcomes, designs, strict=True)
    ]
    means = np.array([each.sum(axis=0) for each in loads]) * np.array(shares)[:, None]
    ratios = means / np.array([outcome.own_baseline for outcome in outcomes])[:, None]
    return Played(ratios, np.array([each.max(axis=0) for each in loads]), means)


def _allowed(limits: Limits, outcomes: Sequence[Outcome]) -> Reals:
    played = _played(limits, outcomes, [outcome.design for outcome in outcomes])
    return limits.allowed(Played(*(_MARGIN * loads for loads in played)))


def _lowered(outcome: Outcome, factor: float) -> Outcome:
    if factor == 1:
        return outcome
    design = outcome.design._replace(volts=factor * outcome.design.volts)
    return outcome._replace(design=design, flip_deg=outcome.region.flip_deg(design))


def _metrics(regions: Sequence[PulseRegion], flips: Sequence[Reals], figures: dict[str, Any]) -> PulseMetrics:
    """Of the regions' voxels as one set."""
    summed = mean = square = error = wanted = 0.0
    for region, flip_deg in zip(regions, flips, strict=True):
        weight = region.summed_weight * region.heaviest
        summed += weight
        mean += region.heaviest * float(region.weight @ flip_deg)
        square += region.heaviest * float(region.weight @ np.square(flip_deg))
        error += weight * (nrmse(region, flip_deg) * region.target_rad) ** 2
        wanted += weight * region.target_rad
    cov = math.sqrt(max(square * summed / mean**2 - 1, 0))
    return PulseMetrics(
        nrmse=math.sqrt(error * summed) / wanted, cov=cov, mean_flip_deg=mean / summed, **figures
    )


def _delayed_nrmse(region: PulseRegion, design: Design) -> float:
    """A delay turns alternate spokes opposite ways, by their slice's frequency offset times the delay."""
    timing = design.timing
    offset_mm = float(region.centre_mm @ timing.gradients.axes[2])
    phases = (
        RAD_PER_MM
        * timing.select_mt_m
        * offset_mm
        * (1e-6 * _DELAY_US / RASTER_S)
        * (-1) ** np.arange(timing.points)
    )
    delayed = (design._replace(volts=design.volts * np.exp(sign * phases)[:, None]) for sign in (1j, -1j))
    return max(nrmse(region, region.flip_deg(each)) for each in delayed)


def _gradient_usage(pulses: Sequence[Pulse], design: Design, options: PulseOptions) -> list[Usage]:
    samples, held = np.concatenate([pulse.gradient_mt_m for pulse in pulses]), design.timing.gradients
    slew = np.abs(np.diff(samples, axis=0, prepend=0, append=0)).max() * 1e-3 / RASTER_S
    rows = (
        ("Gradient", "max_gradient_mt_m", "mT/m", np.abs(samples).max(), held.most_mt_m),
        ("Slew rate", "max_slew_t_m_s", "T/m/s", slew, held.slew_t_m_s),
    )
    return [
        Usage(quantity, option if getattr(options, option) == limit else SCANNER, unit, float(value), limit)
        for quantity, option, unit, value, limit in rows
    ]


def _warnings(pulses: Sequence[Pulse], regions: Sequence[PulseRegion], options: PulseOptions) -> list[str]:
    def named(chosen: Sequence[Pulse]) -> str:
        return name_slices([index for pulse in chosen for index in pulse.slices])

    if options.kind == "phantom-check":
        right, front, head = phantom.PLANES_MM
        return [
            f"This pulse is a pattern for a phantom. It should leave dark planes {right:g} mm to the right "
            f"of the phantom's centre, {front:g} mm to its front and {head:g} mm towards its head."
        ]
    warnings = []
    if static := [pulse for pulse in pulses if pulse.points < options.sub_pulses]:
        warnings.append(
            f"In {named(static)} no pulse of {options.sub_pulses} points beat the static shim within these "
            "limits, so that is given, as one sub-pulse. A longer pulse or a looser limit may help."
        )
    # Near 180°, too much drive also gives too small an angle, so the mean is always under the target.
    if low := [
        pulse
        for pulse, region in zip(pulses, regions, strict=True)
        if pulse.metrics.mean_flip_deg < _NOTABLE_SHORTFALL * math.degrees(region.target_rad)
    ]:
        least = min(pulse.metrics.mean_flip_deg for pulse in low)
        warnings.append(
            f"The mean flip angle in {named(low)} is well under the target: as low as {least:.3g}°."
        )
    if delayed := [
        pulse for pulse in pulses if (pulse.delayed_nrmse or 0) > _NOTABLE_DELAY * pulse.metrics.nrmse + 0.005
    ]:
        worst = max(delayed, key=lambda pulse: pulse.delayed_nrmse or 0)
        warnings.append(
            f"A gradient delay of {_DELAY_US:g} µs would spoil {named(delayed)}, raising an NRMSE from "
            f"{worst.metrics.nrmse:.3f} to {worst.delayed_nrmse:.3f}. Correct the scanner's delay, or bring "
            "the slices nearer to the isocentre."
        )
    return warnings
