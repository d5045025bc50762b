"""Both jobs on a running service, with the calls, results and errors of the local functions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Self, cast

from scanside.client.connection import Connection, Progress
from scanside.client.forms import as_form
from scanside.client.results import RemoteShimResult, RemoteT1rhoResult
from scanside.formats.files.incoming import Source
from scanside.jobs.arguments import split_arguments
from scanside.jobs.catalog import SHIM, T1RHO
from scanside.jobs.job import Job
from scanside.jobs.options import T1rhoRequest
from scanside.jobs.shim_result import ShimResult
from scanside.jobs.t1rho_result import T1rhoResult
from scanside.options import Options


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
        self._connection.close()

    def design_shim(self, b1: Any, mask: Any = None, **options: Any) -> ShimResult:
        """As `scanside.design_shim`. Paths are read here and uploaded."""
        return cast(ShimResult, self.solve(SHIM, *split_arguments(SHIM, {"b1": b1, "mask": mask, **options})))

    def fit_t1rho(self, images: Any, tsl_ms: Any = None, mask: Any = None, **options: Any) -> T1rhoResult:
        """As `scanside.fit_t1rho`. `result.images` is there only with `with_images` or `format="html"`."""
        arguments = {"images": images, "tsl_ms": tsl_ms, "mask": mask, **options}
        return cast(T1rhoResult, self.solve(T1RHO, *split_arguments(T1RHO, arguments)))

    def solve(
        self,
        job: Job,
        parts: Mapping[str, Sequence[Source]],
        options: Options,
        progress: Progress | None = None,
    ) -> ShimResult | T1rhoResult:
        """Asks for the `npz`, from which the result makes its other formats."""
        if isinstance(options, T1rhoRequest) and options.format == "csv":
            options = options.with_regions()
        form = as_form(job, parts, options)
        asked = options.model_dump(include={"format", "with_images"})

        def post(**fields: str) -> bytes:
            return self._connection.post(job.name, replace(form, fields=form.fields | fields), progress)

        # DICOM needs the source's headers, which only the service has read.
        dicom_zip = post() if asked["format"] == "dicom" else None
        result: RemoteShimResult | RemoteT1rhoResult
        if job is SHIM:
            result = RemoteShimResult.from_npz(post(format="npz"))
        else:
            with_images = asked["with_images"] or asked["format"] == "html"
            result = RemoteT1rhoResult.from_npz(post(format="npz", with_images=str(with_images)))
        result.dicom_zip, result.read_from = dicom_zip, form.read_from
        result.summary["options"] |= asked
        return result
