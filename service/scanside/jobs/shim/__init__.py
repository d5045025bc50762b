"""The shim job, as the doors see it.

This module is light to import, because `--help` is built from it: the methods import what they need.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from typing_extensions import override

from scanside.jobs.job import Job, Prepared, Sample
from scanside.jobs.shim import tables
from scanside.jobs.shim.options import ShimRequest

if TYPE_CHECKING:
    from scanside.jobs.job import Parts
    from scanside.jobs.scans import ScanRules
    from scanside.jobs.shim.result import ShimResult
    from scanside.jobs.tables import Row, Summary


class ShimJob(Job[ShimRequest]):
    """Designs transmit weights from B1+ maps."""

    name = "shim"
    options = ShimRequest
    parts: ClassVar = {
        "b1": "Complex B1+ maps, (x, y, z, channels): NumPy, NIfTI, MATLAB, or a Siemens export.",
        "mask": "The region to shim. By default the body, found automatically.",
        "vops": "Virtual observation points for the local SAR limit, or a Siemens SarDataUser.",
        "baseline": "The scanner's default weights: a complex vector, a text line, or a Siemens SysDataUser.",
        "global_q": "The global SAR matrix.",
        "voxel_weights": "How much each voxel counts; 0 leaves it out.",
        "target_map": "The pattern of field wanted; only its shape counts.",
        "weights": "Weights to assess instead of designing.",
    }
    suffixes: ClassVar = {
        ".json": ("json",),
        ".txt": ("text",),
        ".seq": ("pulseq",),
        ".nii": ("nifti",),
        ".nii.gz": ("nifti",),
        ".npz": ("npz",),
        ".mat": ("mat",),
        ".html": ("html",),
        ".png": ("png",),
        ".zip": ("dicom",),
    }
    urgent = True
    printable = ("json", "text", "pulseq")
    bids_words = "TB1"
    region_parts = ("mask",)
    # A file of weights is as likely an earlier result, and would turn a design into an assessment.
    cohort_names: ClassVar = {"masks": "mask", "weights": None}

    @override
    def read_headers(self, parts: Parts, options: ShimRequest) -> Prepared:
        from scanside.jobs.shim.solve import prepare

        return prepare(parts, options)

    @override
    def warm_up(self) -> None:
        from scanside.shim.design import warm_up

        warm_up()

    @override
    def from_npz(self, content: bytes | memoryview) -> ShimResult:
        from scanside.jobs.shim.result import ShimResult

        return ShimResult.from_npz(content)

    @override
    def describe(self, summary: Summary) -> str:
        return tables.describe(summary)

    @override
    def cohort_rows(self, summary: Summary) -> list[Row]:
        return [tables.cohort_row(summary)]

    @override
    def cohort_figures(self, summary: Summary) -> dict[str, float | None]:
        row = tables.cohort_row(summary)
        headings = {
            "voxels": "Voxels",
            "baseline_cov": "Baseline CoV",
            "cov": "CoV",
            "least_reached": "Reached",
        }
        return {heading: row[name] for name, heading in headings.items()}

    @override
    def scan_rules(self) -> type[ScanRules]:
        from scanside.jobs.shim.scans import ShimScans

        return ShimScans

    @override
    def sample(self) -> Sample:
        from scanside.jobs.shim.sample import head_zip

        return Sample("a simulated 7 T head with 8 channels", head_zip(), {"mode": "slice"})

    @override
    def check_known_answer(self) -> str:
        from scanside.jobs.shim.sample import check_known_answer

        return check_known_answer()


SHIM = ShimJob()
