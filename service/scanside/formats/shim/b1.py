"""B1+ maps from any format, with what their files say of unit and default shim."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.arrays.lazy import LazyArray
from scanside.formats.files.folders import numbers_in
from scanside.formats.limits import Reading
from scanside.formats.parts.lazy_images import LazyImages
from scanside.formats.parts.request_files import Found, RequestFiles, refuse_option
from scanside.formats.parts.stacking import MOST_IMAGES, StackAxis, by_component, stack_components
from scanside.formats.shim import tfl_rfmap
from scanside.ptx.units import TESLA_PER_UNIT
from scanside.runtime.run import Run

if TYPE_CHECKING:
    from scanside.formats.dicom.origin import Origin

OTHER_JOB = "Spin-lock or multi-echo images go to the t1rho job (scanside t1rho, fit_t1rho or /v1/t1rho)."

_NO_PHASE = "b1: is real, so it has no phase to shim with. Send complex maps."
_SAMPLES_PER_AXIS = 8


@dataclass(frozen=True)
class B1Maps:
    """Complex `(x, y, z, channels)` maps that are ready to load, in `unit` where the files give one."""

    stack: LazyImages
    unit: str | None = None
    default_shim: NDArray[Any] | None = None
    """As the scanner's header gives it."""
    origin: "Origin | None" = None
    direction_assumed: bool = False
    """Whether the slices may run the other way from the first."""


def read_b1(inputs: RequestFiles, axis: int | None, series: Sequence[int], numbering: str | None) -> B1Maps:
    """Finds the maps from headers alone. The arguments are `channel_axis`, `series` and `slice_numbering`."""
    if frames := inputs.frames():
        from scanside.formats.dicom.field_maps import read_series

        refuse_option("channel_axis", axis, "DICOM")
        refuse_option("slice_numbering", numbering, "DICOM")
        raw, volts, default_shim, origin = read_series(frames, series, inputs.reading)
        return replace(_measured(raw, volts, inputs), default_shim=default_shim, origin=origin)
    refuse_option("series", series or None, "files that are not DICOM")
    holders = inputs.main.holders
    if any(
        "SpinLockTime" in h.sidecar or ("tsl_ms" in h.arrays and not inputs.named("b1", h)) for h in holders
    ):
        raise InputError(f"b1: has spin-lock times, so it is no B1+ map. {OTHER_JOB}")
    any_complex = any(array.dtype.kind == "c" for holder in holders for array in holder.arrays.values())

    def fits(array: LazyArray) -> bool:
        if any_complex:
            return array.dtype.kind == "c" and len(array.shape) in (3, 4)
        return len(array.shape) in (4, 5) and 2 in array.shape

    arrays = inputs.main_arrays(fits)
    if any(inputs.named("vops", holder) is array for holder, array in arrays):
        raise InputError(
            "b1: holds SAR matrices and no B1+ maps. Send the maps as b1, and this file as vops."
        )
    sidecar = arrays[0].holder.sidecar
    if len(arrays) == 1 and tfl_rfmap.is_converted(arrays[0]):
        refuse_option("channel_axis", axis, "a tfl_rfmap")
        raw = tfl_rfmap.unscrambled(arrays[0], numbering, inputs.reading)
        maps = _measured(raw, tfl_rfmap.converted_volts(sidecar), inputs)
        return replace(maps, direction_assumed=not numbering and raw.grid.shape3[2] > 1)
    refuse_option("slice_numbering", numbering, "maps other than dcm2niix's tfl_rfmap")
    groups = by_component(arrays)
    pair = _pair_axis(arrays, axis) if len(groups) == 1 else None
    if pair is not None:
        groups = by_component([_from_pairs(found, pair, inputs.reading) for found in arrays])
        if axis is not None:  # It was counted with the pairs' axis.
            axis %= len(arrays[0].array.shape)
            axis -= axis > pair
    for files in groups.values():
        _check_separate_channels(files, axis, inputs.reading)
    stack = stack_components("b1", groups, StackAxis("channel_axis", "channels", axis), inputs.reading)
    if stack.dtype.kind != "c":
        sidecar_hint = " A Siemens tfl_rfmap needs its JSON sidecar too." if stack.kind == "NIfTI" else ""
        raise InputError(f"{_NO_PHASE}{sidecar_hint} {OTHER_JOB}")

    def load(run: Run) -> NDArray[Any]:
        maps = stack.load(run)
        if pair is not None and not ((maps.real < 0).any() and (maps.imag < 0).any()):
            raise InputError(
                f"{_NO_PHASE} Axis {pair} holds no real and imaginary parts, as one is never negative. "
                f"For magnitude and phase, send two files, named as b1_mag and b1_phase. {OTHER_JOB}"
            )
        _refuse_decay(maps)
        return maps

    return B1Maps(replace(stack, load=load), unit_named(str(sidecar.get("Units"))))


def _pair_axis(arrays: Sequence[Found], channel_axis: int | None) -> int | None:
    """The axis that may hold real and imaginary parts: the last if its length is 2, or else the only such."""
    holder, array = arrays[0]
    shape = array.shape
    if any(other.dtype.kind == "c" or other.shape != shape for _, other in arrays):
        return None
    # A position takes up three axes, and one file needs another for its channels.
    spatial = 3 if holder.nominal_mm or holder.affine is not None else 0
    if not max(spatial, 2) + 1 + (len(arrays) == 1) <= len(shape) <= 5:
        return None
    taken = None if channel_axis is None else channel_axis % len(shape)
    pairs = [axis for axis, size in enumerate(shape) if size == 2 and axis >= spatial and axis != taken]
    return pairs[-1] if len(pairs) == 1 or len(shape) - 1 in pairs else None


def _from_pairs(found: Found, axis: int, reading: Reading) -> Found:
    pairs = found.array.moved_last(axis)
    reading.count_array("b1", 0, 8 * pairs.size)
    reading.warn(f"Axis {axis} of b1, counted from 0, was taken as its real and then its imaginary part.")
    dtype = np.result_type(pairs.dtype, np.complex64)

    def load() -> NDArray[np.complexfloating]:
        values = np.empty(pairs.shape[:-1], dtype, order="F")
        values.real, values.imag = np.moveaxis(pairs.load(), -1, 0)
        return values

    return Found(found.holder, LazyArray(pairs.shape[:-1], dtype, load))


def _check_separate_channels(files: Sequence[Found], axis: int | None, reading: Reading) -> None:
    """Two subjects' maps would pass for twice the channels, and a shell lists `ch10` before `ch2`."""
    if len(files) == 1:
        return
    shapes = [array.shape for _, array in files]
    if (most := max(shape[(-1 if axis is None else axis) % 4] if shape[3:] else 1 for shape in shapes)) > 1:
        raise InputError(
            f"b1: there are {len(files)} files, with up to {most} channels each, so they look like separate "
            "scans. Send one scan, or one file per channel, or use --cohort."
        )
    slices = (*shapes[0], 1, 1, 1)[2]
    if files[0].holder.kind in ("npy", "npz", "MATLAB") and 1 < slices <= MOST_IMAGES:
        reading.warn(
            f"The {len(files)} files were taken as one channel each, with {slices} slices. If "
            "each holds a scan's channels instead, send one, or use --cohort."
        )
    for column in numbers_in(holder.stem for holder, _ in files):
        if sorted(column) == [min(column) + step for step in range(len(column))]:
            if list(column) == sorted(column):
                return
            raise InputError(
                f"b1: by their names the channels come in the order {', '.join(f'{n:g}' for n in column)}. "
                "Send them in rising order, or send their folder."
            )


@np.errstate(all="ignore")
def _refuse_decay(maps: NDArray[np.complexfloating]) -> None:
    """A coil's channels differ in phase from place to place. A decay's images only get fainter."""
    sample = maps[tuple(slice(None, None, size // _SAMPLES_PER_AXIS + 1) for size in maps.shape[:-1])]
    sample = sample.reshape(-1, maps.shape[-1])
    peaks = np.nan_to_num(np.abs(sample).max(axis=1), posinf=0)
    bright = sample[peaks > 0.3 * peaks.max()] / peaks.max()
    if len(bright) < 16 or maps.shape[-1] < 3:
        return
    products = bright[:, 1:] * bright[:, :1].conj()
    in_phase = (np.abs(products.sum(axis=0)) > 0.95 * np.abs(products).sum(axis=0)).all()
    if in_phase and np.mean(np.abs(bright[:, -1]) < 0.99 * np.abs(bright[:, 0])) > 0.9:
        raise InputError(f"b1: its channels only get fainter, as the images of a decay do. {OTHER_JOB}")


def _measured(raw: LazyImages, volts: float | None, inputs: RequestFiles) -> B1Maps:
    return B1Maps(tfl_rfmap.field_stack(raw, volts, inputs.reading), "nT/V" if volts else None)


def unit_named(text: str) -> str | None:
    """`nT/V` or `uT/V`, from any spelling of it. None for other text."""
    plain = text.lower().replace("µ", "u").replace("μ", "u")
    return next((unit for unit in TESLA_PER_UNIT if unit.lower() == plain), None)
