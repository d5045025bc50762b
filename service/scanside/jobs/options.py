"""A request's options: the solver's own, and those that say how to read its files and write its reply."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from scanside.formats.shim.weights_text import parse_weights
from scanside.options import AnyCase, Integers, Numbers, Options, quoted
from scanside.shim.options import ShimOptions
from scanside.t1rho.options import T1rhoOptions


def _split_variables(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    names: dict[str, str] = {}
    for entry in filter(None, re.split(r"[,;\s]+", "=".join(map(str.strip, value.split("="))))):
        part, _, name = entry.partition("=")
        if not name or part.lower() in names:
            raise ValueError(f"{quoted(entry)} does not name a part's variable once. Write it as mask=roi")
        names[part.lower()] = name
    return names


def _read_weights(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"[^\n#]{1,300}\.[A-Za-z]{2,4}", value):
        raise ValueError(
            "names a file that was not found or not sent. Check the path; with curl, put @ before it"
        )
    return parse_weights(value) if isinstance(value, str) else value


def _read_times(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        raise ValueError("is a set, which has no order. Give a list, in the images' order")
    if not isinstance(value, str):
        return value
    text = re.sub(r"(?<=\d) ?ms\b", "", value)
    if re.search(r"\d ?: ?\d", text):
        raise ValueError("is a range. List every time, as 1,10,30,60")
    if re.search(r"\b(?!nan\b|inf\b)[a-z]{2}|[/\\]", text, re.IGNORECASE):
        raise ValueError("is neither a list of numbers nor a file that exists. Give ms, as 1,10,30,60")
    return text


def _micro_as_u(value: Any) -> Any:
    return re.sub("[µμ]", "u", value) if isinstance(value, str) else value


Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Axis = Annotated[int, Field(ge=-4, le=3)]
AnyMicro = BeforeValidator(_micro_as_u)
WeightRows = Annotated[tuple[tuple[complex, ...], ...], BeforeValidator(_read_weights)]


class FileOptions(Options):
    variables: Annotated[dict[str, str], BeforeValidator(_split_variables)] | None = None
    """Which variable of an .npz or .mat holds which part, as `b1=tx,mask=M`, where that is not plain."""
    series: Integers | None = None
    """The numbers of the DICOM series to read, where the files hold several that could be meant."""


class ShimRequest(FileOptions, ShimOptions):
    format: Annotated[Literal["json", "text", "pulseq", "nifti", "npz", "mat", "html", "dicom"], AnyCase] = (
        "json"
    )
    """The reply: the weights as `json`, `text` or `pulseq`; the predicted field as `nifti`; both as `npz`,
    `mat`, `dicom` or an `html` report."""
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
    """The `ZZtype` of local SAR in a Siemens `SarDataUser`. By default 6."""
    vop_convention: Annotated[Literal["maps", "scanner"], AnyCase] | None = None
    """Whether the SAR matrices act on the maps' weights or the scanner's. Needed only at a site whose
    scanner conjugates or reorders weights."""
    b1_unit: Annotated[Literal["nt/v", "ut/v"], AnyCase, AnyMicro] | None = None
    """The maps' unit, nT/V or uT/V, where the files do not give it."""
    flip_angle_deg: Annotated[float, Field(ge=1e-3, le=1e5)] | None = None
    """The target as a mean flip angle. The reply then gives volts. Needs `pulse_ms` and the maps' unit."""
    pulse_ms: Annotated[float, Field(ge=1e-3, le=1e4)] | None = None
    """The duration of the pulse that `flip_angle_deg` is for."""
    pulse_integral: Annotated[float, Field(ge=1e-3, le=1)] = 1.0
    """That pulse's area over its peak times its duration: 1 for a rectangle."""

    def stated_target(self, field: float) -> tuple[str, float]:
        return ("flip_angle_deg", self.flip_angle_deg) if self.flip_angle_deg else ("target", field)

    @model_validator(mode="after")
    def _check_pulse(self) -> Self:
        if self.flip_angle_deg is None:
            if self.pulse_ms is not None or self.pulse_integral != 1:
                raise ValueError("flip_angle_deg: is needed for the pulse to have an effect. Give it too")
        elif self.pulse_ms is None:
            raise ValueError("pulse_ms: is needed to turn a flip angle into a field. Give the duration")
        elif self.target is not None:
            raise ValueError("flip_angle_deg: cannot be combined with target. Give one of them")
        return self


class T1rhoRequest(FileOptions, T1rhoOptions):
    tsl_ms: Annotated[Numbers, BeforeValidator(_read_times)] | None = None
    """Spin-lock times in ms, in the images' order. By default from the files."""
    format: Annotated[Literal["npz", "nifti", "dicom", "mat", "json", "csv", "html"], AnyCase] = "npz"
    """The reply: the maps as `npz`, `nifti`, `dicom` or `mat`; the summary as `json`; the regions as `csv`;
    or an `html` report."""
    time_axis: Axis | None = None
    """The images' time axis, counted from 0, when it is not the last."""
    tsl_tag: Annotated[str, Field(min_length=1, max_length=100)] | None = None
    """Where the files record the spin-lock time: a DICOM keyword, a tag as `0019,10A3`, a Siemens protocol
    entry as `sWipMemBlock.alFree[3]`, or a key of the JSON sidecars."""
    tsl_unit: Annotated[Literal["s", "ms", "us"], AnyCase, AnyMicro] | None = None
    """The unit at `tsl_tag`. By default ms in DICOM and s in sidecars."""
    spin_lock_hz: Positive | None = None
    """The spin-lock frequency, to record with the maps. By default from the sidecars."""
    with_images: bool = False
    """Adds the images as they were fitted, after `skip` and motion correction, to an `npz` or `mat` reply."""

    @model_validator(mode="after")
    def _check_tag(self) -> Self:
        if self.tsl_unit is not None and self.tsl_tag is None:
            raise ValueError(
                "tsl_unit: is the unit at tsl_tag, which is not set. Set both, or give tsl_ms in ms"
            )
        return self

    def with_regions(self) -> Self:
        """For a table. With a range, a fit that has no labels is summarised too, as one region."""
        return self if self.valid_ms else self.model_copy(update={"valid_ms": (0.0, float("inf"))})
