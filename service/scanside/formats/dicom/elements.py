"""DICOM files from plain values, written by pydicom."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian
from pydicom.valuerep import format_number_as_ds

Elements = dict[str, Any]
"""Values by keyword. Bytes are text copied from the source as it is, and a dict is a sequence of one item."""

_LONGEST_COPY = 1024
_PREAMBLE = bytes(128) + b"DICM"


def uid_from(*facts: object) -> str:
    """The same facts give the same UID, under the root that needs no registration."""
    return f"2.25.{int.from_bytes(hashlib.sha256(repr(facts).encode()).digest()[:16])}"


def file_start(sop_class: str, uid: str, syntax: str = ExplicitVRLittleEndian, caller: str = "") -> bytes:
    """What precedes a file's data set: the preamble and the meta group. `caller` is its sender's AE title."""
    meta = _in_order(_common_meta(sop_class, syntax, caller) | _encoded({"MediaStorageSOPInstanceUID": uid}))
    return _PREAMBLE + _in_order(_encoded({"FileMetaInformationGroupLength": len(meta)})) + meta


@lru_cache
def _common_meta(sop_class: str, syntax: str, caller: str) -> dict[int, bytes]:
    elements = {"MediaStorageSOPClassUID": sop_class, "TransferSyntaxUID": syntax}
    elements |= {"SourceApplicationEntityTitle": caller} if caller else {}
    return _encoded(
        {"FileMetaInformationVersion": b"\0\1", "ImplementationClassUID": uid_from("scanside"), **elements}
    )


def image_files(shared: Elements, images: Iterable[tuple[Elements, bytes]]) -> Iterator[list[bytes]]:
    """Each file of a series in chunks, from the elements that all share, and its own with its 16-bit pixels.

    What is shared is encoded once: `dcmwrite` would do so for each file, which takes four times as long.
    """
    common = _encoded(shared)
    for own, pixels in images:
        start = file_start(shared["SOPClassUID"], own["SOPInstanceUID"])
        yield [start, _in_order(common | _encoded(own | {"PixelData": pixels}))]


def _encoded(elements: Elements) -> dict[int, bytes]:
    """By the number of each one's tag."""
    chunks = {}
    for keyword, value in elements.items():
        stream = DicomBytesIO()
        stream.is_little_endian, stream.is_implicit_VR = True, False
        write_data_element(stream, element := _element(keyword, value))
        chunks[int(element.tag)] = stream.getvalue()
    return chunks


def _in_order(chunks: dict[int, bytes]) -> bytes:
    return b"".join(chunks[tag] for tag in sorted(chunks))


def _element(keyword: str, value: Any) -> DataElement | RawDataElement:
    tag = Tag(keyword)
    vr = dictionary_VR(tag)[:2]
    if keyword == "PixelData":
        return RawDataElement(tag, "OW", len(value), value, 0, False, True)
    if isinstance(value, dict):
        return DataElement(tag, vr, [Dataset({Tag(key): _element(key, item) for key, item in value.items()})])
    if vr == "DS" and not isinstance(value, bytes):
        numbers = value if isinstance(value, list) else [value]
        value = "\\".join(format_number_as_ds(float(number)) for number in numbers).encode()
    if vr == "UI" and isinstance(value, str):
        value = value.encode()
    if not isinstance(value, bytes):
        return DataElement(tag, vr, value)
    raw = value[:_LONGEST_COPY]
    raw += (b"\0" if vr == "UI" else b" ") * (len(raw) % 2)
    return RawDataElement(tag, vr, len(raw), raw, 0, False, True)
