"""A file's header as pydicom's raw elements.

Only the values that are asked for are decoded. That is several times quicker than a `Dataset`, and pydicom's
validators, whose warnings quote the patient's data, never run.
"""

import io
import itertools
import math
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydicom.datadict import dictionary_has_tag, dictionary_VR, tag_for_keyword
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator
from pydicom.uid import (
    DeflatedExplicitVRLittleEndian,
    EnhancedMRImageStorage,
    ExplicitVRBigEndian,
    ImplicitVRLittleEndian,
    LegacyConvertedEnhancedMRImageStorage,
    MRImageStorage,
)
from pydicom.values import convert_SQ

from scanside.formats.files.file import File

KIND = "DICOM"

MR_IMAGES = (MRImageStorage, EnhancedMRImageStorage, LegacyConvertedEnhancedMRImageStorage)
_PREAMBLE = 132
_PIXEL_DATA = 0x7FE00010
_HEAD_SIZES = (2**13, 2**17, 2**21, 2**25)
_MOST_ELEMENTS = 10_000
_BINARY_CODES = {"US": "H", "SS": "h", "UL": "I", "SL": "i", "FL": "f", "FD": "d"}

Tag = int | str
"""A number, or a keyword."""


class Header:
    def __init__(self, elements: Mapping[int, Any]) -> None:
        self.elements = elements

    def raw(self, tag: Tag) -> bytes:
        element = self.elements.get(number_of(tag))
        return element.value if element is not None and isinstance(element.value, bytes) else b""

    def text(self, tag: Tag) -> str:
        return self.raw(tag).decode("latin-1").strip(" \0")

    def numbers(self, tag: Tag, private_vr: str = "DS") -> tuple[float, ...]:
        """`private_vr` serves where neither the file nor the standard gives the value's type."""
        raw = self.raw(tag)
        if not raw:
            return ()
        number = number_of(tag)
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

    def items(self, tag: Tag) -> list["Header"]:
        element = self.elements.get(number_of(tag))
        if element is None or not element.value:
            return []
        sequence = element.value
        if isinstance(element, RawDataElement):
            sequence = convert_SQ(
                sequence, element.is_implicit_VR or element.VR == "UN", element.is_little_endian
            )
        return [Header({int(key): value for key, value in item.items()}) for item in sequence]

    def frames(self) -> Iterator["Header"]:
        """One flat header per frame: its functional groups, over the shared ones, over the file's own."""
        shared = {**self.elements, **_flattened(self.items("SharedFunctionalGroupsSequence")[:1])}
        for groups in self.items("PerFrameFunctionalGroupsSequence"):
            yield Header({**shared, **_flattened([groups])})


@dataclass(frozen=True)
class ImageFile:
    header: Header
    syntax: str
    pixels_at: int
    """The offset of the pixel data's value."""
    pixels_length: int


def number_of(tag: Tag) -> int:
    return tag if isinstance(tag, int) else tag_for_keyword(tag) or 0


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
    pixels: list[tuple[int, int]] = []

    def at_the_pixels(tag: int, vr: str | None, length: int) -> bool:
        if int(tag) == _PIXEL_DATA:
            pixels.append((stream.tell(), length))
        return bool(pixels)

    elements = data_element_generator(stream, syntax == ImplicitVRLittleEndian, little, at_the_pixels)
    header = Header({int(element.tag): element for element in itertools.islice(elements, _MOST_ELEMENTS)})
    if not pixels:
        raise EOFError
    return ImageFile(header, syntax, *pixels[0])


def _past_the_meta(tag: int, vr: str | None, length: int) -> bool:
    return tag >> 16 != 2


def _flattened(groups: list[Header]) -> dict[int, Any]:
    elements: dict[int, Any] = {}
    for group in groups:
        # Private groups first, so that the standard's values win over a vendor's copies of them.
        for tag in sorted(group.elements, key=lambda tag: not tag >> 16 & 1):
            element = group.elements[tag]
            if element.VR == "SQ" or group.raw(tag).startswith(b"\xfe\xff\0\xe0"):
                for item in group.items(tag)[:1]:
                    elements.update(item.elements)
    return elements
