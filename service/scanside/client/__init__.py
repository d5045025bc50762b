"""The jobs on a running service, with the calls, results and errors of the local functions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Self, cast

from scanside.client.connection import Connection
from scanside.client.forms import as_form, text_fields
from scanside.client.results import SummaryResult, files_by_format
from scanside.formats.files.incoming import Source
from scanside.jobs.arguments import PartValue, call
from scanside.jobs.job import Job
from scanside.jobs.options import Request
from scanside.jobs.pulse import PULSE
from scanside.jobs.pulse.result import PulseResult
from scanside.jobs.results import BaseResult
from scanside.jobs.shim import SHIM
from scanside.jobs.shim.result import ShimResult
from scanside.jobs.t1rho import T1RHO
from scanside.jobs.t1rho.result import T1rhoResult
from scanside.runtime.run import OnProgress


class Client:
    """A scanside service at `url`, such as `https://scanside.example.org:8000`.

    `key` is by default `SCANSIDE_API_KEY`, or in `SCANSIDE_API_KEY_FILE`. While the service is full, a
    request is sent again for up to `retry_s`. `timeout_s` is the longest silence to wait through. `ca_file`
    replaces the system's certificate authorities. Data goes through a `proxy` only if it is named here,
    whatever the environment says.
    """

    def __init__(
        self,
        url: str,
        *,
        key: str | None = None,
        retry_s: float = 120,
        timeout_s: float = 960,
        ca_file: str | PathLike[str] | None = None,
        proxy: str | None = None,
    ) -> None:
        self._connection = Connection(url, key, retry_s, timeout_s, ca_file, proxy)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes its connections."""
        self._connection.close()

    def design_shim(self, b1: PartValue, mask: PartValue | None = None, **options: object) -> ShimResult:
        """As `scanside.design_shim`. Paths are read here and uploaded."""
        return cast(ShimResult, call(SHIM, {"b1": b1, "mask": mask, **options}, partial(self.solve, SHIM)))

    def design_pulse(self, b1: PartValue, mask: PartValue | None = None, **options: object) -> PulseResult:
        """As `scanside.design_pulse`."""
        arguments = {"b1": b1, "mask": mask, **options}
        return cast(PulseResult, call(PULSE, arguments, partial(self.solve, PULSE)))

    def fit_t1rho(
        self,
        images: PartValue,
        tsl_ms: PartValue | None = None,
        mask: PartValue | None = None,
        **options: object,
    ) -> T1rhoResult:
        """As `scanside.fit_t1rho`. `result.images` is there only with `with_images` or `format="html"`."""
        arguments = {"images": images, "tsl_ms": tsl_ms, "mask": mask, **options}
        return cast(T1rhoResult, call(T1RHO, arguments, partial(self.solve, T1RHO)))

    def solve(
        self,
        job: Job,
        parts: Mapping[str, Sequence[Source]],
        options: Request,
        progress: OnProgress | None = None,
        only: str | None = None,
    ) -> BaseResult:
        """Runs any job, once. The result comes as an `npz`, from which it makes its other formats.

        A caller that will write `only` one format is spared the arrays, if that is text or a picture.
        """

        def post(request: Request, also: str | None = None) -> bytes:
            fields = text_fields(job, request)
            return self._connection.post(job.name, replace(form, fields=fields), progress, also)

        form = as_form(job, parts, options)
        result: BaseResult
        if only == "json":
            result = SummaryResult(job, json.loads(post(options.model_copy(update={"format": only}))))
        elif only == options.format and only in (*job.printable, "html", "png"):
            files = files_by_format(post(options, also="json"), only, "json")
            result = SummaryResult(job, json.loads(bytes(files.pop("json")[0].chunks[0])))
            result.service_files = files
        elif options.format == "dicom":  # It needs the source's headers, which only the service has read.
            files = files_by_format(post(options, also="npz"), "dicom", "npz")
            result = job.from_npz(files.pop("npz")[0].chunks[0])
            result.service_files = files
        else:
            result = job.from_npz(post(options.for_npz()))
            result.service_files = {"dicom": []}
        result.read_from = form.read_from
        result.summary["options"] |= options.model_dump(include={"format", "with_images"})
        return result
