"""The pulse job, as the doors see it.

This module is light to import, because `--help` is built from it: the methods import what they need.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from typing_extensions import override

from scanside.jobs.job import Job, Prepared, Sample
from scanside.jobs.pulse import tables
from scanside.jobs.pulse.options import PulseRequest
from scanside.jobs.shim import SHIM

if TYPE_CHECKING:
    from scanside.jobs.job import Parts
    from scanside.jobs.pulse.result import PulseResult
    from scanside.jobs.tables import Row, Summary


class PulseJob(Job[PulseRequest]):
    """Designs kT-points and spokes from B1+ and B0 maps."""

    name = "pulse"
    options = PulseRequest
    parts: ClassVar = {name: text for name, text in SHIM.parts.items() if name != "weights"} | {
        "mask": "The region to excite evenly. By default the body, found automatically.",
        "b0_hz": "The off-resonance map in Hz, on any grid. By default from a Siemens AdjDataUser, else 0.",
    }
    suffixes: ClassVar = {
        ".json": ("json",),
        ".ini": ("ini",),
        ".zip": ("ini",),
        "": ("ini",),
        ".seq": ("pulseq",),
        ".nii": ("nifti",),
        ".nii.gz": ("nifti",),
        ".npz": ("npz",),
        ".mat": ("mat",),
        ".html": ("html",),
        ".png": ("png",),
    }
    urgent = True
    printable = ("json", "pulseq")
    bids_words = SHIM.bids_words
    region_parts = ("mask",)
    cohort_names: ClassVar = {"masks": "mask", "b0": "b0_hz"}

    @override
    def read_headers(self, parts: Parts, options: PulseRequest) -> Prepared:
        from scanside.jobs.pulse.solve import prepare

        return prepare(parts, options)

    @override
    def warm_up(self) -> None:
        from scanside.pulse.design import warm_up

        warm_up()

    @override
    def from_npz(self, content: bytes | memoryview) -> PulseResult:
        from scanside.jobs.pulse.result import PulseResult

        return PulseResult.from_npz(content)

    @override
    def describe(self, summary: Summary) -> str:
        return tables.describe(summary)

    @override
    def cohort_rows(self, summary: Summary) -> list[Row]:
        return [tables.cohort_row(summary)]

    @override
    def cohort_figures(self, summary: Summary) -> dict[str, float | None]:
        row = tables.cohort_row(summary)
        return {"Voxels": row["voxels"], "Baseline NRMSE": row["baseline_nrmse"], "NRMSE": row["nrmse"]}

    @override
    def sample(self) -> Sample:
        from scanside.jobs.pulse.sample import head_zip

        options = {"flip_angle_deg": 8, "pulse_ms": 1}
        return Sample("a simulated 7 T head with 8 channels and a B0 map", head_zip(), options)

    @override
    def check_known_answer(self) -> str:
        from scanside.jobs.pulse.sample import check_known_answer

        return check_known_answer()


PULSE = PulseJob()
