"""Encodes a header element by element, so that what a series shares is encoded once."""

import hashlib
import struct
from typing import Any

from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage
from pydicom.valuerep import format_number_as_ds

Elements = dict[str, Any]
"""By keyword. Bytes are text copied from the source as it is, and a dict is a sequence of one item."""

_LONGEST_COPY = 1024


def uid_from(*facts: object) -> str:
    """The same facts give the same UID, under the root that needs no registration."""
    return f"2.25.{int.from_bytes(hashlib.sha256(repr(facts).encode()).digest()[:16])}"


def encoded(elements: Elements) -> dict[int, bytes]:
    """By tag, in explicit little-endian form."""
    chunks = {}
    for keyword, value in elements.items():
        stream = DicomBytesIO()
        stream.is_little_endian, stream.is_implicit_VR = True, False
        element = _element(keyword, value)
        write_data_element(stream, element)
        chunks[int(element.tag)] = stream.getvalue()
    return chunks


def file_meta(chunks: dict[int, bytes]) -> bytes:
    """What precedes a file's data set: the preamble, then these elements of group 2 after their length."""
    meta = _joined(chunks)
    return bytes(128) + b"DICM" + struct.pack("<HH2sHI", 2, 0, b"UL", 4, len(meta)) + meta


def file_start(uid: str, chunks: dict[int, bytes], pixel_bytes: int) -> bytes:
    """A file up to its 16-bit pixel values."""
    meta = file_meta(_META | encoded({"MediaStorageSOPInstanceUID": uid}))
    pixel_tag = struct.pack("<HH2s2xI", 0x7FE0, 0x10, b"OW", pixel_bytes)
    return b"".join((meta, _joined(chunks), pixel_tag))


def _joined(chunks: dict[int, bytes]) -> bytes:
    return b"".join(chunks[tag] for tag in sorted(chunks))


def _element(keyword: str, value: Any) -> DataElement | RawDataElement:
    tag = Tag(keyword)
    vr = dictionary_VR(tag)[:2]
    if isinstance(value, bytes):
        raw = value[:_LONGEST_COPY]
        raw += (b"\0" if vr == "UI" else b" ") * (len(raw) % 2)
        return RawDataElement(tag, vr, len(raw), raw, 0, False, True)
    if isinstance(value, dict):
        item = Dataset({Tag(key): _element(key, inner) for key, inner in value.items()})
        return DataElement(tag, vr, [item])
    if vr == "DS":
        numbers = value if isinstance(value, list) else [value]
        return _element(keyword, "\\".join(format_number_as_ds(float(number)) for number in numbers).encode())
    return DataElement(tag, vr, value)


_META = encoded(
    {
        "FileMetaInformationVersion": b"\0\1",
        "MediaStorageSOPClassUID": MRImageStorage,
        "TransferSyntaxUID": ExplicitVRLittleEndian,
        "ImplementationClassUID": uid_from("scanside"),
    }
)
