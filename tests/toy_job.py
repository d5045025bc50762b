"""A whole job in one file: it multiplies an image by a factor. docs/architecture.md explains the parts."""

from typing import Literal

from scanside.formats.parts.request_files import RequestFiles
from scanside.jobs.job import Job, Prepared
from scanside.jobs.options import Request
from scanside.jobs.results import BaseResult, read_npz


class ScaleRequest(Request):
    factor: float = 2
    """What to multiply by."""
    format: Literal["json", "npz", "mat"] = "npz"
    """The reply."""


class ScaleJob(Job[ScaleRequest]):
    name = "scale"
    options = ScaleRequest
    parts = {"image": "Any array."}  # noqa: RUF012
    suffixes = {".npz": ("npz",), ".json": ("json",), ".mat": ("mat",)}  # noqa: RUF012

    def read_headers(self, parts, options):
        image = RequestFiles(parts, self.parts, None).main_arrays(lambda array: True)[0].array

        def solve(run):
            with run.stage("scale"):
                scaled = options.factor * image.load()
            summary = {"total": float(scaled.sum()), "options": options.model_dump(), "warnings": []}
            return ScaleResult(summary, {"scaled": scaled})

        return Prepared(2 * 8 * image.size, {"shape": list(image.shape)}, solve)

    def from_npz(self, content):
        return ScaleResult(*read_npz(content))


SCALE = ScaleJob()


class ScaleResult(BaseResult):
    job = SCALE

    def __init__(self, summary, arrays):
        self.summary, self.arrays = summary, arrays

    def _arrays(self):
        return self.arrays
