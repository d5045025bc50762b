"""Files that hold no array: lists, sidecars, and those that can only be named in an error."""

import json
from typing import Any

from scanside.formats.files import File

SOFTWARE_KEY, SOFTWARE = "EstimationSoftwareName", "scanside"
"""Marks the sidecars of our own maps."""

_OTHER_KINDS = {
    b"\x89PNG": "a PNG picture",
    b"\xff\xd8\xff": "a JPEG picture",
    b"II*\0": "a TIFF picture",
    b"NRRD": "an NRRD image",
    b"ObjectType": "a MetaImage",
    b"%PDF": "a PDF document",
    b"\x1f\x8b": "gzipped, but not NIfTI",
    b"7z\xbc\xaf": "a 7z archive",
    b"Rar!": "a RAR archive",
    b"\x80\x04": "a Python pickle, which is never loaded",
    b"\x80\x05": "a Python pickle, which is never loaded",
    b"\x5c\x01\0\0": "an Analyze or two-file NIfTI header",
    b"\x08\0\5\0": "DICOM without its file header",
    b"\x08\0\0\0": "DICOM without its file header",
    b"# Created by Octave": "Octave's text format (save with -v7)",
}
_LONGEST_TEXT = 2**20


def read_text(file: File) -> str:
    try:
        text = _small(file).decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise file.error(f"is {kind_of(file)}. Send an array, or text saved as UTF-8.")
    return text


def read_sidecar(file: File) -> dict[str, Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if any(fields[key] != value and value == value for key, value in pairs):
            raise file.error("gives a key twice, with different values. Keep one.")
        return fields

    content = _small(file)
    try:
        fields = json.loads(content, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        raise file.error(f"is not valid JSON: {error.msg} in line {error.lineno}. Correct it.") from None
    except (UnicodeDecodeError, RecursionError):
        raise file.error("is not valid JSON. Save it as UTF-8.") from None
    if not isinstance(fields, dict):
        raise file.error("is not a sidecar: it holds no JSON object. Send the one that came with the image.")
    return fields


def _small(file: File) -> bytes:
    if file.size > _LONGEST_TEXT:
        raise file.error(f"is {kind_of(file)}, and too long for a list or a sidecar. Send the right file.")
    with file.parsing("text"):
        return bytes(file.read())


def kind_of(file: File) -> str:
    start = file.head(256)
    if not start:
        return "empty"
    if start.startswith(b"PK"):
        return "an Office document, or a broken zip"
    known = (kind for magic, kind in _OTHER_KINDS.items() if start.startswith(magic))
    return next(
        known, "text" if start.isascii() and b"\0" not in start else "cut short, or of an unknown kind"
    )
