"""The attributes of the images that go back to a scanner."""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from xml.etree import ElementTree

from scanside.formats.dicom.elements import uid_from
from scanside.gateways.mrd.messages import text_of

Attributes = Mapping[str, object]
"""By name, a value or a list of values."""

KEEP_GEOMETRY = "Keep_image_geometry"
"""Without it, a Siemens scanner may flip an image that it gets back."""

_OWN_UIDS = "SOPInstanceUID|SeriesInstanceUID|SeriesNumberRangeNameUID"
_SOURCES_ALONE = re.compile(r"EchoTime|DicomJson|(Dicom)?ImageType.*")
_MINI_HEAD = "IceMiniHead"
"""Siemens' own header, as base64 text."""


def with_geometry_kept(xml: bytes) -> bytes:
    """An original's attributes with `KEEP_GEOMETRY` set. Those that cannot be read stay as they are."""
    try:
        root = ElementTree.fromstring(text_of(xml) or "<ismrmrdMeta/>")
    except (ElementTree.ParseError, ValueError):
        return xml
    root[:] = [entry for entry in root if entry.findtext("name") != KEEP_GEOMETRY]
    root.append(ElementTree.fromstring(f"<meta><name>{KEEP_GEOMETRY}</name><value>1</value></meta>"))
    with suppress(RecursionError):
        xml = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return xml


def inherited(source: Attributes, series: str, index: int) -> dict[str, object]:
    """What a map's image takes from its source: all but the source's own description, and with new UIDs.

    `series` tells this map from any other of the same source, and `index` is the image's place in it.
    """

    def new_uid(name: str, old: object) -> str:
        return uid_from(old, series, index if name == "SOPInstanceUID" else None)

    kept = {
        name: new_uid(name, value) if re.fullmatch(_OWN_UIDS, name) else value or ""
        for name, value in source.items()
        if name and not _SOURCES_ALONE.fullmatch(name)
    }
    if mini_head := kept.pop(_MINI_HEAD, None):
        with suppress(ValueError):
            text = re.sub(
                rf'(<ParamString\."({_OWN_UIDS})">\s*\{{\s*")([^"]*)',
                lambda found: found[1] + new_uid(found[2], found[3]),
                base64.b64decode(str(mini_head)).decode("latin-1"),
            )
            kept[_MINI_HEAD] = base64.b64encode(text.encode("latin-1")).decode()
    return kept
