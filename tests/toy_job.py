"""A whole job in one file: it multiplies an image by a factor. docs/architecture.md explains the parts."""

from math import prod
from typing import Literal

from scanside.formats.dicom.notices import write_notice
from scanside.formats.dicom.origin import origin_of
from scanside.formats.dicom.stack import volumes_of
from scanside.formats.parts.request_files import RequestFiles
from scanside.jobs.job import Job, Prepared
from scanside.jobs.options import Request
from scanside.jobs.results import BaseResult, read_npz, require_study
from scanside.jobs.scans import ScanRules


class ScaleRequest(Request):
    factor: float = 2
    """What to multiply by."""
    format: Literal["json", "npz", "mat", "dicom"] = "npz"
    """The reply."""


class ScaleJob(Job[ScaleRequest]):
    name = "scale"
    options = ScaleRequest
    parts = {"image": "An array, or a DICOM series."}  # noqa: RUF012
    suffixes = {".npz": ("npz",), ".json": ("json",), ".mat": ("mat",), "": ("dicom",)}  # noqa: RUF012

    def read_headers(self, parts, options):
        inputs = RequestFiles(parts, self.parts, None)
        frames = inputs.frames()
        image = volumes_of(frames, inputs.reading) if frames else inputs.main_arrays(bool)[0].array

        def solve(run):
            with run.stage("scale"):
                scaled = options.factor * (image.load(run) if frames else image.load())
            summary = {"total": float(scaled.sum()), "options": options.model_dump(), "warnings": []}
            return ScaleResult(summary, {"scaled": scaled}, origin_of(frames) if frames else None)

        return Prepared(inputs.reading.memory_bytes + 8 * prod(image.shape), {"shape": image.shape}, solve)

    def scan_rules(self):
        return ScanRules

    def from_npz(self, content):
        return ScaleResult(*read_npz(content))


SCALE = ScaleJob()


class ScaleResult(BaseResult):
    job = SCALE

    def __init__(self, summary, arrays, origin=None):
        self.summary, self.arrays, self.origin = summary, arrays, origin

    def _arrays(self):
        return self.arrays

    def _own_files(self, format, run):
        return write_notice("weights", [["Total", str(self.total)]], require_study(self.origin))
