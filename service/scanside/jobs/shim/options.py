"""A shim request's options: the design's own, and how to read its files and write its reply."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from scanside.formats.shim.weights_text import parse_weights
from scanside.jobs.options import AnyMicro, Axis, FileOptions
from scanside.options import AnyCase, Integers
from scanside.shim.options import ShimOptions


def _read_weights(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"[^\n#]{1,300}\.[A-Za-z]{2,4}", value):
        raise ValueError(
            "names a file that was not found or not sent. Check the path; with curl, put @ before it"
        )
    return parse_weights(value) if isinstance(value, str) else value


WeightRows = Annotated[tuple[tuple[complex, ...], ...], BeforeValidator(_read_weights)]


class ShimRequest(FileOptions, ShimOptions):
    """Every option of the shim job."""

    format: Annotated[
        Literal["json", "text", "pulseq", "nifti", "npz", "mat", "html", "png", "dicom"], AnyCase
    ] = "json"
    """The reply: the weights as `json`, `text` or `pulseq`; the predicted field as `nifti`; both as `npz`,
    `mat`, `dicom` or an `html` report; its pictures as `png`."""
    baseline: WeightRows | None = Field(default=None, exclude=True)
    """The scanner's default weights, as pairs of magnitude and degrees. By default from the files, else
    estimated."""
    weights: WeightRows | None = Field(default=None, exclude=True)
    """Weights to assess instead of designing, as pairs of magnitude and degrees, one line per shim."""
    channel_axis: Axis | None = None
    """The maps' channel axis, counted from 0, when it is not the last."""
    slice_numbering: Annotated[Literal["default", "reversed"], AnyCase] | None = None
    """For a tfl_rfmap from dcm2niix: whether the protocol counts slices towards the left, back or head
    (`default`) or the other way."""
    vop_axis: Annotated[Literal["first", "last"], AnyCase] | None = None
    """The axis that counts the VOPs. Needed only when there are as many VOPs as channels."""
    vop_type: Integers | None = None
    """The `ZZtype` of local SAR in a Siemens `SarDataUser`. By default 6 on Terra, and 5 on Terra.X."""
    vop_convention: Annotated[Literal["maps", "scanner"], AnyCase] | None = None
    """Whether the SAR matrices act on the maps' weights or the scanner's. Needed only at a site whose
    scanner conjugates or reorders weights."""
    b1_unit: Annotated[Literal["nt/v", "ut/v"], AnyCase, AnyMicro] | None = None
    """The maps' unit, nT/V or uT/V, where the files do not give it."""
    flip_angle_deg: Annotated[float, Field(ge=1e-3, le=1e5)] | None = None
    """The target as a mean flip angle. The reply then gives volts. Needs `pulse_ms` and the maps' unit."""
    pulse_integral: Annotated[float, Field(ge=1e-3, le=1)] = 1.0
    """The pulse's area over its peak times its duration: 1 for a rectangle."""

    def as_text(self, name: str) -> str:
        if name == "slice_groups" and self.slice_groups:
            return "; ".join(" ".join(map(str, group)) for group in self.slice_groups)
        return super().as_text(name)

    def stated_target(self, field: float) -> tuple[str, float]:
        return ("flip_angle_deg", self.flip_angle_deg) if self.flip_angle_deg else ("target", field)

    @model_validator(mode="after")
    def _check_pulse(self) -> Self:
        if self.flip_angle_deg is None:
            if (self.pulse_ms is not None and self.tr_ms is None) or self.pulse_integral != 1:
                raise ValueError("flip_angle_deg: is needed for the pulse to have an effect. Give it too")
        elif self.pulse_ms is None:
            raise ValueError("pulse_ms: is needed to turn a flip angle into a field. Give the duration")
        elif self.target is not None:
            raise ValueError("flip_angle_deg: cannot be combined with target. Give one of them")
        elif self.pulse_power_integral < 0.99 * self.pulse_integral**2:
            raise ValueError(
                "pulse_power_integral: is under the square of pulse_integral, as no pulse's is. Give both "
                "for the same pulse"
            )
        return self
