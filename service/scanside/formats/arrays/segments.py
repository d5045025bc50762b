"""A segmentation's named segments, which may lie in several layers, as one image of labels."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from scanside.formats.arrays.holder import Holder
from scanside.formats.arrays.lazy import LazyArray
from scanside.formats.files.file import File

MOST_SEGMENTS = 1000
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Segment:
    """The voxels of one layer that have one value, and the label that they get."""

    label: int
    name: str
    layer: int
    value: int


def with_segments(
    holder: Holder,
    segments: Sequence[Segment],
    shape: tuple[int, ...],
    slabs: Callable[[int], Iterable[tuple[int, NDArray[np.integer]]]],
    file: File,
) -> Holder:
    """`holder` with all segments as its unnamed array, and each alone as `segment1`, `segment2` and so on.

    `slabs` loads a layer by its index: the parts of the `(x, y, z)` `shape` that are stored, each after its
    first slice. A voxel has one label, so segments that overlap are refused, unless they were sent as a mask.
    """
    if len(segments) > MOST_SEGMENTS or not all(0 < segment.label < 2**16 for segment in segments):
        raise file.error(f"has over {MOST_SEGMENTS} segments, or a label beyond 1 to 65,535. Save fewer.")

    def paint(labels: NDArray[np.uint16], values: NDArray[np.integer], label_of: NDArray[np.uint16]) -> None:
        inside = np.flatnonzero(values != 0)
        found = label_of.take(values.take(inside), mode="clip")
        if not found.all():  # Values of no segment that is wanted.
            inside, found = inside[found > 0], found[found > 0]
        if file.part != "mask" and (before := labels.take(inside)).any():
            one, other = before.max(), found[before.argmax()]
            raise file.error(
                f"has segments that overlap, as {one} and {other} do, and a voxel counts in one region only. "
                "Remove the overlap, or take one segment at a time with the option variables, as "
                f"{file.part}=segment{one}."
            )
        labels[inside] = found

    def load(chosen: Sequence[Segment]) -> NDArray[np.uint16]:
        labels = np.zeros(shape, np.uint16, order="F")
        for index in sorted({segment.layer for segment in chosen}):
            label_of = np.zeros(2**16 + 1, np.uint16)
            for segment in chosen:
                if segment.layer == index:
                    label_of[segment.value] = segment.label
            for z, slab in slabs(index):
                paint(labels.ravel("F")[z * shape[0] * shape[1] :], slab.ravel("F"), label_of)
        return labels

    choices = {"": segments} | {f"segment{segment.label}": [segment] for segment in segments}
    arrays = {
        name: LazyArray(shape, np.dtype(np.uint16), partial(load, chosen), copies=12)
        for name, chosen in choices.items()
    }
    names = {segment.label: segment.name[:_LONGEST_NAME] for segment in segments if segment.name}
    return replace(holder, arrays=arrays, label_names=names, is_segmentation=True)
