"""A stream's images as one whole stack, with the source of each slice."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import ParseError

import ismrmrd
import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.files.incoming import SizedArray
from scanside.gateways.mrd.attributes import Attributes
from scanside.gateways.mrd.messages import Image, text_of

_TIME_COUNTERS = ("contrast", "set", "repetition", "phase", "average")
_UNEVEN = 1.1


@dataclass(frozen=True)
class StreamedScan:
    """The images of a stream, sorted by slice and time."""

    images: SizedArray
    """`(x, y, z, times)`."""
    sources: list[tuple[ismrmrd.ImageHeader, Attributes]]
    """The header and attributes of the first time's image of each slice or slab, in the stack's order."""


def scan_of(received: Sequence[Image], stated_slices: int) -> StreamedScan:
    """Sorts the images, whose header may have `stated_slices`. Raises `InputError` unless they are whole."""
    images = [image for image in received if image.head.image_type != ismrmrd.IMTYPE_PHASE]
    _check_alike(images)
    counter = _time_counter(images)
    places: dict[tuple[float, int], dict[int, Image]] = defaultdict(dict)
    normal = np.array(images[0].head.slice_dir)
    for image in images:
        head = image.head
        place = places[round(float(normal @ head.position), 2), head.slice]
        if place.setdefault(getattr(head, counter), image) is not image:
            raise InputError(
                f"images: slice {head.slice} comes twice at {counter} {getattr(head, counter)}. "
                "Send each image once, with its counters."
            )
    order = sorted(places)
    times = sorted({time for place in places.values() for time in place})
    for number, place_key in enumerate(order, 1):
        if missing := set(range(times[0], times[-1] + 1)) - places[place_key].keys():
            raise InputError(
                f"images: slice {number} of {len(order)} is missing {counter} {min(missing)}. Send them all."
            )
    gap_mm = _check_slices(order, stated_slices, len(images[0].values[0]))
    ordered = [places[key][time] for time in times for key in order]
    metas = list(map(_meta_of, ordered))
    values = _stacked(ordered, list(map(_rescale_of, metas)))
    values = values.reshape(len(times), -1, *values.shape[2:]).T
    sources = [(image.head, meta) for image, meta in zip(ordered[: len(order)], metas, strict=False)]
    return StreamedScan(SizedArray(values, _voxel_mm(ordered[0], gap_mm)), sources)


def _meta_of(image: Image) -> ismrmrd.Meta:
    try:
        return ismrmrd.Meta.deserialize(text_of(image.attributes))
    except (ParseError, AssertionError):
        raise InputError("images: an image's attributes are not MRD's XML. Check the sender.") from None


def _check_alike(images: Sequence[Image]) -> None:
    if not images or any(
        image.head.image_type in (ismrmrd.IMTYPE_REAL, ismrmrd.IMTYPE_IMAG) for image in images
    ):
        raise InputError("images: is missing, or holds real and imaginary parts. Send magnitude or complex.")
    first = images[0]
    if len(first.values) > 1:
        raise InputError(f"images: have {len(first.values)} channels. Combine the coils first.")
    planes = np.array([_plane(image) for image in images])
    if len({image.values.shape for image in images}) > 1 or not np.allclose(planes, planes[0], atol=1e-3):
        raise InputError("images: mixed geometry: sizes or orientations differ. Send one scan.")


def _plane(image: Image) -> list[float]:
    """What all slices of one stack share."""
    head = image.head
    within = [0.01 * np.dot(head.position, axis) for axis in (head.read_dir, head.phase_dir)]  # To 0.1 mm.
    return [*head.field_of_view, *head.read_dir, *head.phase_dir, *within]


def _time_counter(images: Sequence[Image]) -> str:
    def varies(counter: str) -> bool:
        return len({getattr(image.head, counter) for image in images}) > 1

    counters = list(filter(varies, _TIME_COUNTERS)) or list(filter(varies, ["image_series_index"]))
    if len(counters) != 1:
        found = f"{' and '.join(counters)} all vary" if counters else "none of the counters varies"
        raise InputError(f"images: {found}. Number the spin-lock times in one counter, such as contrast.")
    return counters[0]


def _check_slices(order: list[tuple[float, int]], stated: int, planes_each: int) -> float:
    """Gives the distance between slices, or 0 where the positions do not."""
    numbers = {number for _, number in order}
    gaps = np.diff([height for height, _ in order]) if order[1:] else np.zeros(1)
    uneven = gaps.max() > _UNEVEN * gaps.min()
    if uneven or max(numbers) - min(numbers) >= len(numbers) or len(order) * planes_each < stated:
        raise InputError(
            f"images: a slice is missing, or the {len(order)} that came are uneven. Send them all."
        )
    return float(gaps.mean())


def _rescale_of(meta: ismrmrd.Meta) -> tuple[float, float]:
    try:
        return float(meta.get("RescaleSlope", 1)), float(meta.get("RescaleIntercept", 0))
    except (TypeError, ValueError):
        raise InputError("images: an image's rescale is not a number. Check the sender.") from None


def _stacked(images: Sequence[Image], rescales: Sequence[tuple[float, float]]) -> NDArray[Any]:
    planes = [image.values[0] for image in images]
    if set(rescales) == {(1, 0)}:
        return np.stack(planes)
    values = np.stack(planes, dtype=np.result_type(np.float32, *{plane.dtype for plane in planes}))
    for plane, (slope, intercept) in zip(values, rescales, strict=True):
        plane *= np.float32(slope)
        plane += np.float32(intercept)
    return values


def _voxel_mm(image: Image, gap_mm: float) -> tuple[float, ...] | None:
    x, y, z = np.divide(image.head.field_of_view, image.head.matrix_size).tolist()
    sizes = (x, y, gap_mm if gap_mm and image.head.matrix_size[2] == 1 else z)
    return sizes if all(0 < size < np.inf for size in sizes) else None
