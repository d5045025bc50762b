"""Names, lists of numbers and sentences that several doors' messages share."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

_MOST_LISTED = 16
_UNDECODED_BYTES = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def legible(name: str) -> str:
    """A file's name as text that can be encoded: bytes that were not UTF-8 become their Latin-1 letters."""
    return name.translate(_UNDECODED_BYTES)


def listed(times_ms: Iterable[float]) -> str:
    """As `1, 10, 30 ms`. A long list is cut short."""
    times = [f"{time:g}" for time in times_ms]
    return ", ".join(times[:_MOST_LISTED]) + " …" * (len(times) > _MOST_LISTED) + " ms"


def join_ranges(numbers: Iterable[int], to: str) -> str:
    """Rising numbers as `0 to 6, 8, 9`, with that word or mark in each range."""
    names = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        names += [f"{run[0]}{to}{run[-1]}"] if len(run) > 2 else run
    return ", ".join(names)


def region_title(region: Mapping[str, object]) -> str:
    """One of a summary's regions, as `3 femoral cartilage, deep`."""
    title = f"{region['label']} {region.get('name') or ''}".strip()
    return f"{title}, {region['layer']}" if region.get("layer") else title


def about_pooling(summary: Mapping[str, Any]) -> str:
    """For a fit that pooled neighbouring voxels, a sentence that says so. Else empty."""
    if summary["options"]["method"] != "rnls" or not summary["options"]["spatial_weight"]:
        return ""
    return (
        "Noise was reduced by pooling each voxel with like neighbours (rnls): small lesions lose some "
        "contrast, and neighbouring voxels are not independent."
    )
