"""Weights at the few digits of a text file, with every limit held for exactly those digits."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_UP, Context
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.result import from_polar
from scanside.shim.result import Shim

if TYPE_CHECKING:
    from scanside.ptx.limits import Limits


@dataclass(frozen=True, eq=False)
class RoundedShims:
    """Shim `i` is driven as `scale * magnitude[i]` at `phase[i]`."""

    magnitude: NDArray[np.float64]
    """`(shims, channels)`"""
    phase: NDArray[np.float64]
    """In degrees or radians, as asked for."""
    scale: float
    """Has six significant digits."""
    reached: list[float]
    """Each shim's fraction of the target, with these digits."""


def round_shims(
    shims: Sequence[Shim], limits: "Limits", scale: float, decimals: int, *, radians: bool = False
) -> RoundedShims:
    """Returns the shims as multiples of `scale`, at so many decimals.

    Where rounding to the nearest would break a limit, that shim's magnitudes are lowered until it holds.
    """
    scale, bands = significant(scale, 6, ROUND_UP), [shim.bands for shim in shims]
    exact, per_degree = (
        np.array([shim.magnitude * (shim.scale / scale) for shim in shims]),
        np.pi / 180 if radians else 1,
    )
    phase = np.round([shim.phase_deg * per_degree for shim in shims], decimals) + 0.0  # No "-0.000".
    magnitude, kept, step = np.round(exact, decimals), np.ones((len(shims), 1)), 10.0**-decimals
    while (
        over := limits.allowed(limits.of_shims(from_polar(scale * magnitude, phase / per_degree), bands)) < 1
    ).any():
        magnitude[over] = np.round(np.floor(exact * kept / step) * step, decimals)[over]
        kept[over] *= 1 - step
    reached = (
        (magnitude * exact).sum(axis=1) / np.square(exact).sum(axis=1) * [shim.reached for shim in shims]
    )
    return RoundedShims(magnitude, phase, scale, reached.tolist())


def significant(value: float, digits: int, rounding: str) -> float:
    """Returns `value` at so many significant digits, by one of `decimal`'s roundings."""
    return float(Context(prec=digits, rounding=rounding).create_decimal(repr(float(value))))
