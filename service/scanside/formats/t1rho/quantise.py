"""Maps as whole numbers, for scanners and archives that store nothing else, and their display windows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.t1rho.map_names import unit_of
from scanside.t1rho.status import Status

_PHASE_SPAN_DEG = 400
_TISSUE_SHARE = 0.15
_SAMPLES_PER_AXIS = 128
_SIGNED_MAPS = ("offset", "dispersion")


def scale_of(
    name: str, values: NDArray[Any], most: int, status: NDArray[Any] | None = None
) -> tuple[float, float]:
    """The value of one stored step, and of a stored 0, for stored values up to `most`.

    They are fixed by the kind of map wherever its values allow, because some consoles show stored values.
    """
    if values.dtype.kind != "f":
        return 1, 0
    unit = unit_of(name)
    if unit == "deg":
        return _step_for(_PHASE_SPAN_DEG, most), 0 if name.endswith("_se") else -_PHASE_SPAN_DEG // 2
    usual = {"ms": 0.001 if name.startswith("short") else 0.1, "1": 1e-4, "/s": 0.01}.get(unit)
    if usual and (name.endswith("_se") or name == "nrmsr"):  # Boundless in noise, so they saturate.
        return usual / 10 if unit == "ms" else usual, 0
    if unit != "ms" and status is not None and (determined := status != Status.UNDETERMINED.value).any():
        # In air an amplitude can be extrapolated to any size, and would leave tissue a step or two.
        values = values[determined]
    is_signed = name.startswith(_SIGNED_MAPS) and not name.endswith("_se")
    highest = float(np.fmax.reduce(np.abs(values) if is_signed else values, axis=None, initial=0))
    room = most // 2 - 1 if is_signed else most
    step = max(usual or 0, _step_for(min(highest, float(np.finfo(np.float32).max)), room)) or 1
    return step, float(f"{-step * (room + 1):.6g}") if is_signed else 0


def stored(plane: NDArray[Any], step: float, offset: float, most: int) -> NDArray[np.uint16]:
    """The values in steps from `offset`, from 1 to `most`. 0 is kept for voxels that have no value."""
    if plane.dtype.kind != "f":
        return np.ascontiguousarray(plane, "<u2")
    with np.errstate(all="ignore"):
        steps = plane - offset
        steps /= step
        np.clip(np.rint(steps, out=steps), 1, most, out=steps)
    return np.ascontiguousarray(np.fmax(steps, 0, out=steps), "<u2")


def scale_in_words(step: float, offset: float, unit: str) -> str:
    """As `stored x 0.1 ms`, for a series' description."""
    shown = "" if unit in ("1", "arbitrary") else f" {unit}"
    return f"stored x {step:g}{f' {offset:+.6g}' if offset else ''}{shown}"


def tissue_of(maps: Mapping[str, NDArray[Any]]) -> NDArray[np.bool_]:
    """For `window_of`: which of a sample of the voxels are bright and converged, or else have a value."""
    amplitude, converged = _sample(maps["amplitude"]), _sample(maps["status"]) == Status.CONVERGED
    if not converged.any():
        return np.asarray(np.isfinite(amplitude))
    return np.asarray(converged & (amplitude >= _TISSUE_SHARE * np.nanpercentile(amplitude[converged], 95)))


def window_of(
    name: str, values: NDArray[Any], tissue: NDArray[np.bool_] | None = None
) -> tuple[float, float]:
    """The values to show as black and as white, in the map's unit, so that the tissue gets many greys."""
    if values.dtype.kind != "f":
        return 0, max(1, int(values.max()))
    sample = _sample(values) if tissue is None else _sample(values)[tissue]
    if not (sample := sample[np.isfinite(sample) & (sample != 0)]).size:
        return 0, 1
    low, median, high = np.percentile(sample, (1, 50, 99)).tolist()
    if name.endswith("_ms"):  # Fluid lies far above tissue.
        return 0, 2.5 * median
    if name.startswith((*_SIGNED_MAPS, "phase", "beta")) and not name.endswith("_se"):
        margin = 0.05 * (high - low) or 0.1
        return low - margin, high + margin
    return 0, 1.05 * (min(high, 4 * median) if name.endswith("_se") else high)


def _sample(values: NDArray[Any]) -> NDArray[Any]:
    x, y = (math.ceil(size / _SAMPLES_PER_AXIS) for size in values.shape[:2])
    return values[::x, ::y]


def _step_for(highest: float, most: int) -> float:
    return float(10.0 ** math.ceil(math.log10(highest / most))) if highest else 0
