"""The warnings of a design."""

from collections.abc import Iterator, Sequence
from decimal import ROUND_UP

import numpy as np

from scanside.ptx.limits import SCANNER, Limits
from scanside.shim.options import ShimOptions
from scanside.shim.region.groups import name_slices
from scanside.shim.region.regions import Regions, Response
from scanside.shim.result import Shim
from scanside.shim.rounding import significant

_LEAST_SAR_FOR_POWER = 1e-3
_NOTABLE_RESCALE = 0.01


def channel_warnings(regions: Regions, dead: list[int], weak: list[int]) -> Iterator[str]:
    """Names each dead and each weak channel."""
    for channel in dead:
        silent = ~regions.live[:, channel - 1]
        where = "the mask" if silent.all() else regions.name(silent)
        yield f"Channel {channel} has no field in {where}, so a design gives it weight 0 there."
    for channel in weak:
        yield f"Channel {channel} is very weak: under a third of the median channel's field. Check the coil."


def sar_warnings(limits: Limits, shortest_tr_ms: float | None) -> Iterator[str]:
    """Says if local SAR is not bounded, and what the scanner's limits ask of a sequence with no known TR."""
    loads = limits.loads
    if shortest_tr_ms is not None and not limits.shared:
        yield (
            "The scanner's limits on mean SAR and power hold at a TR of "
            f"{significant(shortest_tr_ms, 3, ROUND_UP):g} ms or more, if each pulse is played once in it "
            "and there is no other RF. Give tr_ms to design for your sequence."
        )
    elif limits.of_scanner and not limits.shared:
        yield (
            "The scanner's limits on mean SAR and power need the pulse's volts and duration, so only the "
            "ratios to the baseline bound them. Give flip_angle_deg, pulse_ms and tr_ms to design for them."
        )
    if not loads.has_vops:
        yield (
            "Local SAR was not assessed: there are no VOPs, so max_sar_ratio was not applied. "
            "The power limit does not bound local SAR."
        )
    elif not loads.assesses_local_sar:
        yield "Local SAR was not assessed: the VOPs are all diagonal, so they only cap each channel's power."


def shim_warnings(shims: Sequence[Shim]) -> Iterator[str]:
    """Says where the VOPs may miss a shim, and where the limits stop one short of its target."""
    sar = [(shim, shim.metrics.sar_ratio) for shim in shims if shim.metrics.sar_ratio is not None]
    if unseen := [shim for shim, ratio in sar if ratio < _LEAST_SAR_FOR_POWER * shim.metrics.power_ratio]:
        yield f"The VOPs give almost no SAR for the shim of {_name(unseen)}, so they may not cover it."
    # The solver's own margin is not worth a warning.
    if lowered := [shim for shim in shims if shim.reached < 0.9995]:
        least = f"{min(shim.reached for shim in lowered):.1%} of it{' or more' if len(lowered) > 1 else ''}"
        yield f"The limits keep {_name(lowered)} under the target, at {least}."


def supplied_warnings(given: Response, shims: Sequence[Shim]) -> Iterator[str]:
    """Says if the weights were rescaled: their sender would take power and SAR for their own drive's."""
    factors = [shim.scale / np.linalg.norm(row) for row, shim in zip(given.weights, shims, strict=True)]
    if max(abs(factor - 1) for factor in factors) > _NOTABLE_RESCALE:
        span = " to ".join(dict.fromkeys(f"{factor:.3g}" for factor in (min(factors), max(factors))))
        yield (
            f"The weights were multiplied by {span} to drive them to the target, and power and SAR are "
            "given for that drive."
        )


def limit_warnings(limits: Limits, *, unit_drive: bool) -> Iterator[str]:
    """Names the limits that cannot do their job. `unit_drive` is a baseline of norm 1 with no target."""
    absolute = dict.fromkeys(
        "the scanner's limit on volts" if bound.set_by == SCANNER else bound.set_by
        for bound in limits.bounds
        if bound.kind != "ratio" and np.min(bound.limit) < np.inf
    )
    if absolute and unit_drive:
        yield (
            f"With no target, {' and '.join(absolute)} applied to a baseline drive of norm 1. For limits in "
            "volts or W/kg, give target or flip_angle_deg, or the baseline in volts."
        )


def small_region_warnings(regions: Regions, options: ShimOptions) -> Iterator[str]:
    """Says where evenness alone does not decide the shim."""
    small = regions.underdetermined
    if small.any() and options.objective in ("uniform", "cov"):
        yield (
            f"There are fewer voxels than channels in {regions.name(small)}, so the shim there fits their "
            "noise, and says nothing of the field around them. For the most field in a few voxels, set "
            "objective to worst-voxel or efficiency."
        )


def _name(shims: Sequence[Shim]) -> str:
    return name_slices(sorted(index for shim in shims for index in shim.slices))
