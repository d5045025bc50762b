"""The options that say how to read B1+ maps and their parts."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from scanside.formats.shim.weights_text import parse_weights
from scanside.jobs.options import AnyMicro, Axis, FileOptions
from scanside.options import AnyCase, Integers
from scanside.ptx.options import PtxOptions


def _read_weights(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"[^\n#]{1,300}\.[A-Za-z]{2,4}", value):
        raise ValueError(
            "names a file that was not found or not sent. Check the path; with curl, put @ before it"
        )
    return parse_weights(value) if isinstance(value, str) else value


WeightRows = Annotated[tuple[tuple[complex, ...], ...], BeforeValidator(_read_weights)]


class PtxRequest(FileOptions, PtxOptions):
    """What a shim request and a pulse request share."""

    baseline: WeightRows | None = Field(default=None, exclude=True)
    """The scanner's default weights, as pairs of magnitude and degrees. By default from the files, else
    estimated."""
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
