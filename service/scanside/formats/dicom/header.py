"""A DICOM file's header: parsed by pydicom within bounds, and read one value at a time.

Values stay as pydicom's raw elements until they are asked for, so its validators never see the patient's.
"""

import io
import logging
import math
import struct
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from pydicom import uid
from pydicom.charset import convert_encodings, decode_bytes, default_encoding
from pydicom.datadict import dictionary_has_tag, dictionary_VR, keyword_dict
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset
from pydicom.filereader import read_dataset, read_sequence
from pydicom.values import convert_value

from scanside.formats.files.file import File

# On a damaged file, pydicom's warnings and log quote its bytes, which may be the patient's name.
warnings.filterwarnings("ignore", category=UserWarning, module=r"pydicom\.")
logging.getLogger("pydicom").disabled = True

KIND = "DICOM"
MR_IMAGES = (uid.MRImageStorage, uid.EnhancedMRImageStorage, uid.LegacyConvertedEnhancedMRImageStorage)

_PREAMBLE_BYTES = 132
_PIXEL_DATA = 0x7FE00010
_HEAD_SIZES = (2**13, 2**17, 2**21, 2**25)
_MOST_READS = 2_000_000
_BINARY_VRS = ("US", "SS", "UL", "SL", "FL", "FD")

Tag = int | str
"""A tag's number, or its keyword."""


class Header:
    """The elements of one data set. One that is absent reads as empty."""

    def __init__(self, elements: Mapping[int, DataElement | RawDataElement]) -> None:
        self.elements = elements

    @classmethod
    def of(cls, dataset: Dataset) -> "Header":
        """Keyed by plain integers, which compare several times faster than pydicom's tags."""
        return cls({int(tag): element for tag, element in dataset.items()})

    def raw(self, tag: Tag) -> bytes:
        """The value's bytes as they are in the file."""
        element = self.elements.get(_number_of(tag))
        return element.value if element is not None and isinstance(element.value, bytes) else b""

    def text(self, tag: Tag) -> str:
        """The value without its padding, one character a byte."""
        return self.raw(tag).decode("latin-1").strip(" \0")

    def decoded(self, raw: bytes) -> str:
        """The `raw` value of an element, here or in an item, as text in this data set's character set."""
        encodings = convert_encodings(self.text("SpecificCharacterSet").split("\\"))
        return decode_bytes(raw, encodings, set()).strip(" \0")

    def numbers(self, tag: Tag, private_vr: str = "DS") -> tuple[float, ...]:
        """The value's numbers. Raises `ValueError` for text, and for a number that is not finite.

        `private_vr` serves where neither the file nor the standard gives the value's type.
        """
        element = self.elements.get(number := _number_of(tag))
        if not isinstance(element, RawDataElement) or not element.value:
            return ()
        vr = element.VR
        if vr in (None, "UN"):
            vr = dictionary_VR(number)[:2] if dictionary_has_tag(number) else private_vr
        if vr in _BINARY_VRS:
            value = convert_value(vr, element)
            values = tuple(value) if isinstance(value, Sequence) else (value,)
        else:
            values = tuple(map(float, text.split("\\"))) if (text := self.text(number)) else ()
        if not all(map(math.isfinite, values)):
            raise ValueError("A number is not finite.")
        return values

    def number(self, tag: Tag, default: float = 0, private_vr: str = "DS") -> float:
        """The first of the value's numbers."""
        return (self.numbers(tag, private_vr) or (default,))[0]

    def items(self, tag: Tag) -> list["Header"]:
        """The items of a sequence."""
        element = self.elements.get(_number_of(tag))
        if element is None or not element.value:
            return []
        if not isinstance(element, RawDataElement):  # Of undefined length, so pydicom has parsed it.
            return list(map(Header.of, cast(Sequence[Dataset], element.value)))
        stream, form = _BoundedStream(element.value), (element.is_implicit_VR, element.is_little_endian)
        return list(map(Header.of, read_sequence(stream, *form, len(element.value), default_encoding)))

    def frames(self, only: Sequence[Tag] = ()) -> Iterator["Header"]:
        """One flat header per frame: its functional groups, over the shared ones, over the file's own.

        With `only`, no other groups are parsed.
        """
        shared, parsed = dict(self.elements), dict[bytes, list[Header]]()
        for groups in self.items("SharedFunctionalGroupsSequence")[:1]:
            shared |= groups._flattened(only, parsed)
        for groups in self.items("PerFrameFunctionalGroupsSequence"):
            yield Header(shared | groups._flattened(only, parsed))

    def _flattened(
        self, only: Sequence[Tag], parsed: dict[bytes, list["Header"]]
    ) -> dict[int, DataElement | RawDataElement]:
        """Most groups recur from frame to frame, so they are kept in `parsed` by their bytes."""
        elements: dict[int, DataElement | RawDataElement] = {}
        # Private groups first, so that the standard's values win over a vendor's copies of them.
        for tag in sorted(
            self.elements.keys() & map(_number_of, only) if only else self.elements,
            key=lambda tag: not tag >> 16 & 1,
        ):
            if (raw := self.raw(tag)).startswith(b"\xfe\xff\0\xe0") or self.elements[tag].VR == "SQ":
                if not raw or raw not in parsed:  # One of undefined length has no bytes.
                    parsed[raw] = self.items(tag)[:1]
                for item in parsed[raw]:
                    elements |= item.elements
        return elements


@dataclass(frozen=True)
class ImageFile:
    """A file's header and transfer syntax, and the offset and length in bytes of its pixel data."""

    header: Header
    syntax: str
    pixels_at: int
    pixels_length: int


def read_header(file: File, classes: Sequence[str] = MR_IMAGES) -> ImageFile | None:
    """Reads up to the pixels. Returns None for a file of none of the SOP `classes`, such as a DICOMDIR."""
    for size in _HEAD_SIZES:
        head = file.head(size)
        try:
            return _parse(file, head, classes)
        except (EOFError, OSError, struct.error):  # The header runs past these bytes.
            if len(head) < size:
                break
    raise file.damaged(KIND)


def _parse(file: File, head: bytes, classes: Sequence[str]) -> ImageFile | None:
    """`dcmread` in its two steps, since between them it would inflate a deflated file without a bound."""
    stream = _BoundedStream(head)
    stream.seek(_PREAMBLE_BYTES)
    meta = Header.of(read_dataset(stream, False, True, stop_when=lambda tag, vr, length: tag >> 16 != 2))
    if not (syntax := meta.text("TransferSyntaxUID")):
        raise EOFError
    if (meta.text("MediaStorageSOPClassUID") or uid.MRImageStorage) not in classes:
        return None
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        raise file.error("has the deflated transfer syntax. Export it uncompressed, and zip the files.")
    little = syntax != uid.ExplicitVRBigEndian
    pixels: list[int] = []

    def at_pixels(tag: int, vr: str | None, length: int) -> bool:
        if int(tag) == _PIXEL_DATA:
            pixels[:] = stream.tell(), length
        return bool(pixels)

    if (b"\xe0\x7f\x10\0" if little else b"\x7f\xe0\0\x10") in head:
        dataset = read_dataset(stream, syntax == uid.ImplicitVRLittleEndian, little, stop_when=at_pixels)
    if not pixels:
        raise EOFError
    return ImageFile(Header.of(dataset), syntax, *pixels)


class _BoundedStream(io.BytesIO):
    """Ends a parse of millions of empty elements, each of which takes far more memory than its 8 bytes."""

    _reads_left = _MOST_READS

    def read(self, size: int | None = -1, /) -> bytes:
        self._reads_left -= 1
        if self._reads_left < 0:
            raise ValueError("The header has too many elements.")
        return super().read(size)


def _number_of(tag: Tag) -> int:
    return keyword_dict[tag] if isinstance(tag, str) else tag
