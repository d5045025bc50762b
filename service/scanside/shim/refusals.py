"""Why limits cannot be met, with values that work when they are sent back."""

from collections.abc import Sequence
from decimal import ROUND_DOWN, ROUND_UP
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.ptx.limits import SCANNER, Bound, Limits
from scanside.ptx.usage import Usage
from scanside.shim.region.groups import name_slices
from scanside.shim.rounding import significant

# Covers the solver's own margin.
_SPARE = 1.001


class Shortfall(NamedTuple):
    """A region in which no shim meets the limits."""

    slices: list[int]
    bands: int
    weights: NDArray[np.complex128]
    """Of the nearest shim, at the drive at which the limits are measured."""


def ratios_too_low(shortfalls: Sequence[Shortfall], limits: Limits) -> InputError:
    """Returns the error that names the ratios which fail, and values that every region can meet."""
    failing = [
        usage for bound, usage in _usage(shortfalls, limits) if bound.kind == "ratio" and usage.fraction > 1
    ]
    worst = max(shortfalls, key=lambda each: _excess([each], limits, ("ratio",)))
    needed = (f"{usage.set_by} to {significant(usage.value * _SPARE, 3, ROUND_UP):g}" for usage in failing)
    return InputError(
        f"{failing[0].set_by}: no shim of {name_slices(worst.slices)} gives the baseline's mean field within "
        f"{' and '.join(f'{usage.set_by}={usage.limit:g}' for usage in failing)}. "
        f"Raise {' and '.join(needed)}, or more."
    )


def target_too_high(
    shortfalls: Sequence[Shortfall], limits: Limits, option: str, stated: float
) -> InputError:
    """Returns the error that names the limits which bind, and the most that `option` can be."""
    kinds = ("peak", "mean")
    excess, worst = (
        _excess(shortfalls, limits, kinds),
        max(shortfalls, key=lambda each: _excess([each], limits, kinds)),
    )
    at_fault = [worst] if _excess([worst], limits, kinds) >= excess else shortfalls
    binding = [
        (bound, usage)
        for bound, usage in _usage(at_fault, limits)
        if bound.kind in kinds and _squared(bound, usage) > 0.99 * excess
    ]
    names = (
        f"the scanner's limit of {usage.limit:g}{usage.unit and ' '}{usage.unit} ({usage.quantity})"
        if usage.set_by == SCANNER
        else usage.set_by
        for _, usage in binding
    )
    remedies = ["Lower it to that"]
    remedies += ["lengthen pulse_ms"] * (option != "target")
    remedies += ["lengthen tr_ms"] * (limits.shared and all(bound.kind == "mean" for bound, _ in binding))
    remedies += ["raise the limit"] * all(usage.set_by != SCANNER for _, usage in binding)
    where = name_slices(sorted(index for shortfall in at_fault for index in shortfall.slices))
    most = significant(stated / (excess * _SPARE) ** 0.5, 4, ROUND_DOWN)
    return InputError(
        f"{option}: {stated:.4g} cannot be reached in {where} within {' and '.join(names)}. "
        f"The most that can be is {most:g}. {', or '.join(remedies)}."
    )


def _usage(shortfalls: Sequence[Shortfall], limits: Limits) -> list[tuple[Bound, Usage]]:
    weights = np.array([shortfall.weights for shortfall in shortfalls])
    table = limits.usage(limits.of_shims(weights, [shortfall.bands for shortfall in shortfalls]))
    return list(zip(limits.bounds, table, strict=True))


def _squared(bound: Bound, usage: Usage) -> float:
    """The usage as a ratio of powers."""
    return usage.fraction**2 if bound.kind == "peak" else usage.fraction


def _excess(shortfalls: Sequence[Shortfall], limits: Limits, kinds: tuple[str, ...]) -> float:
    return max(_squared(bound, usage) for bound, usage in _usage(shortfalls, limits) if bound.kind in kinds)
