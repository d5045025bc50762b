"""Frames grouped into series."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from scanside.errors import IncompleteError
from scanside.formats.dicom.frames import Frame
from scanside.formats.dicom.slices import plane_difference
from scanside.formats.parts.image_types import MAGNITUDE, PHASE, REAL, says_field_map
from scanside.formats.parts.series_choice import BaseSeries, SeriesFacts


@dataclass(frozen=True, eq=False)
class Series(BaseSeries):
    """The frames of one series, in the order of acquisition."""

    frames: list[Frame]

    @property
    def first(self) -> Frame:
        """The frame that stands for the series."""
        return self.frames[0]

    @property
    def facts(self) -> SeriesFacts:
        """Those of its first frame."""
        return self.first.facts

    @cached_property
    def components(self) -> set[str]:
        """Which of magnitude, phase, real and imaginary it holds."""
        return {frame.component for frame in self.frames}

    @cached_property
    def places(self) -> set[tuple[float, ...]]:
        """Each slice's position and orientation, rounded."""
        return set(self._places_in_order)

    @cached_property
    def _places_in_order(self) -> list[tuple[float, ...]]:
        return [
            tuple(round(value, 1) for value in frame.position + frame.orientation) for frame in self.frames
        ]

    @cached_property
    def volumes(self) -> int:
        """The images of each slice and component, rounded up."""
        images = {(frame.uid, frame.instance, frame.index) for frame in self.frames}
        return math.ceil(len(images) / (len(self.places) * len(self.components)))

    @property
    def is_leading(self) -> bool:
        """Whether it has magnitude or real images."""
        return bool(self.components & {MAGNITUDE, REAL})

    @property
    def is_localiser(self) -> bool:
        """Whether its slices lie in three planes or more."""
        return len({place[3:] for place in self.places}) > 2

    @property
    def records_spin_lock(self) -> bool:
        """Whether it has a time at `tsl_tag`."""
        return self.first.tagged_ms is not None

    @cached_property
    def is_field_map(self) -> bool:
        """Whether its text, its type or its order shows B1+ maps."""
        said = " ".join({frame.comments for frame in self.frames})
        is_phase_half = "phase map" in said and "tfl" in self.facts.sequence + self.facts.description
        if is_phase_half or says_field_map(self.first.image_type, said or self.facts.description):
            return True
        # Any TurboFLASH of 16 lines has tfl_rfmap's name. Only tfl_rfmap goes through its slices twice.
        passes = sum(1 for _ in itertools.groupby(self._places_in_order)) / len(self.places)
        return self.has_field_map_sequence and self.volumes >= 4 and passes == 2

    @property
    def has_field_map_sequence(self) -> bool:
        """Whether, with its comments lost, it has the sequence name of a Siemens `tfl_rfmap`."""
        return not self.first.comments and bool(re.search(r"tfl2d1_16(?!\d)", self.facts.sequence))

    def shares_grid_with(self, other: "Series") -> bool:
        """Whether both are of one exam, with the same planes and a slice in common."""
        same_planes = plane_difference(self.first, other.first) is None
        return same_planes and self.facts.exam.is_same(other.facts.exam) and bool(self.places & other.places)

    def describe(self) -> str:
        """As `7 (20 images of 12×10 in 5 slices)`."""
        size = f"{self.first.pixels.columns}×{self.first.pixels.rows}"
        phase = " phase" if self.components == {PHASE} else ""
        return f"{self.number} ({len(self.frames)}{phase} images of {size} in {len(self.places)} slices)"


def group_series(frames: Iterable[Frame], named: Sequence[int] = ()) -> list[Series]:
    """In order of number, without localisers or maps that were computed from other images.

    A series of nothing else, all of one type, is kept if it is `named`, as a Dixon water series may be.
    """
    groups = defaultdict(list)
    for frame in frames:
        facts = frame.facts
        groups[facts.number, facts.exam.patient, frame.series_uid or facts.exam.study_uid].append(frame)
    found = []
    for group in _rejoined([groups[key] for key in sorted(groups)]):
        is_wanted = group[0].facts.number in named and len({frame.image_type for frame in group}) == 1
        if kept := [frame for frame in group if frame.is_acquired or is_wanted]:
            found.append(Series(sorted(kept, key=lambda frame: frame.order)))
    return found


def check_consecutive(part: str, series: Series, noun: str, numbers: Iterable[int]) -> None:
    """Raises `IncompleteError` at the first gap in `numbers`, which count the series' `noun`s."""
    ordered = sorted(set(numbers))
    for earlier, later in itertools.pairwise(ordered):
        if later > earlier + 1:
            raise IncompleteError(
                f"{part}: {noun} {earlier + 1} of series {series.number} is missing. Send the whole series."
            )


def _rejoined(groups: list[list[Frame]]) -> Iterable[list[Frame]]:
    """Joins the images of one number and exam, where an anonymiser gave each a series UID of its own."""
    for _, alike in itertools.groupby(groups, lambda group: group[0].facts.number):
        same_number = list(alike)
        exam = same_number[0][0].facts.exam
        if all(len(group) == 1 and exam.is_same(group[0].facts.exam) for group in same_number):
            yield [group[0] for group in same_number]
        else:
            yield from same_number
