"""Choosing among a study's series by number, for DICOM and for the files that were converted from it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from scanside.errors import InputError

_MOST_LISTED = 20


@dataclass(frozen=True, slots=True)
class Exam:
    """Whose images these are, and from which visit. What the files do not say is empty."""

    patient: tuple[str, ...] = ()
    study_uid: str = ""
    frame_of_reference: str = ""
    date: str = ""

    def is_same(self, other: "Exam") -> bool:
        """One patient's one visit. Anonymisers may give each folder or image its own study UID."""
        same_space = self.frame_of_reference == other.frame_of_reference != "" and self.date == other.date
        return self.patient == other.patient and (self.study_uid == other.study_uid or same_space)


@dataclass(frozen=True, slots=True)
class SeriesFacts:
    """What a header or a sidecar says of the series that an image is in."""

    number: int
    exam: Exam
    sequence: str
    description: str
    repetition_ms: float
    is_derived: bool
    is_3d: bool
    spin_lock_hz: float | None = None


class BaseSeries(ABC):
    """A series, as the rules that choose a scan see it."""

    @property
    @abstractmethod
    def facts(self) -> SeriesFacts:
        """Those of its first image."""

    @property
    @abstractmethod
    def volumes(self) -> int:
        """How often its slices were imaged. The components of a complex image count once."""

    @property
    @abstractmethod
    def is_leading(self) -> bool:
        """False for phase or imaginary images alone, which only accompany another series."""

    @property
    @abstractmethod
    def is_field_map(self) -> bool:
        """Whether it holds B1+ maps."""

    @property
    @abstractmethod
    def records_spin_lock(self) -> bool:
        """Whether it has a time at `tsl_tag` or `SpinLockTime`, which other sequences do not."""

    @abstractmethod
    def shares_grid_with(self, other: Self) -> bool:
        """Whether both are of one exam, and image the same slices."""

    @abstractmethod
    def describe(self) -> str:
        """Its number and size. Never its description, which is free text and may name the patient."""

    @property
    def number(self) -> int:
        """The series number."""
        return self.facts.number

    @property
    def has_repeats(self) -> bool:
        """Whether its slices were imaged more than once."""
        return self.volumes > 1

    @property
    def is_localiser(self) -> bool:
        """Whether it has the three planes of a localiser."""
        return False


AnySeries = TypeVar("AnySeries", bound=BaseSeries)


def named_series(available: Sequence[AnySeries], numbers: Sequence[int]) -> list[AnySeries]:
    """Those that the option `series` names, in its order. They must be one patient's."""
    chosen = []
    for number in dict.fromkeys(numbers):
        matches = [series for series in available if series.number == number]
        if not matches:
            raise InputError(
                f"series: there is no series {number}. Choose from {listing_of_each(available)}."
            )
        chosen += matches
    exams = [series.facts.exam for series in chosen]
    refuse_several_patients("series", chosen)
    one_by_one = len(chosen) == len(set(numbers)) and any(exams[0].patient)
    if not (one_by_one or all(map(exams[0].is_same, exams))):
        raise InputError(
            "series: the files have several study UIDs and frames of reference. Send one study. If an "
            "anonymiser changed both, convert the files with dcm2niix, and send what it writes."
        )
    return chosen


def refuse_several_patients(part: str, available: Sequence[BaseSeries]) -> None:
    """Raises `InputError` unless all the series have one patient's ID and name."""
    if (count := len({series.facts.exam.patient for series in available})) > 1:
        raise InputError(
            f"{part}: the files are of {count} patients, by their IDs or names. Send one patient's study."
        )


def the_only(part: str, candidates: Sequence[Sequence[AnySeries]]) -> list[AnySeries]:
    """The one candidate. Raises `InputError` with a list if there are several."""
    if len(candidates) > 1:
        remedy = "Choose by number with series"
        if len({group[0].number for group in candidates}) < len(candidates):  # No number tells them apart.
            refuse_several_patients(part, [group[0] for group in candidates])
            remedy = "Send the files of one"
        raise InputError(f"{part}: several series could be meant: {listing(candidates)}. {remedy}.")
    return list(candidates[0])


def listing(candidates: Sequence[Sequence[BaseSeries]]) -> str:
    """Groups of series for a message, as `7 (20 images of 12×10 in 5 slices) with 8 (…); 9 (…)`."""
    entries = [" with ".join(series.describe() for series in group[:_MOST_LISTED]) for group in candidates]
    return "; ".join(entries[:_MOST_LISTED]) + ("; and more" if len(entries) > _MOST_LISTED else "")


def listing_of_each(available: Sequence[BaseSeries]) -> str:
    """The same, with each series on its own."""
    return listing([[series] for series in available]) or "none"
