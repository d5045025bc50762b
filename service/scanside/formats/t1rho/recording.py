"""A scan as its files record it, before the request's own times are weighed against theirs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from scanside.formats.parts.lazy_images import LazyImages
from scanside.formats.parts.series_choice import SeriesFacts
from scanside.formats.t1rho.times import Times

if TYPE_CHECKING:
    from scanside.formats.dicom.origin import Origin


@dataclass(frozen=True)
class Recording:
    """What every reader of a T1ρ scan returns. Lists have one entry per image, in the stack's order."""

    stack: LazyImages
    times: Times | None
    facts: SeriesFacts
    """Of the first image's series."""
    frequencies: Sequence[float | None]
    """Spin-lock frequencies in Hz."""
    echoes: Sequence[tuple[int, int]]
    """Series and echo numbers; 0 where unknown."""
    series: list[int]
    """The numbers of the series that were chosen."""
    origin: "Origin | None" = None
    names: Sequence[str] = ()
    """For separate files of arrays, their names."""
    is_one_array: bool = False
