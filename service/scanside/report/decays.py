"""A region's mean signal beside its fit, scaled for a small chart."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from scanside.t1rho.curves import fitted_curves
from scanside.wording import region_title

# Smaller residuals do not matter, and must not look as if they did.
_LEAST_REACH_PERCENT = 2
_HIGHEST_SHARE = 1.08


class Decay(NamedTuple):
    """Times are shares of `longest_ms`, signals of `top`, and residuals of `reach` percent of `top`."""

    title: str
    longest_ms: float
    top: float
    reach: int
    points: list[list[float]]
    """For each image: its time, its signal, and its residual."""
    curves: list[list[list[float]]]
    """For each kind of preparation: times and signals."""


def decay_of(region: Mapping[str, Any], summary: Mapping[str, Any]) -> Decay | None:
    """None for a region whose mean signal has no fit."""
    measured, fit = np.array(region["mean_signal"], float), region["mean_signal_fit"]
    if fit["amplitude"] is None or not (top := measured.max()) > 0:
        return None
    curves = fitted_curves(summary, fit)
    times_ms = np.add(summary["tsl_ms"], summary.get("t2_prep_ms") or 0)
    # The fitted signal has the noise floor, which the curves do not. Results of release 0.1.0 lack it.
    fitted = region.get("fitted_signal") or np.interp(times_ms, curves[0].times_ms, curves[0].signal)
    residuals = np.nan_to_num(100 * (measured - np.array(fitted, float)) / top)
    reach = max(math.ceil(np.abs(residuals).max()), _LEAST_REACH_PERCENT)
    points = np.column_stack([times_ms / times_ms.max(), measured / top, residuals / reach])
    lines = [np.column_stack([curve.times_ms / times_ms.max(), curve.signal / top]) for curve in curves]
    on_chart = [line[line[:, 1] <= _HIGHEST_SHARE].tolist() for line in lines]
    return Decay(region_title(region), times_ms.max(), top, reach, points.tolist(), on_chart)
