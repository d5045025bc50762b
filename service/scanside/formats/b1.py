"""B1+ maps from any format, with what their files say of unit and default shim."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats import tfl_rfmap
from scanside.formats.inputs import Inputs, refuse_option
from scanside.formats.stacking import by_component, stack_components
from scanside.formats.stored import Stack

if TYPE_CHECKING:
    from scanside.formats.dicom.origin import Origin

TESLA_PER_UNIT = {"nT/V": 1e-9, "uT/V": 1e-6}


@dataclass(frozen=True)
class Maps:
    stack: Stack
    unit: str | None = None
    default_shim: NDArray[Any] | None = None
    """As the scanner's header gives it."""
    origin: "Origin | None" = None


def read_b1(inputs: Inputs, axis: int | None, series: Sequence[int]) -> Maps:
    if frames := inputs.dicom_frames():
        from scanside.formats.dicom.field_maps import read_series

        refuse_option("channel_axis", axis, "DICOM")
        raw, volts, default_shim, origin = read_series(frames, series, inputs.reading)
        return Maps(
            tfl_rfmap.field_stack(raw, volts, inputs.reading), "nT/V" if volts else None, default_shim, origin
        )
    refuse_option("series", series or None, "files that are not DICOM")
    arrays = inputs.main_arrays(lambda array: array.dtype.kind == "c" and len(array.shape) in (3, 4))
    sidecar = arrays[0].holder.sidecar
    if len(arrays) == 1 and tfl_rfmap.is_converted(arrays[0]):
        refuse_option("channel_axis", axis, "a tfl_rfmap")
        raw, volts = tfl_rfmap.unscrambled(arrays[0], inputs.reading), tfl_rfmap.converted_volts(sidecar)
        return Maps(tfl_rfmap.field_stack(raw, volts, inputs.reading), "nT/V" if volts else None)
    stack = stack_components("b1", by_component(arrays), axis, inputs)
    if stack.dtype.kind != "c":
        sidecar_hint = " A Siemens tfl_rfmap needs its JSON sidecar too." if stack.kind == "NIfTI" else ""
        raise InputError(f"b1: is real, so it has no phase to shim with. Send complex maps.{sidecar_hint}")
    return Maps(stack, unit_named(str(sidecar.get("Units"))))


def unit_named(text: str) -> str | None:
    plain = text.lower().replace("µ", "u").replace("μ", "u")
    return next((unit for unit in TESLA_PER_UNIT if unit.lower() == plain), None)
