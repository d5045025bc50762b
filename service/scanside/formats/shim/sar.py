"""SAR matrices, as `(n, channels, channels)`. None is transposed: SAR is `wᴴQw` with `Q` as stored."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError, LimitError
from scanside.formats.arrays.lazy import LazyArray
from scanside.formats.parts.request_files import RequestFiles, refuse_option
from scanside.settings import settings

_LOCAL_SAR_TYPE = 6


def read_vops(
    inputs: RequestFiles, channels: int, axis: str | None, types: Sequence[int] | None
) -> LazyArray | None:
    def fits(array: LazyArray) -> bool:
        return len(array.shape) == 3 and (channels, channels) in (array.shape[:2], array.shape[1:])

    found = inputs.find("vops", fits)
    if found is None or found.holder.vop_types is None:
        refuse_option("vop_type", types, "a request with no SarDataUser")
    if found is None:
        refuse_option("vop_axis", axis, "a request with no VOPs")
        return None
    holder, array = found
    if holder.vop_types is not None:
        vops = _of_type(
            array, holder.vop_types.admit("vops", inputs.reading), types or [_LOCAL_SAR_TYPE], channels
        )
    elif array.shape == (channels, channels):
        vops = LazyArray((1, *array.shape), array.dtype, lambda: array.load()[None])
    else:
        vops = _turned(array, channels, axis)
    if vops.shape[0] > settings().max_vops:
        raise LimitError(
            f"vops: there are {vops.shape[0]:,}, over the limit of {settings().max_vops:,}. "
            "Compress them further, or raise SCANSIDE_MAX_VOPS."
        )
    return vops


def _turned(array: LazyArray, channels: int, axis: str | None) -> LazyArray:
    square = (channels, channels)
    layouts = {"first": array.shape[1:] == square, "last": array.shape[:-1] == square}
    possible = [name for name, fits in layouts.items() if fits and axis in (None, name)]
    if not possible:
        raise InputError(
            f"vops: has shape {array.shape}, but the maps have {channels} channels. "
            f"Send (n, {channels}, {channels}) or ({channels}, {channels}, n), with a vop_axis that agrees."
        )

    def load() -> NDArray[Any]:
        values = array.load()
        readings = {"first": values, "last": np.moveaxis(values, -1, 0)}
        return readings[possible[0]] if len(possible) == 1 else _the_hermitian_one(*readings.values())

    return LazyArray((array.size // channels**2, *square), array.dtype, load)


def _the_hermitian_one(first: NDArray[Any], last: NDArray[Any]) -> NDArray[Any]:
    """With as many VOPs as channels the shape does not tell the layout, but SAR matrices are Hermitian."""
    if not _is_hermitian(last) or np.array_equal(first, last):
        return first
    if not _is_hermitian(first):
        return last
    raise InputError(
        "vops: there are as many VOPs as channels, and they are valid along either axis. "
        "Set vop_axis to first or last."
    )


def _is_hermitian(matrices: NDArray[Any]) -> bool:
    with np.errstate(all="ignore"):
        values = matrices.astype(np.complex128)
        return bool(np.abs(values - values.conj().swapaxes(1, 2)).max() <= 1e-4 * np.abs(values).max())


def _of_type(array: LazyArray, labels: LazyArray, types: Sequence[int], channels: int) -> LazyArray:
    if (*array.shape, 1)[:3] != (channels, channels, labels.size) or len(array.shape) > 3:
        raise InputError(
            f"vops: ZZ has shape {array.shape}, but there are {channels} channels and {labels.size} entries "
            "in ZZtype. Send this coil's SarDataUser."
        )
    kinds = labels.load().real.ravel()
    if not np.isin(types, kinds).all():
        present, counts = np.unique(kinds, return_counts=True)
        choices = ", ".join(f"{kind:g} ({count})" for kind, count in zip(present[:20], counts, strict=False))
        raise InputError(
            f"vop_type: the file lacks matrices of type {', '.join(map(str, types[:8]))}. "
            f"Its types and their counts are {choices}. Give the one that is local SAR on this scanner."
        )
    chosen = np.flatnonzero(np.isin(kinds, types))

    def load() -> NDArray[Any]:
        return np.moveaxis(np.atleast_3d(array.load()), -1, 0)[chosen]

    return LazyArray((len(chosen), channels, channels), array.dtype, load)
