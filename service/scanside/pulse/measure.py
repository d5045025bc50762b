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
from scanside.pulse.regions import Design, PulseRegions
from scanside.pulse.result import Pulse, PulseDesign, PulseMetrics
from scanside.pulse.timing import RAD_PER_MM, RASTER_S
from scanside.shim.region.groups import name_slices
from scanside.shim.request import Setup

_DELAY_US = 2.0
_NOTABLE_DELAY = 1.25
_NOTABLE_SHORTFALL = 0.9
_MARGIN = 1 + 4e-5


class Outcome(NamedTuple):
    """What the search gives. The arrays but `flip_deg` have a row per region."""

    regions: PulseRegions
    designs: list[Design]
    """Together, a pulse for each region."""
    flip_deg: Reals
    baseline: Design
    """As one sub-pulse, driven to the target in each region."""
    own_baseline: Reals
    """Its power over that of the baseline driven to the target in the whole mask."""
    static_nrmse: Reals


def measure(
    outcome: Outcome, indices: NDArray[np.intp], setup: Setup, options: PulseOptions, hz_per_volt: float
) -> PulseDesign:
    """Returns the reply. `indices` are the flat places of the regions' voxels in the maps."""
    limits, mask = setup.plan.limits, setup.subject.mask
    regions, designs, flips = outcome.regions, outcome.designs, outcome.flip_deg
    factors = limits.allowed(Played(*(_MARGIN * loads for loads in _played(limits, outcome, designs))))
    if (factors < 1).any():
        designs = [each._replace(volts=factors[each.regions, None, None] * each.volts) for each in designs]
        flips = regions.flip_deg(designs)
    played, baseline_flips = _played(limits, outcome, designs), regions.flip_deg([outcome.baseline])
    *metrics, overall = _metrics(regions, flips, limits.figures(played))
    *baselines, overall_baseline = _metrics(
        regions, baseline_flips, limits.figures(_played(limits, outcome, [outcome.baseline]))
    )
    delayed = _delayed_nrmse(regions, designs).tolist() if options.kind == "spokes" else [None] * len(metrics)
    by_region = {
        index: Pulse(
            slices=regions.slices[index],
            voxels=int(regions.voxels.counts[index]),
            points=timing.points,
            rf_volts=rf_volts,
            gradient_mt_m=gradient_mt_m,
            raster_us=round(1e6 * RASTER_S),
            centre_mm=regions.centre_mm[index],
            metrics=metrics[index],
            baseline=baselines[index],
            static_nrmse=float(outcome.static_nrmse[index]),
            delayed_nrmse=delayed[index],
        )
        for timing, own, volts, steps in designs
        for index, rf_volts, gradient_mt_m in zip(own.tolist(), *timing.waveforms(volts, steps), strict=True)
    }
    pulses = [by_region[index] for index in range(len(metrics))]

    def image(values: Reals) -> NDArray[np.float32]:
        filled = np.full(mask.size, np.nan, np.float32)
        filled[indices] = values
        return filled.reshape(mask.shape)

    findings = setup.findings(played)
    findings["limits"] += _gradient_usage(pulses, designs[0], options)
    findings["warnings"] += _warnings(pulses, regions, options)
    return PulseDesign(
        pulses=pulses,
        overall=overall,
        overall_baseline=overall_baseline,
        delay_us=_DELAY_US if options.kind == "spokes" else None,
        hz_per_volt=hz_per_volt,
        timing_ms={},
        options=options,
        flip_deg=image(flips),
        baseline_flip_deg=image(baseline_flips),
        **findings,
    )


def _played(limits: Limits, outcome: Outcome, designs: Sequence[Design]) -> Played:
    """Energies are those of one sub-pulse as long as the whole, which is what the limits were set for."""
    peaks, means = np.empty((2, len(outcome.own_baseline), len(limits.baseline)))
    for timing, regions, volts, _ in designs:
        loads = limits.loads.of(volts.reshape(-1, volts.shape[2])).reshape(*volts.shape[:2], -1)
        peaks[regions] = loads.max(axis=1)
        means[regions] = loads.sum(axis=1) * (timing.energy / outcome.baseline.timing.energy)
    return Played(means / outcome.own_baseline, peaks, means)


def _metrics(regions: PulseRegions, flip_deg: Reals, figures: list[dict[str, Any]]) -> list[PulseMetrics]:
    """Of each region, and last of all their voxels as one set."""
    voxels, nrmse = regions.voxels, regions.nrmse(flip_deg)
    shares = voxels.summed_given_weight / voxels.summed_given_weight.sum()
    means, squares = (np.append(each, shares @ each) for each in map(voxels.means, (flip_deg, flip_deg**2)))
    nrmse = np.append(
        nrmse, math.sqrt(shares @ (nrmse * regions.target_rad) ** 2) / (shares @ regions.target_rad)
    )
    cov = np.sqrt(np.maximum(squares / means**2 - 1, 0))
    return [
        PulseMetrics(nrmse=error, cov=spread, mean_flip_deg=mean, **loads)
        for error, spread, mean, loads in zip(
            nrmse.tolist(), cov.tolist(), means.tolist(), figures, strict=True
        )
    ]


def _delayed_nrmse(regions: PulseRegions, designs: Sequence[Design]) -> Reals:
    """A delay turns alternate spokes opposite ways, by their slice's frequency offset times the delay."""

    def delayed(design: Design, delay_us: float) -> Design:
        timing = design.timing
        offsets_mm = regions.centre_mm[design.regions] @ timing.gradients.axes[2]
        turns = RAD_PER_MM * timing.select_mt_m * offsets_mm * (1e-6 * delay_us / RASTER_S)
        phases = np.outer(turns, (-1) ** np.arange(timing.points))
        return design._replace(volts=design.volts * np.exp(1j * phases)[..., None])

    late, early = ([delayed(each, delay_us) for each in designs] for delay_us in (_DELAY_US, -_DELAY_US))
    return np.maximum(*(regions.nrmse(regions.flip_deg(each)) for each in (late, early)))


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


def _warnings(pulses: Sequence[Pulse], regions: PulseRegions, options: PulseOptions) -> list[str]:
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
        for pulse, target_rad in zip(pulses, regions.target_rad, strict=True)
        if pulse.metrics.mean_flip_deg < _NOTABLE_SHORTFALL * math.degrees(target_rad)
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
