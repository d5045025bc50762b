"""Siemens pTx exports: `AdjDataUser`, `SarDataUser` and `SysDataUser`, under the names of our parts."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.arrays.holder import Holder
from scanside.formats.arrays.lazy import LazyArray
from scanside.formats.limits import Reading

ADJUSTMENT, SAR, SYSTEM = "Siemens AdjDataUser", "Siemens SarDataUser", "Siemens SysDataUser"
VOLT_LIMITS = ("UCoilLimit", "umax")
"""The coil's and the system's, in a `SysDataUser`. No channel may pass either."""
_LONGEST_AXIS = 4096


def translated(holder: Holder, part: str) -> Holder:
    """Returns the file with its arrays renamed, if it is one of the three; else as it is."""
    arrays = holder.arrays
    if {"Adj.S", "Adj.values_m", "Adj.values_n"} <= arrays.keys():
        return _adjustment(holder, part)
    if {"ZZ", "ZZtype"} <= arrays.keys():
        return replace(holder, kind=SAR, arrays={"vops": arrays["ZZ"]}, stated=arrays)
    if "txScaleFactor" in arrays and (
        arrays.keys() & VOLT_LIMITS or all(len(array.shape) < 3 for array in arrays.values())
    ):
        return replace(holder, kind=SYSTEM, arrays={"baseline": arrays["txScaleFactor"]}, stated=arrays)
    return holder


def stated_values(holder: Holder, name: str, reading: Reading) -> NDArray[np.float64]:
    """Returns one of the file's small variables as a flat list, which is empty if there is none."""
    array = holder.stated.get(name)
    if array is None or not array.size:
        return np.empty(0)
    reading.paths.update(holder.paths)
    return np.asarray(array.admit(name, reading).load().real, np.float64).ravel()


def _adjustment(holder: Holder, part: str) -> Holder:
    maps = holder.arrays["Adj.S"]
    axes = [holder.arrays.get(f"Adj.values_{axis}") for axis in "mns"]
    rows, columns = holder.arrays["Adj.values_m"].size, holder.arrays["Adj.values_n"].size
    if len(maps.shape) not in (2, 3) or maps.shape[0] != rows * columns:
        raise InputError(f"{part}: {holder.label} has an Adj.S that does not fit its axes. Export it again.")
    channels, slices = (*maps.shape, 1)[1:3]
    shape = (rows, columns, slices)

    def load_maps() -> NDArray[np.complexfloating]:
        return maps.load().reshape(rows, columns, channels, slices, order="F").transpose(0, 1, 3, 2)

    arrays = {"b1": replace(maps, shape=(*shape, channels), load=load_maps)}
    body, region = (holder.arrays.get(name) for name in ("Adj.W", "Adj.R"))
    if body is not None:
        if body.size != maps.size // max(channels, 1):
            raise InputError(
                f"{part}: {holder.label} has an Adj.W that does not fit its maps. Export it again."
            )
        arrays["mask"] = _mask(body, region, shape)
    if (b0 := holder.arrays.get("Adj.B0")) is not None and b0.size == rows * columns * slices:
        arrays["b0_hz"] = replace(b0, shape=shape, load=lambda: b0.load().reshape(shape, order="F"))
    nominal_mm = tuple(map(_step_mm, axes))
    return replace(
        holder,
        kind=ADJUSTMENT,
        arrays=arrays,
        stated=holder.arrays,
        nominal_mm=nominal_mm,
        sidecar={"Units": "uT/V"},
    )


def _mask(body: LazyArray, region: LazyArray | None, shape: tuple[int, ...]) -> LazyArray:
    def load() -> NDArray[np.bool_]:
        mask: NDArray[np.bool_] = body.load().reshape(shape, order="F") != 0
        if region is not None and region.size == body.size and (inside := region.load() != 0).any():
            mask &= inside.reshape(shape, order="F")
        return mask

    return LazyArray(shape, np.dtype(bool), load, copies=20)


def _step_mm(coordinates: LazyArray | None) -> float:
    if (
        coordinates is None
        or not 1 < coordinates.size <= _LONGEST_AXIS
        or coordinates.dtype.kind not in "iuf"
    ):
        return 1.0
    first, second = coordinates.load().ravel()[:2].tolist()
    return float(abs(second - first)) if 1e-6 < abs(second - first) < 1e6 else 1.0
