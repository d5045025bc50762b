"""What a derived series takes from its source."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from scanside.formats.dicom.frames import Frame
from scanside.formats.dicom.header import KIND, Header, read_header


@dataclass(frozen=True, eq=False)
class Origin:
    """The DICOM images that a result was made from."""

    header: Header
    """Of the first image: patient, study, frame of reference and acquisition."""
    planes: list[tuple[float, ...]]
    """Each slice's position, in LPS millimetres."""
    source_uids: list[str]
    series_numbers: list[int]


def origin_of(frames: Sequence[Frame], planes: Sequence[Frame] = ()) -> Origin:
    """Of one series. `planes` has a frame of each slice."""
    first = (planes or frames)[0]
    uids = sorted({frame.uid for frame in frames})
    return Origin(header_of(first), [frame.position for frame in planes], uids, [first.facts.number])


def header_of(frame: Frame) -> Header:
    """Read again: frames keep only their few values, since a whole header can outweigh its pixels."""
    with frame.file.parsing(KIND):
        image = read_header(frame.file)
        if image is None:
            raise frame.file.damaged(KIND)
        own = next(itertools.islice(image.header.frames(), frame.index, None), image.header)
    return Header({**own.elements, **image.header.elements})
