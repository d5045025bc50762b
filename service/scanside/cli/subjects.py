"""Sorts a cohort's folder into subjects, and each subject's files into a job's parts."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from scanside.formats.files.folders import natural_order
from scanside.jobs.job import Job, suffix_of

Parts = dict[str, list[Path]]

_SYSTEM_ENTRIES = ("__macosx", "desktop.ini", "thumbs.db")
_DOCUMENTS = (".md", ".txt", ".csv", ".tsv", ".json", ".xlsx", ".docx", ".pdf", ".png", ".py", ".m", ".sh")
_NOTES = ("readme", "changes", "license")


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
    return {name: parts for name, parts in subjects.items() if not _are_notes(parts, main_part)}


def _are_notes(parts: Parts, main_part: str) -> bool:
    """Such as a study's README or its table of participants."""
    return parts.keys() == {main_part} and all(
        path.is_file() and (suffix_of(path) in _DOCUMENTS or path.name.lower() in _NOTES)
        for path in parts[main_part]
    )


def _sorted_into_parts(job: Job, entry: Path) -> Iterator[tuple[str | None, Path]]:
    if not entry.is_dir():
        yield _split_name(job, entry)[1], entry
        return
    inside: list[tuple[str | None, Path]] = []
    for child in _entries(entry):
        is_part = child.is_dir() and child.name.lower() in list(job.parts)[1:]
        inside += [(child.name.lower(), child)] if is_part else _sorted_into_parts(job, child)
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
    kept = (entry for entry in visible if entry.name.lower() not in _SYSTEM_ENTRIES)
    # As the readers sort a folder, since this order pairs the files with the times.
    return sorted(kept, key=lambda entry: natural_order(entry.name))
