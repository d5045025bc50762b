"""What a design has to tell its user: warnings, and why limits cannot be met."""

import statistics
from collections.abc import Iterator, Sequence
from decimal import ROUND_DOWN, ROUND_UP

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.ptx.limits import ABSOLUTE_OPTIONS, RELATIVE_OPTIONS, Loads
from scanside.shim.options import ShimOptions
from scanside.shim.region.regions import Region, Response, name_slices
from scanside.shim.result import Shim, significant
from scanside.shim.solve import Shortfall

# Of the median channel's RMS field.
_WEAK_FIELD = 1 / 3
_LEAST_SAR_FOR_POWER = 1e-3
_NOTABLE_RESCALE = 0.01
# A figure that an error offers has to work when it is sent back.
_SPARE = 1.001


def unreachable(
    shortfalls: Sequence[Shortfall], loads: Loads, options: ShimOptions, target: float
) -> InputError:
    """Names the limits that fail, and values that every region can meet."""
    relative = any(shortfall.relative for shortfall in shortfalls)
    shortfalls = [shortfall for shortfall in shortfalls if shortfall.relative == relative]
    worst = max(shortfalls, key=lambda shortfall: shortfall.usage.max())
    usage = np.max([shortfall.usage for shortfall in shortfalls], axis=0) if relative else worst.usage
    over = {
        option: float(usage[loads.rows(option)].max(initial=0))
        for option in (RELATIVE_OPTIONS if relative else ABSOLUTE_OPTIONS)
    }
    failing = [option for option, factor in over.items() if factor > 1]
    if relative:
        needed = (
            f"{option} to {significant(getattr(options, option) * over[option] * _SPARE, 3, ROUND_UP):g}"
            for option in failing
        )
        return InputError(
            f"{failing[0]}: no shim of {worst.region} gives the baseline's mean field within "
            f"{' and '.join(f'{option}={getattr(options, option):g}' for option in failing)}. "
            f"Raise {' and '.join(needed)}, or more."
        )
    name, stated = options.stated_target(target)
    most = significant(stated / (usage.max() * _SPARE) ** 0.5, 4, ROUND_DOWN)
    binding = " and ".join(option for option in failing if over[option] > 0.99 * usage.max())
    return InputError(
        f"{name}: {stated:.4g} cannot be reached in {worst.region} within {binding}. "
        f"The most that can be is {most:g}. Lower it to that, or raise the limit."
    )


def judge_channels(regions: Sequence[Region], used: NDArray[np.bool_]) -> tuple[list[int], list[int]]:
    """The channels with no field in some region, and those that are weak over all; counted from 1."""
    live = np.array([region.live for region in regions])
    strength = np.sqrt(sum(region.energy * (region.unit**2 * region.summed_weight) for region in regions))
    present = live.any(axis=0)
    weak = present & (strength < _WEAK_FIELD * statistics.median(strength[present].tolist()))
    return (np.flatnonzero(used & ~live.all(axis=0)) + 1).tolist(), (np.flatnonzero(weak) + 1).tolist()


def channel_warnings(regions: Sequence[Region], dead: list[int], weak: list[int]) -> Iterator[str]:
    for channel in dead:
        silent = [region for region in regions if not region.live[channel - 1]]
        where = "the mask" if len(silent) == len(regions) else _name(silent)
        yield f"Channel {channel} has no field in {where}, so a design gives it weight 0 there."
    for channel in weak:
        yield f"Channel {channel} is very weak: under a third of the median channel's field. Check the coil."


def shim_warnings(shims: Sequence[Shim], loads: Loads) -> Iterator[str]:
    if not loads.has_vops:
        yield (
            "Local SAR was not assessed: there are no VOPs, so max_sar_ratio was not applied. "
            "The power limit does not bound local SAR."
        )
    elif not loads.assesses_local_sar:
        yield "Local SAR was not assessed: the VOPs are all diagonal, so they only cap each channel's power."
    sar = [(shim, shim.metrics.sar_ratio) for shim in shims if shim.metrics.sar_ratio is not None]
    if unseen := [shim for shim, ratio in sar if ratio < _LEAST_SAR_FOR_POWER * shim.metrics.power_ratio]:
        yield f"The VOPs give almost no SAR for the shim of {_name(unseen)}, so they may not cover it."
    # The solver's own margin is not worth a warning.
    if lowered := [shim for shim in shims if shim.reached < 0.9995]:
        least = f"{min(shim.reached for shim in lowered):.1%} of it{' or more' if len(lowered) > 1 else ''}"
        yield f"The limits keep {_name(lowered)} under the target, at {least}."


def supplied_warnings(given: Sequence[Response], shims: Sequence[Shim]) -> Iterator[str]:
    """Someone who sends volts would read the power and SAR as those of their own drive."""
    factors = [shim.scale / np.linalg.norm(row.weights) for row, shim in zip(given, shims, strict=True)]
    if max(abs(factor - 1) for factor in factors) > _NOTABLE_RESCALE:
        span = " to ".join(dict.fromkeys(f"{factor:.3g}" for factor in (min(factors), max(factors))))
        yield (
            f"The weights were multiplied by {span} to drive them to the target, and power and SAR are "
            "given for that drive."
        )


def drive_warnings(options: ShimOptions, baseline: NDArray[np.complex128]) -> Iterator[str]:
    """A limit in volts never binds on a drive of norm 1."""
    absolute = [name for name in ABSOLUTE_OPTIONS if np.min(getattr(options, name) or np.inf) < np.inf]
    if absolute and options.target is None and abs(np.linalg.norm(baseline) - 1) < _NOTABLE_RESCALE:
        yield (
            f"With no target, {' and '.join(absolute)} applied to a baseline drive of norm 1. For limits in "
            "volts or W/kg, give target or flip_angle_deg, or the baseline in volts."
        )


def _name(parts: Sequence[Region] | Sequence[Shim]) -> str:
    return name_slices(sorted(index for part in parts for index in part.slices))
