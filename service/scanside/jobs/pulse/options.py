"""A pulse request's options: the design's own, and how to read its files and write its reply."""

from typing import Annotated, Literal

from scanside.jobs.ptx.options import PtxRequest
from scanside.options import AnyCase
from scanside.pulse.options import PulseOptions


class PulseRequest(PulseOptions, PtxRequest):
    """Every option of the pulse job."""

    format: Annotated[Literal["json", "ini", "pulseq", "nifti", "npz", "mat", "html", "png"], AnyCase] = (
        "json"
    )
    """The reply: the waveforms as `json`, Siemens' `ini` or `pulseq`; the predicted flip angles as `nifti`;
    both as `npz`, `mat` or an `html` report; its pictures as `png`."""
