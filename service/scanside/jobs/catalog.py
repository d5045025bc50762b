"""The jobs that every door offers. Each is imported on first use, so that `scanside --help` loads none."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from scanside.jobs.job import Job

ENTRIES = {
    "shim": ("scanside.jobs.shim:SHIM", "Design transmit weights from B1+ maps."),
    "pulse": ("scanside.jobs.pulse:PULSE", "Design kT-points or spokes from B1+ and B0 maps."),
    "t1rho": ("scanside.jobs.t1rho:T1RHO", "Fit T1rho maps to spin-lock images."),
}
"""Each job's name, with where its `Job` is and its line in `scanside --help`."""


class _Catalog(Mapping[str, "Job"]):
    def __getitem__(self, name: str) -> Job:
        job: Job = resolve_name(ENTRIES[name][0])
        return job

    def __iter__(self) -> Iterator[str]:
        return iter(ENTRIES)

    def __len__(self) -> int:
        return len(ENTRIES)


JOBS = _Catalog()
