"""Sorts a cohort's folder into subjects, and each subject's files into a job's parts."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from scanside.formats.files.folders import is_litter, natural_order
from scanside.jobs.job import Job, suffix_of

PartPaths = dict[str, list[Path]]

RECORDS = ".scanside"
"""The folder, among a cohort's results, that says what each was made from."""

_TEXTS = (".md", ".txt", ".csv", ".tsv", ".json", ".xlsx", ".docx", ".pdf", ".py", ".m", ".sh")
_DOCUMENTS = (*_TEXTS, ".png")
_NOTES = ("readme", "changes", "license", "desktop.ini", "thumbs.db")


def find_subjects(job: Job, folder: Path, excluded: Collection[Path]) -> dict[str, PartPaths]:
    """A subject is a folder, or the files that share a name: `s01.nii`, `s01.json` and `s01_mask.nii`."""
    main_part = job.main_part
    known = {part: part for part in job.parts if part != main_part} | dict(job.cohort_names)
    names = {name: part for name, part in known.items() if part is not None}
    left_out = {path.resolve() for path in excluded}
    subjects: dict[str, PartPaths] = {}
    for entry in _entries(folder):
        if entry.resolve() not in left_out and not (entry.is_dir() and (entry / RECORDS).is_dir()):
            name = entry.name if entry.is_dir() else _split_name(names, entry)[0] or entry.name
            for part, path in _sorted_into_parts(names, entry):
                # `labels.txt` describes the labels, but `tsl_ms.txt` is the times.
                if part is None or part in job.options.model_fields or suffix_of(path) not in _TEXTS:
                    subjects.setdefault(name, {}).setdefault(part or main_part, []).append(path)
    return {name: parts for name, parts in subjects.items() if not _are_notes(parts, main_part)}


def _are_notes(parts: PartPaths, main_part: str) -> bool:
    """Such as a study's README or its table of participants."""
    return parts.keys() == {main_part} and all(
        path.is_file() and (suffix_of(path) in _DOCUMENTS or path.name.lower() in _NOTES)
        for path in parts[main_part]
    )


def _sorted_into_parts(names: dict[str, str], entry: Path) -> Iterator[tuple[str | None, Path]]:
    if not entry.is_dir():
        yield _split_name(names, entry)[1], entry
    elif entry.name.lower() in names:
        yield names[entry.name.lower()], entry
    else:
        inside = [found for child in _entries(entry) for found in _sorted_into_parts(names, child)]
        # A folder with nothing to set apart goes to the readers whole, as it would outside a cohort.
        yield from inside if any(part for part, _ in inside) else [(None, entry)]


def _split_name(names: dict[str, str], file: Path) -> tuple[str, str | None]:
    """`s01_mask.nii.gz` or `mask_s01.nii.gz` as `("s01", "mask")`."""
    stem = file.name[: len(file.name) - len(suffix_of(file))]
    part = f"(?P<part>{'|'.join(names)})"
    for pattern in (rf"(?:(?P<subject>.*?)[-_. ])??{part}", rf"{part}[-_. ](?P<subject>.*)"):
        if match := re.fullmatch(pattern, stem, re.IGNORECASE | re.DOTALL):
            return match["subject"] or "", names[match["part"].lower()]
    return stem, None


def _entries(folder: Path) -> list[Path]:
    # As the readers sort a folder, since this order pairs the files with the times.
    kept = (entry for entry in folder.iterdir() if not is_litter(entry.name))
    return sorted(kept, key=lambda entry: natural_order(entry.name))
