"""A T1ρ request's options: the fit's own, and how to read its files and write its reply."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from scanside.formats.t1rho.label_names import parse_label_names, tidied
from scanside.jobs.options import AnyMicro, Axis, FileOptions
from scanside.options import AnyCase, Integers, Numbers, split_list
from scanside.t1rho.options import T1rhoOptions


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


def _read_frequencies(value: Any) -> Any:
    if value is None:
        return None
    try:
        numbers = [
            float(item)
            for item in split_list(
                re.sub(r"(?i)(?<=\d) ?hz\b", "", value) if isinstance(value, str) else value
            )
        ]
    except (TypeError, ValueError):
        raise ValueError(
            "is not a list of numbers. Give one frequency in Hz, or one per image, as 100,100,500,500"
        ) from None
    if isinstance(value, set | frozenset) or not (all(0 <= hz < math.inf for hz in numbers) and any(numbers)):
        raise ValueError("must be a frequency above 0, or a list with one per image. Give Hz, as 500")
    return numbers if numbers[1:] else numbers[0]


def _read_names(value: object) -> object:
    return parse_label_names(value) if isinstance(value, str) else value


class T1rhoRequest(FileOptions, T1rhoOptions):
    """Every option of the T1ρ job."""

    tsl_ms: Annotated[Numbers, BeforeValidator(_read_times)] | None = None
    """Spin-lock times in ms, in the images' order. By default from the files."""
    format: Annotated[Literal["npz", "nifti", "dicom", "mat", "json", "csv", "html", "png"], AnyCase] = "npz"
    """The reply: the maps as `npz`, `nifti`, `dicom` or `mat`; the summary as `json`; the regions as `csv`;
    an `html` report, or its pictures as `png`."""
    time_axis: Axis | None = None
    """The images' time axis, counted from 0, when it is not the last."""
    tsl_tag: Annotated[str, Field(min_length=1, max_length=100)] | None = None
    """Where the files record the spin-lock time: a DICOM keyword, a tag as `0019,10A3`, a Siemens protocol
    entry as `sWipMemBlock.alFree[3]`, or a key of the JSON sidecars."""
    tsl_unit: Annotated[Literal["s", "ms", "us"], AnyCase, AnyMicro] | None = None
    """The unit at `tsl_tag`. By default ms in DICOM and s in sidecars."""
    t2_prep_ms: Annotated[Numbers, BeforeValidator(_read_times)] | None = None
    """Each image's T2 preparation in ms, as in MAPSS, or 0 where it has none. Adds the map `t2_ms`. By
    default from the files."""
    spin_lock_hz: Annotated[float | tuple[float, ...] | None, BeforeValidator(_read_frequencies)] = None
    """The spin-lock frequency, to record with the maps; or each image's, for a map per frequency. By default
    from the files."""
    label_names: Annotated[dict[int, str], BeforeValidator(_read_names), AfterValidator(tidied)] | None = None
    """The regions' names, as `1=femur,2=tibia`. By default from the labels' own file."""
    layers: Annotated[int, Field(ge=1, le=2)] = 1
    """2 also splits each region into a deep and a superficial layer, by its depth from `bone`."""
    bone: Annotated[Integers, Field(min_length=1, max_length=16)] | None = None
    """The labels that are bone, for `layers`."""
    with_images: bool = False
    """Adds the images as they were fitted, after `skip` and motion correction, to an `npz` or `mat` reply."""

    @model_validator(mode="after")
    def _check_tag(self) -> Self:
        if self.tsl_unit is not None and self.tsl_tag is None:
            raise ValueError(
                "tsl_unit: is the unit at tsl_tag, which is not set. Set both, or give tsl_ms in ms"
            )
        return self

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        if self.layers > 1 and self.bone is None:
            raise ValueError("bone: is needed to measure depth for layers. Give the bones' labels, as 1,2")
        if self.layers == 1 and self.bone is not None:
            raise ValueError("layers: must be 2 for bone to have an effect. Set it too")
        return self

    def for_table(self) -> Self:
        """With a range, a fit that has no labels is summarised too, as one region."""
        return self if self.valid_ms else self.model_copy(update={"valid_ms": (0.0, float("inf"))})

    def for_npz(self) -> Self:
        """The report draws its maps over the images, so it needs them too."""
        request = self.for_table() if self.format == "csv" else self
        with_images = self.with_images or self.format in ("html", "png")
        return request.model_copy(update={"format": "npz", "with_images": with_images})

    def as_text(self, name: str) -> str:
        """Bounds and ranges are written as `low:high`."""
        if name == "bounds" and isinstance(self.bounds, dict):
            return ",".join(f"{key}={low}:{high}" for key, (low, high) in self.bounds.items())
        if name == "valid_ms" and self.valid_ms:
            return "{}:{}".format(*self.valid_ms)
        return super().as_text(name)
