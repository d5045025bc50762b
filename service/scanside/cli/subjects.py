"""Sorts a cohort's folder into subjects, and each subject's files into a job's parts."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from scanside.formats.files.folders import is_litter, natural_order
from scanside.formats.files.text import SOFTWARE, SOFTWARE_KEY
from scanside.jobs.job import Job, suffix_of

PartPaths = dict[str, list[Path]]

_Found = tuple[str | None, Path]
"""A file or folder with its part, or None for the main one."""

RECORDS = ".scanside"
"""The folder, among a cohort's results, that says what each was made from."""

_TEXTS = (".md", ".txt", ".csv", ".tsv", ".json", ".xlsx", ".docx", ".pdf", ".py", ".m", ".sh")
_DOCUMENTS = (*_TEXTS, ".png")
_NOTES = ("readme", "changes", "license", "desktop.ini", "thumbs.db")


def find_subjects(job: Job, folder: Path, excluded: Collection[Path]) -> dict[str, PartPaths]:
    """Each scan's files. A scan is a folder, or the files that share a name: `s01.nii` and `s01_mask.nii`.

    Each `ses-*` folder in a subject's is a scan of its own, and is named as `sub-01_ses-2`.
    """
    main_part = job.main_part
    known = {part: part for part in job.parts if part != main_part} | dict(job.cohort_names)
    names = {name: part for name, part in known.items() if part is not None}
    left_out = {path.resolve() for path in excluded}
    entries = [entry for entry in _entries(folder) if not _is_excluded(entry, left_out)]
    is_bids = (folder / "dataset_description.json").exists() or any(folder.glob("sub-*/ses-*"))
    is_bids &= any(entry.is_dir() and entry.name.startswith("sub-") for entry in entries)
    subjects: dict[str, PartPaths] = {}
    for entry in entries:
        if is_bids and not entry.name.startswith("sub-"):
            continue
        sessions = [child for child in _entries(entry) if _is_session(child)] if entry.is_dir() else []
        name = entry.name if entry.is_dir() else _split_name(names, entry)[0] or entry.name
        for place in sessions or [entry]:
            found = list(_sorted_into_parts(names, place))
            if is_bids and place.is_dir():
                found = _with_bids_files(job, names, found, place, folder, left_out)
            for part, path in found:
                # `labels.txt` describes the labels, but `tsl_ms.txt` is the times.
                if part is None or part in job.options.model_fields or suffix_of(path) not in _TEXTS:
                    parts = subjects.setdefault(f"{name}_{place.name}" if sessions else name, {})
                    parts.setdefault(part or main_part, []).append(path)
    return {name: parts for name, parts in subjects.items() if not _are_notes(parts, main_part)}


def subject_and_session(name: str) -> tuple[str, str | None]:
    """`sub-01_ses-2` as `("sub-01", "ses-2")`. What follows the session, such as a side, is the subject's."""
    match = re.fullmatch(r"(.+?)_(ses-[^_]+)(.*)", name)
    return (match[1] + match[3], match[2]) if match else (name, None)


def visit_order(session: str) -> tuple[bool, object]:
    """A key that sorts sessions by name, with numbers by their value, and a baseline or `pre` first."""
    return not re.match(r"ses-(base|bl$|pre)", session, re.IGNORECASE), natural_order(session)


def _is_session(path: Path) -> bool:
    return path.name.startswith("ses-") and path.is_dir()


def _is_excluded(entry: Path, left_out: Collection[Path]) -> bool:
    """What was given for all subjects, and any cohort's results."""
    return entry.resolve() in left_out or (entry.is_dir() and (entry / RECORDS).is_dir())


def _with_bids_files(
    job: Job, names: dict[str, str], found: list[_Found], place: Path, root: Path, left_out: Collection[Path]
) -> list[_Found]:
    """A BIDS session without its other scans, and with its parts from `derivatives/`."""
    raw = [file for part, path in found if part is None for file in _files_under(path)]
    own = [file for file in raw if re.search(job.bids_words, file.name, re.IGNORECASE)]
    others = [file for file in raw if file not in own]
    if own and others:
        found = [*((None, file) for file in own), *(entry for entry in found if entry[0])]
    for pipeline in _entries(root / "derivatives") if (root / "derivatives").is_dir() else ():
        derived = pipeline / place.relative_to(root)
        if derived.is_dir() and not _is_excluded(pipeline, left_out):
            named = [(part, path) for part, path in _sorted_into_parts(names, derived) if part]
            found += [entry for entry in named if _sidecar(entry[1]).get(SOFTWARE_KEY) != SOFTWARE]
    parts = {part: path for part, path in found if suffix_of(path) not in _TEXTS}
    if labels := parts.get("labels"):
        stem = labels.name.removesuffix(suffix_of(labels))
        above = (folder / "dseg.tsv" for folder in labels.parents if folder.is_relative_to(root))
        tables = [path for path in (labels.with_name(f"{stem}.tsv"), *above) if path.is_file()]
        sources = _sources(_sidecar(labels))
        implied = {
            "label_names": tables[:1],
            "anatomy": [file for file in others if own and file.name in sources],
        }
        sent = {part for part, _ in found}
        found += [(part, path) for part in implied.keys() & job.parts.keys() - sent for path in implied[part]]
    return found


def _sidecar(image: Path) -> dict[str, object]:
    """Empty where there is none that can be read: the readers report on those that matter."""
    with suppress(OSError, ValueError, TypeError):
        return dict(
            json.loads(image.with_name(image.name.removesuffix(suffix_of(image)) + ".json").read_bytes())
        )
    return {}


def _sources(sidecar: dict[str, object]) -> set[str]:
    """The names of the files that a derivative was made from."""
    values = [sidecar.get(key) for key in ("Sources", "RawSources", "SpatialReference")]
    paths = [path for value in values for path in (value if isinstance(value, list) else [value])]
    return {re.split("[/:]", path)[-1] for path in paths if isinstance(path, str)}


def _files_under(path: Path) -> list[Path]:
    return [file for child in _entries(path) for file in _files_under(child)] if path.is_dir() else [path]


def _are_notes(parts: PartPaths, main_part: str) -> bool:
    """Such as a study's README or its table of participants."""
    return parts.keys() == {main_part} and all(
        path.is_file() and (suffix_of(path) in _DOCUMENTS or path.name.lower() in _NOTES)
        for path in parts[main_part]
    )


def _sorted_into_parts(names: dict[str, str], entry: Path) -> Iterator[_Found]:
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
