"""What an image's `ImageType` says of it: its component, and whether the scanner measured or computed it."""

import re
from collections.abc import Iterable
from functools import lru_cache

MAGNITUDE, PHASE, REAL, IMAGINARY = "magnitude", "phase", "real", "imaginary"

_COMPONENTS = {
    **dict.fromkeys(("M", "MAG", "MAGNITUDE"), MAGNITUDE),
    **dict.fromkeys(("P", "PH", "PHASE", "PHASE MAP"), PHASE),
    **dict.fromkeys(("R", "REAL"), REAL),
    **dict.fromkeys(("I", "IMAG", "IMAGINARY"), IMAGINARY),
}
_COMPUTED = re.compile(r"LOCALIZER|SCANSIDE|PROJECTION|\bADC\b|(?<!PHASE )(?<!FLIP ANGLE )MAP\b")
_NO_DERIVED_CONTRAST = {"NONE", "MIXED", "OTHER"}


def component_in(words: Iterable[str]) -> str | None:
    """The component that the first such word of an `ImageType`, or of a file's name, names."""
    return next((_COMPONENTS[word.upper()] for word in words if word.upper() in _COMPONENTS), None)


@lru_cache(maxsize=64)
def is_acquired(image_type: str, vendor: str) -> bool:
    """False for a localiser, and for a map that was computed from other images.

    `image_type` has backslashes between its values. Philips gives its calculated images many names and calls
    them all `ORIGINAL`, so of its images only those that are known to be acquired pass.
    """
    # dcm2niix splits values at underscores and spaces, so both spellings are brought to words.
    words = re.split(r"[\\_ ]+", image_type.upper())[2:]
    if _COMPUTED.search(" ".join(words)):
        return False
    if not words or component_in(words[:1]):
        return True
    if any(word.startswith("UNSPECIF") for word in words):
        return False
    return "PHILIPS" not in vendor.upper() or not _NO_DERIVED_CONTRAST.isdisjoint(words)


def says_field_map(image_type: str, text: str) -> bool:
    """Whether the type, or `text` such as a description or comment, says that the image is of B1+."""
    return bool(
        re.search(r"\bB1\b|_B1\b|FLIP.ANGLE.MAP", image_type) or re.search("flip angle map|tfl_rfmap", text)
    )
