"""B1+ maps from any format, with what their files say of unit and default shim."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.parts.lazy_images import LazyImages
from scanside.formats.parts.request_files import RequestFiles, refuse_option
from scanside.formats.parts.stacking import by_component, stack_components
from scanside.formats.shim import tfl_rfmap

if TYPE_CHECKING:
    from scanside.formats.dicom.origin import Origin

TESLA_PER_UNIT = {"nT/V": 1e-9, "uT/V": 1e-6}


@dataclass(frozen=True)
class B1Maps:
    stack: LazyImages
    unit: str | None = None
    default_shim: NDArray[Any] | None = None
    """As the scanner's header gives it."""
    origin: "Origin | None" = None
    direction_assumed: bool = False
    """Whether the slices may run the other way from the first."""


def read_b1(inputs: RequestFiles, axis: int | None, series: Sequence[int], numbering: str | None) -> B1Maps:
    if frames := inputs.dicom_frames():
        from scanside.formats.dicom.field_maps import read_series

        refuse_option("channel_axis", axis, "DICOM")
        refuse_option("slice_numbering", numbering, "DICOM")
        raw, volts, default_shim, origin = read_series(frames, series, inputs.reading)
        return replace(_measured(raw, volts, inputs), default_shim=default_shim, origin=origin)
    refuse_option("series", series or None, "files that are not DICOM")
    arrays = inputs.main_arrays(lambda array: array.dtype.kind == "c" and len(array.shape) in (3, 4))
    if any(inputs.named("vops", holder) is array for holder, array in arrays):
        raise InputError(
            "b1: holds SAR matrices and no B1+ maps. Send the maps as b1, and this file as vops."
        )
    sidecar = arrays[0].holder.sidecar
    if len(arrays) == 1 and tfl_rfmap.is_converted(arrays[0]):
        refuse_option("channel_axis", axis, "a tfl_rfmap")
        raw = tfl_rfmap.unscrambled(arrays[0], numbering, inputs.reading)
        return replace(
            _measured(raw, tfl_rfmap.converted_volts(sidecar), inputs), direction_assumed=not numbering
        )
    refuse_option("slice_numbering", numbering, "maps other than dcm2niix's tfl_rfmap")
    stack = stack_components("b1", by_component(arrays), axis, inputs)
    if stack.dtype.kind != "c":
        sidecar_hint = " A Siemens tfl_rfmap needs its JSON sidecar too." if stack.kind == "NIfTI" else ""
        raise InputError(f"b1: is real, so it has no phase to shim with. Send complex maps.{sidecar_hint}")
    return B1Maps(stack, unit_named(str(sidecar.get("Units"))))


def _measured(raw: LazyImages, volts: float | None, inputs: RequestFiles) -> B1Maps:
    return B1Maps(tfl_rfmap.field_stack(raw, volts, inputs.reading), "nT/V" if volts else None)


def unit_named(text: str) -> str | None:
    plain = text.lower().replace("µ", "u").replace("μ", "u")
    return next((unit for unit in TESLA_PER_UNIT if unit.lower() == plain), None)
