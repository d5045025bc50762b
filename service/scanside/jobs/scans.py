"""What the DICOM node asks of a job: which series make one scan, and whether all of it has come.

The readers refuse any hole in a scan. What they cannot see is one that stops early at an edge, in slices
or in times, because that is a smaller whole scan. Only a stated count shows that, so only a count is proof.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic

from scanside.errors import IncompleteError
from scanside.formats.dicom.series import Series
from scanside.formats.files.outgoing import Encoded
from scanside.formats.t1rho.times import TimeTag
from scanside.jobs.job import RequestType
from scanside.jobs.results import BaseResult
from scanside.runtime.run import Run


@dataclass(frozen=True)
class ScanRules(Generic[RequestType]):
    """A job's answers, for one rule of the site file. By default a scan is one series, and never proven."""

    options: RequestType
    slices: int | None = None
    """The protocol's number of slices, where the site states it."""

    text_parts: ClassVar[Sequence[str]] = ()
    """Parts whose file may be plain text, which is not recognised until it is read."""
    shows_warnings: ClassVar[bool] = False
    """Whether the result's own images spell out its warnings."""

    def check_options(self) -> None:
        """Raises `InputError` for options that no scan could meet, so that no patient waits for that."""

    def time_tag(self) -> TimeTag | None:
        """The header element that holds an image's time, if the options name one."""
        return None

    def scans_among(self, available: Sequence[Series]) -> list[list[Series]]:
        """Sorts the series of one exam into scans."""
        return [[series] for series in available]

    def is_proven(self, scan: Sequence[Series]) -> bool:
        """Whether a stated count shows the scan to be whole. Raises `InputError` if it is seen not to be."""
        return False

    def dicom_series(self, result: BaseResult, run: Run) -> Iterator[list[Encoded]]:
        """The job's result as DICOM files, in batches that may each be encoded on demand."""
        return iter([result.files("dicom", run)])


def check_stated_slices(part: str, scan: Sequence[Series], stated: int | None) -> bool:
    """Whether a number of slices is stated. Raises `IncompleteError` if a series has another."""
    for series in scan:
        if stated and len(series.places) != stated:
            raise IncompleteError(
                f"{part}: series {series.describe()} should have {stated} slices. Send the whole series. "
                "If the protocol has changed, correct slices in the site's rule."
            )
    return bool(stated)
