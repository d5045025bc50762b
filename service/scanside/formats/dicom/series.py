"""Frames grouped into series, and the choice among those that could be meant."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from scanside.errors import IncompleteError, InputError
from scanside.formats.dicom.frames import Frame
from scanside.formats.dicom.slices import plane_difference
from scanside.formats.parts.components import MAGNITUDE, PHASE, REAL

_MOST_LISTED = 20


@dataclass(frozen=True, eq=False)
class Series:
    frames: list[Frame]

    @property
    def first(self) -> Frame:
        return self.frames[0]

    @property
    def number(self) -> int:
        return self.first.series

    @cached_property
    def components(self) -> set[str]:
        return {frame.component for frame in self.frames}

    @cached_property
    def places(self) -> set[tuple[float, ...]]:
        return {
            tuple(round(value, 1) for value in frame.position + frame.orientation) for frame in self.frames
        }

    @property
    def is_leading(self) -> bool:
        """False for phase or imaginary images alone, which only accompany another series."""
        return bool(self.components & {MAGNITUDE, REAL})

    @cached_property
    def has_repeats(self) -> bool:
        """Whether its slices were imaged more than once."""
        images = {(frame.uid, frame.instance, frame.index) for frame in self.frames}
        return len(images) > len(self.places) * len(self.components)

    @property
    def is_field_map(self) -> bool:
        """Whether it is a Siemens `tfl_rfmap`."""
        said = " ".join({frame.comments for frame in self.frames})
        if "flip angle map" in said or "phase map" in said:
            return True
        return not said and ("tfl2d1_16" in self.first.sequence or "tfl_rfmap" in self.first.description)

    def shares_grid_with(self, other: "Series") -> bool:
        same_planes = plane_difference(self.first, other.first) is None
        return (
            same_planes and self.first.study_uid == other.first.study_uid and bool(self.places & other.places)
        )

    def describe(self) -> str:
        """Without the description, which is free text and may name the patient."""
        size = f"{self.first.pixels.columns}×{self.first.pixels.rows}"
        phase = " phase" if self.components == {PHASE} else ""
        return f"{self.number} ({len(self.frames)}{phase} images of {size} in {len(self.places)} slices)"


def group_series(frames: Iterable[Frame]) -> list[Series]:
    """In order of number, without localisers or maps that were computed from other images."""
    groups = defaultdict(list)
    for frame in frames:
        if not re.search(
            r"LOCALIZER|SCANSIDE|PROJECTION|\b(T1RHO|[TR][12](_?STAR)?|ADC|PARAMETRIC)[ _]?MAP",
            frame.image_type,
        ):
            groups[frame.study_uid, frame.series, frame.series_uid].append(frame)
    return [Series(sorted(groups[key], key=lambda frame: frame.order)) for key in sorted(groups)]


def named_series(available: Sequence[Series], numbers: Sequence[int]) -> list[Series]:
    """Those that the option `series` names, in its order."""
    chosen = []
    for number in dict.fromkeys(numbers):
        matches = [series for series in available if series.number == number]
        if not matches:
            raise InputError(
                f"series: there is no series {number}. Choose from {listing([[s] for s in available])}."
            )
        chosen += matches
    if len({series.first.study_uid for series in chosen}) > 1:
        raise InputError(
            "series: the files are from several studies, which share these numbers. Send one study."
        )
    return chosen


def the_only(part: str, candidates: Sequence[Sequence[Series]]) -> list[Series]:
    if len(candidates) > 1:
        raise InputError(
            f"{part}: several series could be meant: {listing(candidates)}. Choose by number with series."
        )
    return list(candidates[0])


def listing(candidates: Sequence[Sequence[Series]]) -> str:
    entries = [" with ".join(series.describe() for series in group[:_MOST_LISTED]) for group in candidates]
    return "; ".join(entries[:_MOST_LISTED]) + ("; and more" if len(entries) > _MOST_LISTED else "")


def check_consecutive(part: str, series: Series, noun: str, numbers: Iterable[int]) -> None:
    ordered = sorted(set(numbers))
    for earlier, later in itertools.pairwise(ordered):
        if later > earlier + 1:
            raise IncompleteError(
                f"{part}: {noun} {earlier + 1} of series {series.number} is missing. Send the whole series."
            )
