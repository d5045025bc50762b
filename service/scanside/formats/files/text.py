"""Files that hold no array: lists and sidecars."""

import json
from typing import Any

from scanside.formats.files.file import File
from scanside.formats.files.kinds import unreadable

SOFTWARE_KEY, SOFTWARE = "EstimationSoftwareName", "scanside"
"""Marks the sidecars of our own maps."""

_LONGEST_TEXT = 2**20


def read_text(file: File) -> str:
    """A small file of UTF-8 text."""
    try:
        text = _small(file).decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise unreadable(file, "Send an array, or text saved as UTF-8.")
    return text


def read_sidecar(file: File) -> dict[str, Any]:
    """A JSON sidecar's fields. A key that comes twice with different values is refused."""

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
        raise unreadable(file, "Send the right file.", ", and too long for a list or a sidecar")
    with file.parsing("text"):
        return bytes(file.read())
