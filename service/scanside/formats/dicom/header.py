"""A file's header as pydicom's raw elements.

Only the values that are asked for are decoded. That is several times quicker than a `Dataset`, and pydicom's
validators, whose warnings quote the patient's data, never run.
"""

import io
import itertools
import math
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydicom.datadict import dictionary_has_tag, dictionary_VR, keyword_dict
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator
from pydicom.tag import BaseTag
from pydicom.uid import (
    DeflatedExplicitVRLittleEndian,
    EnhancedMRImageStorage,
    ExplicitVRBigEndian,
    ImplicitVRLittleEndian,
    LegacyConvertedEnhancedMRImageStorage,
    MRImageStorage,
)

from scanside.formats.files.file import File

KIND = "DICOM"

MR_IMAGES = (MRImageStorage, EnhancedMRImageStorage, LegacyConvertedEnhancedMRImageStorage)
_PREAMBLE = 132
_PIXEL_DATA = 0x7FE00010
_ITEM, _SEQUENCE_END = (0xFFFE, 0xE000), (0xFFFE, 0xE0DD)
_UNDEFINED_LENGTH = 0xFFFFFFFF
_VR = re.compile(rb"[A-Z]{2}")
_HEAD_SIZES = (2**13, 2**17, 2**21, 2**25)
_MOST_ELEMENTS = 10_000
_BINARY_CODES = {"US": "H", "SS": "h", "UL": "I", "SL": "i", "FL": "f", "FD": "d"}

_NUMBERS: Mapping[Any, Any] = keyword_dict

Tag = int | str
"""A number, or a keyword."""


class Header:
    def __init__(self, elements: Mapping[int, Any]) -> None:
        self.elements = elements

    def raw(self, tag: Tag) -> bytes:
        element = self.elements.get(_NUMBERS.get(tag, tag))
        return element.value if element is not None and isinstance(element.value, bytes) else b""

    def text(self, tag: Tag) -> str:
        return self.raw(tag).decode("latin-1").strip(" \0")

    def numbers(self, tag: Tag, private_vr: str = "DS") -> tuple[float, ...]:
        """`private_vr` serves where neither the file nor the standard gives the value's type."""
        raw = self.raw(tag)
        if not raw:
            return ()
        number = _NUMBERS.get(tag, tag)
        element = self.elements[number]
        vr = element.VR
        if vr in (None, "UN"):
            vr = dictionary_VR(number)[:2] if dictionary_has_tag(number) else private_vr
        if code := _BINARY_CODES.get(vr):
            order = "<" if element.is_little_endian else ">"
            values = struct.unpack(f"{order}{len(raw) // struct.calcsize(code)}{code}", raw)
        else:
            values = tuple(map(float, text.split(b"\\"))) if (text := raw.strip(b" \0")) else ()
        if not all(map(math.isfinite, values)):
            raise ValueError("A number is not finite.")
        return values

    def number(self, tag: Tag, default: float = 0, private_vr: str = "DS") -> float:
        return (self.numbers(tag, private_vr) or (default,))[0]

    def items(self, tag: Tag) -> Iterator["Header"]:
        element = self.elements.get(_NUMBERS.get(tag, tag))
        if element is None or not element.value:
            return iter(())
        if isinstance(element.value, list):
            return iter(element.value)
        return _items(
            io.BytesIO(element.value), element.is_implicit_VR, element.is_little_endian, len(element.value)
        )

    def frames(self) -> Iterator["Header"]:
        """One flat header per frame: its functional groups, over the shared ones, over the file's own."""
        shared = dict(self.elements)
        for groups in itertools.islice(self.items("SharedFunctionalGroupsSequence"), 1):
            shared |= _flattened(groups)
        for groups in self.items("PerFrameFunctionalGroupsSequence"):
            yield Header(shared | _flattened(groups))


@dataclass(frozen=True)
class ImageFile:
    header: Header
    syntax: str
    pixels_at: int
    """The offset of the pixel data's value."""
    pixels_length: int


def read_header(file: File) -> ImageFile | None:
    """None for DICOM that is no MR image, such as a DICOMDIR, a report or a screenshot."""
    for size in _HEAD_SIZES:
        head = file.head(size)
        last = len(head) < size or size == _HEAD_SIZES[-1]
        try:
            return _parse(file, head)
        except (EOFError, OSError, struct.error):
            if last:
                break
    raise file.damaged(KIND)


def _parse(file: File, head: bytes) -> ImageFile | None:
    stream = io.BytesIO(head)
    stream.seek(_PREAMBLE)
    meta = Header(
        {int(item.tag): item for item in data_element_generator(stream, False, True, _past_the_meta)}
    )
    syntax = meta.text("TransferSyntaxUID")
    if not syntax:
        raise EOFError
    if (meta.text("MediaStorageSOPClassUID") or MRImageStorage) not in MR_IMAGES:
        return None
    if syntax == DeflatedExplicitVRLittleEndian:
        raise file.error("has the deflated transfer syntax. Export it uncompressed, and zip the files.")
    little = syntax != ExplicitVRBigEndian
    if (b"\xe0\x7f\x10\0" if little else b"\x7f\xe0\0\x10") not in head:
        raise EOFError
    header, pixels = _dataset(stream, syntax == ImplicitVRLittleEndian, little, to_the_pixels=True)
    if pixels is None:
        raise EOFError
    return ImageFile(header, syntax, *pixels)


def _past_the_meta(tag: int, vr: str | None, length: int) -> bool:
    return tag >> 16 != 2


def _dataset(
    stream: io.BytesIO, implicit: bool, little: bool, to_the_pixels: bool = False
) -> tuple[Header, tuple[int, int] | None]:
    """The elements, and where asked for, the offset and length of the pixels that end them.

    pydicom would make a `Dataset` of each item in a sequence of undefined length, so it is stopped at those.
    """
    stops: list[tuple[int, int, int]] = []

    def stop(tag: int, vr: str | None, length: int) -> bool:
        if (
            to_the_pixels
            if int(tag) == _PIXEL_DATA
            else length == _UNDEFINED_LENGTH and vr in (None, "SQ", "UN")
        ):
            stops.append((int(tag), stream.tell(), length))
        return bool(stops)

    elements: dict[int, Any] = {}
    for _ in range(_MOST_ELEMENTS):
        for element in itertools.islice(
            data_element_generator(stream, implicit, little, stop), _MOST_ELEMENTS
        ):
            elements[int(element.tag)] = element
        if not stops or len(elements) > _MOST_ELEMENTS:
            break
        tag, start, length = stops.pop()
        if tag == _PIXEL_DATA:
            return Header(elements), (start, length)
        stream.seek(start)
        items: Any = list(_items(stream, implicit, little, math.inf))
        elements[tag] = RawDataElement(BaseTag(tag), "SQ", length, items, start, implicit, little)
    return Header(elements), None


def _items(stream: io.BytesIO, implicit: bool, little: bool, end: float) -> Iterator[Header]:
    """Those of a sequence, up to its delimiter or the offset `end`."""
    while stream.tell() < end:
        group, number, length = struct.unpack("<HHI" if little else ">HHI", stream.read(8))
        if (group, number) == _SEQUENCE_END:
            return
        if (group, number) != _ITEM:
            raise ValueError("A sequence holds something other than items.")
        item = stream if length == _UNDEFINED_LENGTH else io.BytesIO(stream.read(length))
        # An explicit file may hold implicit items, as where an archive did not know the sequence.
        has_vr = _VR.match(item.getvalue(), item.tell() + 4)
        yield _dataset(item, implicit or not has_vr, little)[0]


def _flattened(groups: Header) -> dict[int, Any]:
    elements: dict[int, Any] = {}
    # Private groups first, so that the standard's values win over a vendor's copies of them.
    for tag in sorted(groups.elements, key=lambda tag: not tag >> 16 & 1):
        if groups.elements[tag].VR == "SQ" or groups.raw(tag).startswith(b"\xfe\xff\0\xe0"):
            for item in itertools.islice(groups.items(tag), 1):
                elements |= item.elements
    return elements
