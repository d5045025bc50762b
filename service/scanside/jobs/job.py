"""What a door needs to know about a job. Light to import: `--help` is built from it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, ClassVar, Generic

from typing_extensions import TypeVar

from scanside.errors import InputError
from scanside.options import quoted, unknown_name

if TYPE_CHECKING:
    from os import PathLike

    from scanside.formats.files.incoming import Source
    from scanside.jobs.options import Request
    from scanside.jobs.results import BaseResult
    from scanside.jobs.scans import ScanRules
    from scanside.jobs.tables import Row, Summary
    from scanside.runtime.run import OnProgress, Run

Parts = Mapping[str, Sequence["Source"]]
"""The files or arrays that were sent for each part."""
RequestType = TypeVar("RequestType", bound="Request", default=Any)


@dataclass(frozen=True)
class Prepared:
    """A request whose headers passed every check, with no array decoded yet."""

    memory_bytes: int
    """The most that solving and encoding it will take, unless it calls `Run.claim` for more."""
    recognised: Summary
    """What the files turned out to be (kind, shape, channels or times), ready for JSON."""
    solve: Callable[[Run], BaseResult]


@dataclass(frozen=True)
class Sample:
    """A simulated scan, for `scanside demo` and the console."""

    caption: str
    zip: bytes
    """Every part's files, sent as the main part."""
    options: Mapping[str, object]
    """Those that the demo sends with it."""


class Job(ABC, Generic[RequestType]):
    """Everything that the doors know about one kind of work. No door asks which job it has.

    A job needs the first four attributes and `read_headers`; the rest have defaults.
    """

    name: ClassVar[str]
    """Its command, and its route under `/v1/`."""
    options: type[RequestType]
    parts: ClassVar[Mapping[str, str]]
    """Help for each file part; the first is required. One that is also an option may come as either."""
    suffixes: ClassVar[Mapping[str, tuple[str, ...]]]
    """The formats that an output's suffix can hold, the usual one first. No suffix means a folder."""
    urgent: ClassVar[bool] = False
    """Whether a patient waits on the table for it, so that a service lets it overtake other work."""
    printable: ClassVar[Sequence[str]] = ("json",)
    """The formats that the command may print instead of saving."""
    list_parts: ClassVar[Sequence[str]] = ()
    """Parts that are also options, and for which a Python list of numbers is the option, not an array."""
    region_parts: ClassVar[Sequence[str]] = ()
    """Parts that choose the voxels. In a cohort, a subject that lacks one that others have fails."""
    cohort_names: ClassVar[Mapping[str, str | None]] = {}
    """More file names that stand for a part in a cohort's folder; None for a part never taken from it."""
    bids_words: ClassVar[str] = ""
    """A pattern in the names of the job's scans, which tells them from a BIDS session's other files."""
    page_requests: ClassVar[Sequence[Mapping[str, object]]] = ()
    """The options that the console sends at first and by its switches, for a service to rehearse."""

    @abstractmethod
    def read_headers(self, parts: Parts, options: RequestType) -> Prepared:
        """Checks the files against the options without decoding an array. Doors call it through `prepare`."""

    def warm_up(self) -> None:
        """Loads the job's models and compiles its kernels, before a service takes requests."""

    def rehearse(self, options: RequestType) -> None:
        """Solves a simulated scan with these options, so that no real one waits for their kernels.

        Raises `InputError` if they suit no such scan.
        """
        from scanside.formats.files.incoming import Upload

        if sample := self.sample():
            self.solve({self.main_part: [Upload("", sample.zip)]}, options.for_npz())

    def from_npz(self, content: bytes | memoryview) -> BaseResult:
        """The result that an `npz` reply holds, for the client."""
        raise InputError(f"server: the client cannot read results of {self.name}. Run it without a server.")

    def describe(self, summary: Summary) -> str:
        """A result's summary as text for a terminal."""
        return "\n".join(f"{name}: {value}" for name, value in summary.items())

    def cohort_rows(self, summary: Summary) -> list[Row]:
        """One subject's rows in a cohort's table. By default one, of the summary's numbers."""
        return [{name: value for name, value in summary.items() if isinstance(value, int | float)}]

    def cohort_figures(self, summary: Summary) -> Mapping[str, float | None]:
        """A few of one subject's figures by their heading, for the page that compares a cohort's."""
        return {name: value for name, value in summary.items() if isinstance(value, int | float)}

    def change_rows(self, before: Summary, after: Summary) -> list[Row]:
        """What changed between two visits of one subject, for a cohort's second table."""
        return []

    def scan_rules(self) -> type[ScanRules] | None:
        """How the DICOM node collects a scan for it; `ScanRules` itself will do. None: it does not."""
        return None

    def sample(self) -> Sample | None:
        """A simulated scan to try the job on, if it has one."""
        return None

    def check_known_answer(self) -> str:
        """For `scanside doctor`: solves a problem with a known answer. Raises `SetupError` on a miss."""
        return "has no known answer to check"

    def page_style(self) -> dict[str, object]:
        """What the job's part of the console page needs to know, added to `/console/style.json`."""
        return {}

    @property
    def main_part(self) -> str:
        """The part that every request needs: the scan itself."""
        return next(iter(self.parts))

    def output_suffix(self, path: str | PathLike[str]) -> str:
        """Empty for a folder. `results.v2` is one if it exists as such, or if a slash ends it."""
        suffix = suffix_of(path)
        is_folder = str(path).endswith("/") or (
            suffix not in self.suffixes and Path(path).expanduser().is_dir()
        )
        return "" if is_folder else suffix

    def format_for(self, path: str | PathLike[str], wanted: str | None = None) -> str:
        """The format to save at `path`: the one that its suffix stands for, or `wanted` if that fits it."""
        suffix = self.output_suffix(path)
        if suffix not in self.suffixes:
            known = ", ".join(suffix or "no suffix for a folder" for suffix in self.suffixes)
            raise InputError(f"output: the suffix {quoted(suffix)} names no format. Use one of {known}.")
        formats = self.suffixes[suffix]
        if wanted is not None and wanted not in formats:
            raise InputError(
                f"format: {quoted(wanted)} cannot be saved as {suffix or 'a folder'}, which holds "
                f"{' or '.join(formats)}. Change one of the two."
            )
        return wanted or formats[0]

    def upload_memory(self, size_bytes: int) -> memoryview | None:
        """Memory in which a request's files are best received, or None if any will do."""
        return None

    def prepare(self, parts: Parts, options: RequestType) -> Prepared:
        """Checks a request's parts and reads their headers. Raises `InputError`."""
        for name, sources in parts.items():
            if name not in self.parts:
                if name in self.options.model_fields:
                    raise InputError(f"{name}: is an option, not a file. Send it as a plain field.")
                raise unknown_name(name, self.parts)
            if sources and getattr(options, name, None) is not None:
                raise InputError(f"{name}: given both as a file and as an option. Give it once.")
        if not parts.get(self.main_part):
            raise InputError(f"{self.main_part}: is missing. Send it as a file.")
        return self.read_headers(parts, options)

    def solve(self, parts: Parts, options: RequestType, progress: OnProgress | None = None) -> BaseResult:
        """Prepares and solves a request in this process, with no service around it."""
        from scanside.runtime.run import Run

        run = Run(progress=progress)
        try:
            run.set_urgent(self.urgent)
            return self.prepare(parts, options).solve(run)
        finally:
            run.set_urgent(False)


def suffix_of(path: str | PathLike[str]) -> str:
    """In lower case, with `.nii.gz` as one suffix."""
    name = PurePath(path).name.lower()
    return ".nii.gz" if name.endswith(".nii.gz") else PurePath(name).suffix
