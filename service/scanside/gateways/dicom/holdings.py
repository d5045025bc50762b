"""What is in the spool, as the node keeps it in memory."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from threading import Thread

from scanside.formats.dicom.frames import Frame
from scanside.formats.dicom.series import Series, group_series
from scanside.gateways.dicom.spool import OPEN
from scanside.gateways.site import Rule


@dataclass(eq=False)
class Held:
    """One series."""

    folder: Path
    rule: Rule
    exam: str
    images: dict[Path, list[Frame]] = field(default_factory=dict)
    senders: set[Thread] = field(default_factory=set)
    """The associations that have brought it images, and have not been released."""
    heard: float = field(default_factory=time.monotonic)
    due: float = 0
    """When to look at it next, on the monotonic clock."""
    failures: int = 0
    tried_early: int = 0
    """How many images its scan had when a start before the quiet time came to nothing."""
    busy: bool = False
    noted: bool = False
    expires: float = math.inf

    @property
    def is_arriving(self) -> bool:
        return any(sender.is_alive() for sender in self.senders)

    def wake(self) -> None:
        self.due, self.failures, self.expires = 0, 0, math.inf


@dataclass(frozen=True, eq=False)
class Scan:
    """The series of one job, as they were at one moment."""

    held: list[Held]
    series: list[Series]
    paths: list[Path]

    @property
    def rule(self) -> Rule:
        return self.held[0].rule

    @property
    def frames(self) -> list[Frame]:
        return [frame for series in self.series for frame in series.frames]

    @property
    def has_grown(self) -> bool:
        return sum(len(held.images) for held in self.held) > len(self.paths)

    @property
    def is_arriving(self) -> bool:
        return any(held.is_arriving for held in self.held)

    @property
    def was_cut_off(self) -> bool:
        return any((held.folder / OPEN).exists() for held in self.held)


def scans_of(exam: list[Held]) -> list[Scan]:
    owners = {
        group_series(frame for frames in held.images.values() for frame in frames)[0]: held for held in exam
    }
    return [
        Scan([owners[one] for one in series], series, [path for one in series for path in owners[one].images])
        for series in exam[0].rule.scans.scans_among(list(owners))
    ]
