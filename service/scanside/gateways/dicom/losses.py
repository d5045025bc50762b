"""What a series has lost on its way in, and when that has been made good.

A scan with no stated count looks whole even if its last slices or times are missing. So it is not fitted
while one of its series has a loss.
"""

import json
import math
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from scanside.gateways.dicom.spool import OPEN, write_safely

BREAK = ""
"""In place of an image's name: the sender stopped, and nothing says what else it had to send."""


@dataclass(frozen=True)
class Loss:
    """An image that was refused or cut short, or a `BREAK`."""

    at: float
    """On the monotonic clock, as all times here."""
    series: str | None = None
    """The image's series, if its header could be read."""


@dataclass
class Losses:
    """Those of one series, by the name of the lost image. The series' file `open` keeps them over a restart.

    | Loss | Made good by |
    |---|---|
    | An image of this series | That image |
    | An image that may be of this series | That image; or all the others again, once an error has asked |
    | A break | All the series' images again |
    """

    folder: Path
    outstanding: dict[str, Loss] = field(default_factory=dict)
    error_sent_at: float = -math.inf
    _saved: dict[str, str | None] = field(default_factory=dict)

    def add(self, name: str, loss: Loss) -> None:
        """Records a loss, unless a later one has that name."""
        if name not in self.outstanding or self.outstanding[name].at <= loss.at:
            self.outstanding[name] = loss

    def make_good(self, all_sent_since: float) -> None:
        """Drops the losses that are made good by every image of the series having come since that time."""
        self.outstanding = {
            name: loss
            for name, loss in self.outstanding.items()
            if loss.series or not loss.at < (all_sent_since if name == BREAK else self._asked(all_sent_since))
        }

    def load(self, now: float) -> None:
        """Reads what an earlier process saved. An empty file is a break."""
        with suppress(FileNotFoundError):
            self._saved = json.loads((self.folder / OPEN).read_bytes() or json.dumps({BREAK: None}))
            self.outstanding = {name: Loss(now, series) for name, series in self._saved.items()}

    def save(self, may_go_on: bool) -> None:
        """While the transfer `may_go_on`, a crash would be a break. Raises `OSError` on a full disk."""
        wanted = {name: loss.series for name, loss in self.outstanding.items()}
        wanted |= {BREAK: None} if may_go_on else {}
        if wanted and wanted != self._saved:
            write_safely(self.folder / OPEN, json.dumps(wanted).encode())
        elif self._saved and not wanted:
            (self.folder / OPEN).unlink(missing_ok=True)
        self._saved = wanted

    def _asked(self, all_sent_since: float) -> float:
        """When the error went out, if all images came after it."""
        return self.error_sent_at if self.error_sent_at < all_sent_since else -math.inf
