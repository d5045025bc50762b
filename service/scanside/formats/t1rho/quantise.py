"""Maps as whole numbers, for scanners and archives that store nothing else."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.t1rho.map_names import unit_of
from scanside.t1rho.status import Status

_PHASE_SPAN_DEG = 400


def scale_of(
    name: str, values: NDArray[Any], most: int, status: NDArray[Any] | None = None
) -> tuple[float, float]:
    """The value of one stored step, and of a stored 0. Fixed by the kind of map wherever its values allow,
    because some consoles show stored values."""
    if values.dtype.kind != "f":
        return 1, 0
    unit = unit_of(name)
    if unit == "deg":
        return _step_for(_PHASE_SPAN_DEG, most), 0 if name.endswith("_se") else -_PHASE_SPAN_DEG // 2
    usual = {"ms": 0.001 if name.startswith("short") else 0.1, "1": 1e-4}.get(unit)
    if usual and (name.endswith("_se") or name == "nrmsr"):  # Boundless in noise, so they saturate.
        return usual / 10 if unit == "ms" else usual, 0
    if (
        unit == "arbitrary"
        and status is not None
        and (determined := status != Status.UNDETERMINED.value).any()
    ):
        # In air an amplitude can be extrapolated to any size, and would leave tissue a step or two.
        values = values[determined]
    highest = min(float(np.fmax.reduce(values, axis=None, initial=0)), float(np.finfo(np.float32).max))
    return max(usual or 0, _step_for(highest, most)) or 1, 0


def stored(plane: NDArray[Any], step: float, offset: float, most: int) -> NDArray[np.uint16]:
    """0 is kept for voxels that have no value."""
    if plane.dtype.kind != "f":
        return np.ascontiguousarray(plane, "<u2")
    with np.errstate(all="ignore"):
        steps = plane - offset
        steps /= step
        np.clip(np.rint(steps, out=steps), 1, most, out=steps)
    return np.ascontiguousarray(np.fmax(steps, 0, out=steps), "<u2")


def scale_in_words(step: float, offset: float, unit: str) -> str:
    shown = "" if unit in ("1", "arbitrary") else f" {unit}"
    return f"stored x {step:g}{f' {offset:+g}' if offset else ''}{shown}"


def _step_for(highest: float, most: int) -> float:
    return float(10.0 ** math.ceil(math.log10(highest / most))) if highest else 0
