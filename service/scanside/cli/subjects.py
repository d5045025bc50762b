"""Sorts a cohort's folder into subjects, and each subject's files into a job's parts."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from scanside.jobs.job import Job, suffix_of

Parts = dict[str, list[Path]]

_SYSTEM_ENTRIES = ("__macosx", "desktop.ini", "thumbs.db")


def find_subjects(job: Job, folder: Path, excluded: Collection[Path]) -> dict[str, Parts]:
    """A subject is a folder, or the files that share a name: `s01.nii`, `s01.json` and `s01_mask.nii`."""
    main_part = next(iter(job.parts))
    left_out = {path.resolve() for path in excluded}
    subjects: dict[str, Parts] = {}
    for entry in _entries(folder):
        if entry.resolve() not in left_out:
            name = entry.name if entry.is_dir() else _split_name(job, entry)[0] or entry.name
            parts = subjects.setdefault(name, {})
            for part, path in _sorted_into_parts(job, entry):
                parts.setdefault(part or main_part, []).append(path)
    return subjects


def _sorted_into_parts(job: Job, entry: Path) -> Iterator[tuple[str | None, Path]]:
    if not entry.is_dir():
        yield _split_name(job, entry)[1], entry
        return
    inside = [found for child in _entries(entry) for found in _sorted_into_parts(job, child)]
    # A folder with nothing to set apart goes to the readers whole, as it would outside a cohort.
    yield from inside if any(part for part, _ in inside) else [(None, entry)]


def _split_name(job: Job, file: Path) -> tuple[str, str | None]:
    """`s01_mask.nii.gz` as `("s01", "mask")`."""
    stem = file.name[: len(file.name) - len(suffix_of(file))]
    other_parts = "|".join(list(job.parts)[1:])
    match = re.fullmatch(rf"(?:(.*?)[-_. ])??({other_parts})", stem, re.IGNORECASE | re.DOTALL)
    return (match[1] or "", match[2].lower()) if match else (stem, None)


def _entries(folder: Path) -> list[Path]:
    visible = (entry for entry in folder.iterdir() if not entry.name.startswith("."))
    return sorted(entry for entry in visible if entry.name.lower() not in _SYSTEM_ENTRIES)
