"""Results whose files the service wrote."""

import io
import zipfile
from typing import NoReturn

from scanside.errors import InputError, SetupError
from scanside.formats.files.outgoing import Encoded
from scanside.jobs.job import Job
from scanside.jobs.results import BaseResult
from scanside.jobs.tables import Summary

_MEDIA_TYPES = {"dicom": "application/dicom"}


class SummaryResult(BaseResult):
    """A result without its arrays. It writes only `json` and its `service_files`."""

    def __init__(self, job: Job, summary: Summary) -> None:
        self.job, self.summary = job, summary

    def _arrays(self) -> NoReturn:
        raise InputError("format: needs the arrays, which were not fetched. Ask for it in the call.")


def files_by_format(reply: bytes, *formats: str) -> dict[str, list[Encoded]]:
    """The files in the reply to a request with `X-Also-Format`, which has a folder for each of `formats`."""
    files: dict[str, list[Encoded]] = {}
    if zipfile.is_zipfile(io.BytesIO(reply)):
        with zipfile.ZipFile(io.BytesIO(reply)) as archive:
            for path in archive.namelist():
                format, _, name = path.partition("/")
                if name.startswith("/") or ".." in name or "\\" in name or ":" in name:
                    raise InputError(
                        "server: sent a file whose name leads out of its folder. Check the address."
                    )
                media_type = _MEDIA_TYPES.get(format, "application/octet-stream")
                files.setdefault(format, []).append(Encoded(media_type, name, [archive.read(path)]))
    if files.keys() != set(formats):
        raise SetupError("server: runs an older release of scanside than this client. Upgrade it.")
    return files
