"""VOPs from any format, as `(n, channels, channels)`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError, LimitError
from scanside.formats.arrays.lazy import LazyArray
from scanside.formats.arrays.siemens_ptx import SAR
from scanside.formats.parts.request_files import Found, RequestFiles, refuse_option
from scanside.formats.shim.siemens_limits import SarFile
from scanside.settings import settings


def read_vops(
    inputs: RequestFiles, channels: int, axis: str | None, types: Sequence[int] | None
) -> Found | None:
    """Returns the request's VOPs and their file. `axis` and `types` are `vop_axis` and `vop_type`."""

    def fits(array: LazyArray) -> bool:
        return len(array.shape) == 3 and (channels, channels) in (array.shape[:2], array.shape[1:])

    found = inputs.find("vops", fits)
    if found is None or found.holder.kind != SAR:
        refuse_option("vop_type", types, "a request with no SarDataUser")
    if found is None:
        refuse_option("vop_axis", axis, "a request with no VOPs")
        return None
    holder, array = found
    if holder.kind == SAR:
        file = SarFile.read(holder, channels, inputs.reading)
        chosen = np.flatnonzero(np.isin(file.types, file.local_sar_types(types)))
        vops = LazyArray((len(chosen), channels, channels), array.dtype, lambda: file.matrices()[chosen])
    elif array.shape == (channels, channels):
        vops = LazyArray((1, *array.shape), array.dtype, lambda: array.load()[None])
    else:
        vops = _turned(array, channels, axis)
    if vops.shape[0] > settings().max_vops:
        raise LimitError(
            f"vops: there are {vops.shape[0]:,}, over the limit of {settings().max_vops:,}. "
            "Compress them further, or raise SCANSIDE_MAX_VOPS."
        )
    return Found(holder, vops)


def _turned(array: LazyArray, channels: int, axis: str | None) -> LazyArray:
    square = (channels, channels)
    layouts = {"first": array.shape[1:] == square, "last": array.shape[:-1] == square}
    possible = [name for name, fits in layouts.items() if fits and axis in (None, name)]
    if not possible:
        raise InputError(
            f"vops: has shape {array.shape}, but the maps have {channels} channels. "
            f"Send (n, {channels}, {channels}) or ({channels}, {channels}, n), with a vop_axis that agrees."
        )

    def load() -> NDArray[np.number]:
        values = array.load()
        readings = {"first": values, "last": np.moveaxis(values, -1, 0)}
        return readings[possible[0]] if len(possible) == 1 else _the_hermitian_one(*readings.values())

    return LazyArray((array.size // channels**2, *square), array.dtype, load)


def _the_hermitian_one(first: NDArray[np.number], last: NDArray[np.number]) -> NDArray[np.number]:
    """With as many VOPs as channels the shape does not tell the layout, but SAR matrices are Hermitian."""
    if not _is_hermitian(last) or np.array_equal(first, last):
        return first
    if not _is_hermitian(first):
        return last
    raise InputError(
        "vops: there are as many VOPs as channels, and they are valid along either axis. "
        "Set vop_axis to first or last."
    )


def _is_hermitian(matrices: NDArray[np.number]) -> bool:
    with np.errstate(all="ignore"):
        values = matrices.astype(np.complex128)
        return bool(np.abs(values - values.conj().swapaxes(1, 2)).max() <= 1e-4 * np.abs(values).max())
