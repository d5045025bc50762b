"""`--cohort`: one job for each subject in a folder, with one table for them all."""

import hashlib
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scanside.cli.job_arguments import JobArguments
from scanside.cli.progress import progress_bar
from scanside.cli.subjects import Parts, find_subjects
from scanside.errors import InputError
from scanside.formats.files.outgoing import json_file
from scanside.formats.files.saving import save_files
from scanside.formats.t1rho.table import region_rows, write_csv
from scanside.jobs.job import Job, Result
from scanside.jobs.options import T1rhoRequest
from scanside.options import Options
from scanside.settings import settings

_TABLE = "cohort.csv"
_RECORDS = ".scanside"
_RECORD_VERSION = 1
# These change a result, so a subject done under other values is not done.
_DECISIVE_SETTINGS = {"models", "conjugate_weights", "channel_order", "tsl_tag", "tsl_unit"}

Row = dict[str, Any]


def run_cohort(
    job: Job, given: JobArguments, options: Options, solve: Callable[[Parts, Options], Result]
) -> int:
    shared = dict(given.parts)
    folder, *extra = shared.pop(next(iter(job.parts)))
    output: Path | None = given.switches.output
    if extra or not folder.is_dir():
        raise InputError("cohort: takes one folder, with a folder or a file for each subject.")
    if output is None or output.is_file() or output.resolve() == folder.resolve():
        raise InputError(
            "output: must be a folder for the cohort's results, other than its input. Add -o FOLDER."
        )
    if (output / _TABLE).exists() and not ((output / _RECORDS).is_dir() or given.switches.force):
        raise InputError(f"output: {output / _TABLE} exists. Choose another folder, or add --force.")
    subjects = find_subjects(job, folder, [output, *(path for paths in shared.values() for path in paths)])
    if not subjects:
        raise InputError(f"cohort: {folder} holds no subjects. Give each a folder or a file there.")
    if isinstance(options, T1rhoRequest):
        options = options.with_regions()

    (output / _RECORDS).mkdir(parents=True, exist_ok=True)
    cohort = _Cohort(job, options, shared, output, given.switches.force, solve)
    with progress_bar() as bar:
        rows = [
            row for item in bar.track(subjects.items(), description="Subjects") for row in cohort.rows(*item)
        ]
    save_files({output / _TABLE: write_csv(rows, _TABLE)}, force=True)
    failed = sum(bool(row["error"]) for row in rows)
    done = f"{len(subjects) - failed} of {len(subjects)} subjects done. The table is {output / _TABLE}."
    print(json.dumps(rows, indent=2) if given.switches.json else done)
    return 2 if failed else 0


@dataclass(frozen=True)
class _Cohort:
    job: Job
    options: Options
    shared: Parts
    output: Path
    force: bool
    solve: Callable[[Parts, Options], Result]

    def rows(self, subject: str, parts: Parts) -> list[Row]:
        try:
            summary = self._summary(subject, parts)
        except (InputError, OSError) as error:
            print(f"error: {subject!r}: {error}", file=sys.stderr)
            return [{"subject": subject, "error": str(error)}]
        for warning in summary["warnings"]:
            print(f"warning: {subject!r}: {warning}", file=sys.stderr)
        rows = region_rows(summary) if self.job.name == "t1rho" else [_shim_row(summary)]
        return [{"subject": subject, "error": None, **row} for row in rows or [{}]]

    def _summary(self, subject: str, parts: Parts) -> dict[str, Any]:
        """Of the subject's result, which is made unless this very request has made it already."""
        if twice := parts.keys() & self.shared.keys():
            raise InputError(f"{min(twice)}: the subject has its own, and one is given for all. Keep one.")
        parts = parts | self.shared
        format = self.options.model_dump()["format"]
        suffixes = [suffix for suffix, formats in self.job.suffixes.items() if suffix and format in formats]
        path = self.output / (subject + suffixes[-1])
        record = self.output / _RECORDS / f"{subject}.json"
        request = {"format_version": _RECORD_VERSION, "request": self._fingerprint(parts)}
        if path.exists() and not self.force:
            earlier = json.loads(record.read_bytes()) if record.exists() else {}
            if not request.items() <= earlier.items():
                raise InputError(f"output: {path} exists, made from other files or options. Add --force.")
            return dict(earlier["summary"])

        result = self.solve(parts, self.options)
        entry = {record: json_file(request | {"summary": result.summary}, record.name)}
        # Wherever this is interrupted, a record never stands beside another request's result.
        if path.exists():
            record.unlink(missing_ok=True)
        else:
            save_files(entry, force=True)
        result.save(path, format=format, force=self.force)
        if not record.exists():
            save_files(entry, force=True)
        return result.summary

    def _fingerprint(self, parts: Parts) -> str:
        files = {part: [stamp for path in paths for stamp in _stamps(path)] for part, paths in parts.items()}
        facts = (files, vars(self.options), settings().model_dump(include=_DECISIVE_SETTINGS))
        return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()


def _stamps(path: Path) -> Iterator[tuple[str, int, int]]:
    for file in sorted(path.rglob("[!.]*")) if path.is_dir() else [path]:
        if file.is_file():
            status = file.stat()
            yield file.name, status.st_size, status.st_mtime_ns


def _shim_row(summary: dict[str, Any]) -> Row:
    return {
        "shims": len(summary["shims"]),
        "voxels": summary["voxels"],
        "target": summary["target"],
        "least_reached": min(shim["reached"] for shim in summary["shims"]),
        **summary["overall"],
        **{f"baseline_{name}": summary["overall_baseline"][name] for name in ("cov", "null_voxels")},
        "warnings": " ".join(summary["warnings"]),
    }
