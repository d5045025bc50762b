"""`--cohort`: one job for each subject in a folder, with one table for them all."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from scanside.cli.job_arguments import JobArguments
from scanside.cli.progress import progress_bar
from scanside.cli.records import OTHER_RELEASE, SubjectRecord
from scanside.cli.subjects import RECORDS, PartPaths, find_subjects, subject_and_session, visit_order
from scanside.errors import InputError
from scanside.formats.files.outgoing import Encoded
from scanside.formats.files.saving import save_files
from scanside.formats.files.spreadsheet import write_csv
from scanside.jobs.job import Job
from scanside.jobs.options import Request
from scanside.jobs.results import BaseResult
from scanside.jobs.tables import Row, Summary
from scanside.report.cohort import Scan, html
from scanside.wording import legible

_TABLE, _CHANGES, _PAGE = "cohort.csv", "changes.csv", "cohort.html"


def run_cohort(
    job: Job, given: JobArguments, options: Request, solve: Callable[[PartPaths, Request], BaseResult]
) -> int:
    """Solves each subject that is not done yet, and writes the table. Returns the exit code."""
    shared = dict(given.parts)
    folder, *extra = shared.pop(job.main_part)
    output = Path(given.switches.output).expanduser() if given.switches.output else None
    if extra or not folder.is_dir():
        raise InputError("cohort: takes one folder, with a folder or a file for each subject.")
    if output is None or output.is_file() or output.resolve() == folder.resolve():
        raise InputError(
            "output: must be a folder for the cohort's results, other than its input. Add -o FOLDER."
        )
    for path in (output / name for name in (_TABLE, _CHANGES, _PAGE)):
        if path.exists() and not ((output / RECORDS).is_dir() or given.switches.force):
            raise InputError(f"output: {path} exists. Choose another folder, or add --force.")
    subjects = find_subjects(job, folder, [output, *(path for paths in shared.values() for path in paths)])
    if not subjects:
        raise InputError(f"cohort: {folder} holds no subjects. Give each a folder or a file there.")
    options = options.for_table()

    try:
        (output / RECORDS).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"output: {output} cannot be written: {error.strerror}. Choose another.") from None
    cohort = _Cohort(job, options, shared, output, given.switches.force, given.switches.server, solve)
    with progress_bar() as bar:
        outcomes = {
            name: cohort.outcome(name, parts)
            for name, parts in bar.track(subjects.items(), description="Subjects")
        }
    _fail_those_without_regions(job, subjects, outcomes)
    _fail_those_of_other_releases(outcomes)
    rows = [row for name, outcome in outcomes.items() for row in _rows(job, name, outcome)]
    changes = _change_rows(job, outcomes)
    files = [write_csv(rows, _TABLE), _page(job, given, outcomes, changes)]
    if changes or (output / _CHANGES).exists():  # One from an earlier run must not stand beside this table.
        files.append(write_csv(changes, _CHANGES))
    save_files({output / file.filename: file for file in files}, force=True)
    failed = sum(bool(row["error"]) for row in rows)
    names = ", ".join(file.filename for file in files)
    done = f"{len(subjects) - failed} of {len(subjects)} scans done. In {output}, see {names}."
    print(json.dumps(rows, indent=2) if given.switches.json else done)
    return 2 if failed else 0


@dataclass(frozen=True)
class _Cohort:
    job: Job
    options: Request
    shared: PartPaths
    output: Path
    force: bool
    server: str | None
    solve: Callable[[PartPaths, Request], BaseResult]

    def outcome(self, subject: str, parts: PartPaths) -> Summary | str:
        """The summary of the subject's result, or why it has none."""
        try:
            summary = self._summary(subject, parts)
        except (InputError, OSError) as error:
            return _reported(subject, str(error))
        for warning in summary["warnings"]:
            print(f"warning: {legible(subject)!r}: {warning}", file=sys.stderr)
        return summary

    def _summary(self, subject: str, parts: PartPaths) -> Summary:
        """Of the subject's result, which is made unless this very request has made it already."""
        if self.job.main_part not in parts:
            part = min(parts)
            raise InputError(
                f"{part}: {str(parts[part][0])!r} belongs to no subject's scan. Name it after the scan, as "
                f"s01_{part}.nii beside s01.nii, or put it in the subject's folder. One for all subjects "
                "goes on the command line."
            )
        if twice := parts.keys() & self.shared.keys():
            raise InputError(f"{min(twice)}: the subject has its own, and one is given for all. Keep one.")
        parts = parts | self.shared
        format = self.options.format
        suffixes = [suffix for suffix, formats in self.job.suffixes.items() if suffix and format in formats]
        path = self.output / (subject + suffixes[-1])
        if path.name.lower() in (_TABLE, _CHANGES, _PAGE):
            raise InputError(f"output: {path.name} is the cohort's own file. Give this subject another name.")
        record = SubjectRecord(
            self.output / RECORDS / f"{subject}.json", self.job.name, parts, self.options, self.server
        )
        if path.exists() and not self.force:
            if (summary := record.read()) is not None:
                return summary
            raise InputError(
                f"output: {path} exists, made from other files or options. Delete it, or add --force."
            )

        result = self.solve(parts, self.options)
        # Wherever this is interrupted, a record never stands beside another request's result.
        if path.exists():
            record.path.unlink(missing_ok=True)
        else:
            record.write(result.summary)
        result.save(path, format=format, force=self.force)
        if not record.path.exists():
            record.write(result.summary)
        return result.summary


def _reported(subject: str, error: str) -> str:
    print(f"error: {legible(subject)!r}: {legible(error)}", file=sys.stderr)
    return error


def _fail_those_without_regions(
    job: Job, subjects: dict[str, PartPaths], outcomes: dict[str, Summary | str]
) -> None:
    """A lost or misnamed mask would put a whole image's figures in the same column as a region's."""
    done = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, dict)}
    used = {name: summary["input"]["parts"] for name, summary in done.items() if job.region_parts}
    for part in job.region_parts:
        if holder := next(
            (name for name, parts in (*subjects.items(), *used.items()) if part in parts), None
        ):
            for name in [name for name, parts in used.items() if part not in parts]:
                del used[name]
                outcomes[name] = _reported(
                    name,
                    f"{part}: is missing here, but not for {legible(holder)!r}, so the figures would cover "
                    f"another region. Add it, as {name}_{part}.nii or in its folder, or run this one apart.",
                )


def _fail_those_of_other_releases(outcomes: dict[str, Summary | str]) -> None:
    """In one table with this release's figures, a change of method would pass for one of the tissue."""
    done = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, dict)}
    kept = [name for name, summary in done.items() if OTHER_RELEASE in summary["warnings"]]
    if len(kept) < len(done):
        outcomes |= {name: _reported(name, f"output: {OTHER_RELEASE}") for name in kept}


def _rows(job: Job, name: str, outcome: Summary | str) -> list[Row]:
    subject, session = subject_and_session(legible(name))
    start = {"subject": subject, "session": session}
    if isinstance(outcome, str):
        return [start | {"error": legible(outcome)}]
    return [start | {"error": None, **row} for row in job.cohort_rows(outcome)]


def _change_rows(job: Job, outcomes: dict[str, Summary | str]) -> list[Row]:
    """From each subject's first visit that has a result, to each later one."""
    visits: dict[str, dict[str, Summary]] = {}
    for name, outcome in outcomes.items():
        subject, session = subject_and_session(legible(name))
        if session and isinstance(outcome, dict):
            visits.setdefault(subject, {})[session] = outcome
    rows = []
    for subject, summaries in visits.items():
        first, *later = sorted(summaries, key=visit_order)
        for session in later:
            start = {"subject": subject, "from_session": first, "to_session": session}
            rows += [start | row for row in job.change_rows(summaries[first], summaries[session])]
    return rows


def _page(job: Job, given: JobArguments, outcomes: dict[str, Summary | str], changes: list[Row]) -> Encoded:
    scans = [
        Scan(legible(name), error=legible(outcome))
        if isinstance(outcome, str)
        else Scan(legible(name), job.cohort_figures(outcome), outcome["warnings"])
        for name, outcome in outcomes.items()
    ]
    options = [f"{name}={text}" for name, text in given.options]
    return Encoded("text/html; charset=utf-8", _PAGE, [html(job.name, options, scans, changes).encode()])
