"""A pulse request's options: the design's own, and how to read its files and write its reply."""

from typing import Annotated, Literal

from scanside.jobs.ptx.options import PtxRequest
from scanside.options import AnyCase
from scanside.pulse.options import PulseOptions
from scanside.settings import Axes


class PulseRequest(PulseOptions, PtxRequest):
    """Every option of the pulse job."""

    format: Annotated[Literal["json", "ini", "pulseq", "nifti", "npz", "mat", "html", "png"], AnyCase] = (
        "json"
    )
    """The reply: the waveforms as `json`, Siemens' `ini` or `pulseq`; the predicted flip angles as `nifti`;
    both as `npz`, `mat` or an `html` report; its pictures as `png`."""
    gradient_axes: Axes | None = None
    """The end of the patient that each of a file's three gradients rises towards, as `LPS`. By default the
    site's. `ini` and `pulseq` need one or the other."""
    map_axes: Axes | None = None
    """For an `AdjDataUser`: the end of the patient that its `values_m`, `values_n` and `values_s` each rise
    towards. `ini` and `pulseq` need it."""
