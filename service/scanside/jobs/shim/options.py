"""A shim request's options: the design's own, and how to read its files and write its reply."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator
from typing_extensions import override

from scanside.jobs.ptx.options import PtxRequest, WeightRows
from scanside.options import AnyCase
from scanside.shim.options import ShimOptions


class ShimRequest(PtxRequest, ShimOptions):
    """Every option of the shim job."""

    format: Annotated[
        Literal["json", "text", "pulseq", "nifti", "npz", "mat", "html", "png", "dicom"], AnyCase
    ] = "json"
    """The reply: the weights as `json`, `text` or `pulseq`; the predicted field as `nifti`; both as `npz`,
    `mat`, `dicom` or an `html` report; its pictures as `png`."""
    weights: WeightRows | None = Field(default=None, exclude=True)
    """Weights to assess instead of designing, as pairs of magnitude and degrees, one line per shim."""
    flip_angle_deg: Annotated[float, Field(ge=1e-3, le=1e5)] | None = None
    """The target as a mean flip angle. The reply then gives volts. Needs `pulse_ms` and the maps' unit."""
    pulse_integral: Annotated[float, Field(ge=1e-3, le=1)] = 1.0
    """The pulse's area over its peak times its duration: 1 for a rectangle."""

    @override
    def as_text(self, name: str) -> str:
        if name == "slice_groups" and self.slice_groups:
            return "; ".join(" ".join(map(str, group)) for group in self.slice_groups)
        return super().as_text(name)

    @override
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
