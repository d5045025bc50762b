"""What is in the spool, as the node keeps it in memory. Times are on the monotonic clock."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from scanside.formats.dicom.frames import Frame
from scanside.formats.dicom.series import Series, group_series
from scanside.gateways.dicom.losses import Losses
from scanside.gateways.site import Rule


class SpooledImage(NamedTuple):
    """One file in the spool."""

    frames: list[Frame]
    sent_at: float
    """When it last came."""


@dataclass(eq=False)
class SpooledSeries:
    """One folder in the spool, and where its work stands."""

    folder: Path
    rule: Rule
    caller: str
    exam: str
    quiet_s: float
    losses: Losses
    heard_at: float
    images: dict[Path, SpooledImage] = field(default_factory=dict)
    refused: dict[object, list[Path]] = field(default_factory=dict)
    """The images of which an error was made, by their place in the series."""
    version: int = 0
    """Counts the changes to its images and losses."""
    may_go_on: bool = False
    """Whether its sender has yet to show that it has finished."""
    due_at: float = 0
    """When to look at it next."""
    expires_at: float = math.inf
    failures: int = 0
    """Failed deliveries in a row."""
    tried_early: int = -1
    """The version of its scan at which a start before the quiet time came to nothing."""
    busy: bool = False
    has_note: bool = False

    @property
    def quiet_at(self) -> float:
        """When it will have been quiet for long enough to be taken as finished."""
        return self.heard_at + self.quiet_s

    def wake(self) -> None:
        """Has it looked at again at once."""
        self.due_at, self.failures, self.expires_at = 0, 0, math.inf

    def review_losses(self) -> None:
        """Drops those that are made good, and saves the rest."""
        if self.losses.outstanding and self.images:
            self.losses.make_good(min(image.sent_at for image in self.images.values()))
        with suppress(OSError):  # The file then keeps the break that was saved before the first image.
            self.losses.save(self.may_go_on)


@dataclass(frozen=True, eq=False)
class Scan:
    """The series of one job, as they were at one moment."""

    spooled: list[SpooledSeries]
    series: list[Series]
    paths: list[Path]
    version: int
    lost: set[str]
    """The names of its outstanding losses."""

    @property
    def rule(self) -> Rule:
        """The rule that took it."""
        return self.spooled[0].rule

    @property
    def name(self) -> str:
        """Its id in logs and in `scanside spool`."""
        return self.spooled[0].folder.name

    @property
    def frames(self) -> list[Frame]:
        """Of all its series."""
        return [frame for series in self.series for frame in series.frames]

    @property
    def has_changed(self) -> bool:
        """Whether an image has been added, replaced or lost since that moment."""
        return sum(one.version for one in self.spooled) != self.version


def scans_of(exam: list[SpooledSeries]) -> list[Scan]:
    """Sorts the series of one exam, none of them empty, into scans."""
    owners = {
        group_series(frame for image in one.images.values() for frame in image.frames)[0]: one for one in exam
    }
    scans = []
    for series in exam[0].rule.scans.scans_among(list(owners)):
        spooled = [owners[one] for one in series]
        paths = [path for one in spooled for path in one.images]
        lost = {name for one in spooled for name in one.losses.outstanding}
        scans.append(Scan(spooled, series, paths, sum(one.version for one in spooled), lost))
    return scans


def place_of(frames: list[Frame]) -> object:
    """What two exports of one image share, even if each gives it a new UID."""
    return tuple((frame.order, frame.position, frame.component, frame.echo_ms) for frame in frames)
