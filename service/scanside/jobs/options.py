"""What the options of all jobs' requests share."""

import re
from typing import Annotated, Self

from pydantic import BeforeValidator, Field

from scanside.options import Integers, Options, quoted


def _split_variables(value: object) -> object:
    if not isinstance(value, str):
        return value
    names: dict[str, str] = {}
    for entry in filter(None, re.split(r"[,;\s]+", "=".join(map(str.strip, value.split("="))))):
        part, _, name = entry.partition("=")
        if not name or part.lower() in names:
            raise ValueError(f"{quoted(entry)} does not name a part's variable once. Write it as mask=roi")
        names[part.lower()] = name
    return names


def _micro_as_u(value: object) -> object:
    return re.sub("[µμ]", "u", value) if isinstance(value, str) else value


Axis = Annotated[int, Field(ge=-4, le=3)]
AnyMicro = BeforeValidator(_micro_as_u)


class Request(Options):
    """Base of a job's options. A job narrows `format` to the formats that it writes."""

    format: str = "json"
    """The reply's format."""

    def for_table(self) -> Self:
        """This request, changed so that its result has rows for a cohort's table."""
        return self

    def for_npz(self) -> Self:
        """The request for an `npz` reply from which a client can write this request's format."""
        return self.model_copy(update={"format": "npz"})

    def as_text(self, name: str) -> str:
        """An option's value as a form field that parses back to the same value."""
        value = getattr(self, name)
        if isinstance(value, dict):
            return ",".join(f"{key}={item}" for key, item in value.items())
        return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


class FileOptions(Request):
    """For jobs that find their parts among DICOM series and the variables of array files."""

    variables: Annotated[dict[str, str], BeforeValidator(_split_variables)] | None = None
    """Which variable of an .npz or .mat holds which part, as `b1=tx,mask=M`, where that is not plain."""
    series: Integers | None = None
    """The numbers of the DICOM series to read, where the files hold several that could be meant."""
