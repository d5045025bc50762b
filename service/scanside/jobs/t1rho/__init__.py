"""The T1ρ job, as the doors see it.

This module is light to import, because `--help` is built from it: the methods import what they need.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from typing_extensions import override

from scanside.jobs.job import Job, Prepared, Sample
from scanside.jobs.t1rho import tables, visits
from scanside.jobs.t1rho.options import T1rhoRequest

if TYPE_CHECKING:
    from scanside.jobs.job import Parts
    from scanside.jobs.scans import ScanRules
    from scanside.jobs.t1rho.result import T1rhoResult
    from scanside.jobs.tables import Row, Summary


class T1rhoJob(Job[T1rhoRequest]):
    """Fits T1ρ maps to spin-lock images."""

    name = "t1rho"
    options = T1rhoRequest
    parts: ClassVar = {
        "images": "One stack (x, y, z, times) or one file per time: DICOM, NIfTI, NumPy, MATLAB, or a zip.",
        "mask": "The voxels to fit. By default every voxel with signal.",
        "labels": "Regions to summarise, numbered from 1.",
        "label_names": "The regions' names: an ITK-SNAP label file, or a BIDS dseg.tsv.",
        "anatomy": "The scan on which mask and labels were drawn. They follow its registration.",
        "tsl_ms": "A file that lists the spin-lock times in ms.",
    }
    suffixes: ClassVar = {
        ".npz": ("npz",),
        ".nii": ("nifti",),
        ".nii.gz": ("nifti",),
        ".zip": ("nifti", "dicom"),
        "": ("nifti", "dicom"),
        ".mat": ("mat",),
        ".json": ("json",),
        ".csv": ("csv",),
        ".html": ("html",),
        ".png": ("png",),
    }
    printable = ("json", "csv")
    list_parts = (
        "label_names",
        "tsl_ms",
    )
    bids_words = "t1r(ho)?"
    region_parts = ("labels", "mask")
    cohort_names: ClassVar = {
        "masks": "mask",
        **dict.fromkeys(("label", "seg", "dseg", "segmentation", "roi"), "labels"),
    }

    page_requests = (
        *({"uncertainty": True, "model": model} for model in ("mono", "stretched", "biexp")),
        *({"uncertainty": is_on, "method": "rnls"} for is_on in (True, False)),
    )

    @override
    def read_headers(self, parts: Parts, options: T1rhoRequest) -> Prepared:
        from scanside.jobs.t1rho.solve import prepare

        return prepare(parts, options)

    @override
    def upload_memory(self, size_bytes: int) -> memoryview | None:
        from scanside.t1rho.gpu.choice import upload_memory

        return upload_memory(size_bytes)

    @override
    def warm_up(self) -> None:
        from scanside.t1rho.fit import warm_up

        warm_up()

    @override
    def rehearse(self, options: T1rhoRequest) -> None:
        from scanside.jobs.t1rho.sample import rehearse

        rehearse(options)

    @override
    def from_npz(self, content: bytes | memoryview) -> T1rhoResult:
        from scanside.jobs.t1rho.result import T1rhoResult

        return T1rhoResult.from_npz(content)

    @override
    def describe(self, summary: Summary) -> str:
        return tables.describe(summary)

    @override
    def cohort_rows(self, summary: Summary) -> list[Row]:
        region = next(
            (part for part in self.region_parts if part in summary["input"]["parts"]), "whole image"
        )
        return [{"region": region, **row} for row in tables.region_rows(summary) or [{}]]

    @override
    def cohort_figures(self, summary: Summary) -> dict[str, float | None]:
        return tables.cohort_figures(summary)

    @override
    def change_rows(self, before: Summary, after: Summary) -> list[Row]:
        return visits.change_rows(before, after)

    @override
    def scan_rules(self) -> type[ScanRules]:
        from scanside.jobs.t1rho.scans import T1rhoScans

        return T1rhoScans

    @override
    def sample(self) -> Sample:
        from scanside.jobs.t1rho.sample import knee_zip

        return Sample(
            "a simulated knee, whose cartilage (label 3) has 42 ms", knee_zip(), {"with_images": True}
        )

    @override
    def check_known_answer(self) -> str:
        from scanside.jobs.t1rho.sample import check_known_answer

        return check_known_answer()

    @override
    def page_style(self) -> dict[str, object]:
        from scanside.t1rho.map_names import TITLES
        from scanside.t1rho.models import MODELS
        from scanside.t1rho.models.formula import formula

        return {
            "titles": TITLES,
            "decays": {name: formula(model) for name, model in MODELS.items()},
            "choices": [model.name for model in T1rhoRequest(model="auto").signal_models],
        }


T1RHO = T1rhoJob()
