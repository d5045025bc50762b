"""DICOM files from plain values, written by pydicom."""

import hashlib
import io
from collections.abc import Iterable, Iterator
from typing import Any

from pydicom import dcmwrite
from pydicom.charset import convert_encodings, default_encoding
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.tag import Tag
from pydicom.uid import UID, ExplicitVRLittleEndian
from pydicom.valuerep import format_number_as_ds

Elements = dict[str, Any]
"""Values by keyword. Bytes are text copied from the source as it is, and a dict is a sequence of one item."""

_LONGEST_COPY = 1024


def uid_from(*facts: object) -> str:
    """The same facts give the same UID, under the root that needs no registration."""
    return f"2.25.{int.from_bytes(hashlib.sha256(repr(facts).encode()).digest()[:16])}"


def image_files(shared: Elements, images: Iterable[tuple[Elements, bytes]]) -> Iterator[bytes]:
    """A series' files, from the elements that they share, and each one's own with its 16-bit pixels."""
    dataset = _dataset(shared)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.file_meta.ImplementationClassUID = UID(uid_from("scanside"))
    # Told that nothing has changed, pydicom leaves the source's text as it is, whatever its character set.
    names = dataset.get("SpecificCharacterSet")
    dataset.set_original_encoding(False, True, convert_encodings(names) if names else default_encoding)
    for own, pixels in images:
        dataset.update(_dataset(own))
        dataset.add_new("PixelData", "OW", pixels)
        stream = io.BytesIO()
        dcmwrite(stream, dataset, enforce_file_format=True)
        yield stream.getvalue()


def _dataset(elements: Elements) -> Dataset:
    return Dataset({Tag(keyword): _element(keyword, value) for keyword, value in elements.items()})


def _element(keyword: str, value: Any) -> DataElement | RawDataElement:
    tag = Tag(keyword)
    vr = dictionary_VR(tag)[:2]
    if isinstance(value, dict):
        return DataElement(tag, vr, [_dataset(value)])
    if vr == "DS" and not isinstance(value, bytes):
        numbers = value if isinstance(value, list) else [value]
        value = "\\".join(format_number_as_ds(float(number)) for number in numbers).encode()
    if not isinstance(value, bytes):
        return DataElement(tag, vr, value)
    raw = value[:_LONGEST_COPY]
    raw += (b"\0" if vr == "UI" else b" ") * (len(raw) % 2)
    return RawDataElement(tag, vr, len(raw), raw, 0, False, True)
