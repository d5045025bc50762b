"""A segmentation's named segments, which may lie in several layers, as one image of labels."""

from collections.abc import Callable, Sequence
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
    layer: Callable[[int], NDArray[np.integer]],
    file: File,
) -> Holder:
    """`holder` with all segments as its unnamed array, and each alone as `segment1`, `segment2` and so on.

    `layer` loads a layer by its index, as an `(x, y, z)` array of that `shape`. A voxel has one label, so
    segments that overlap are refused, unless they were sent as a mask.
    """
    if len(segments) > MOST_SEGMENTS or not all(0 < segment.label < 2**16 for segment in segments):
        raise file.error(f"has over {MOST_SEGMENTS} segments, or a label beyond 1 to 65,535. Save fewer.")

    def load(chosen: Sequence[Segment]) -> NDArray[np.uint16]:
        labels = np.zeros(shape, np.uint16, order="F")
        for index in sorted({segment.layer for segment in chosen}):
            label_of = np.zeros(2**16 + 1, np.uint16)
            for segment in chosen:
                if segment.layer == index:
                    label_of[segment.value] = segment.label
            values = layer(index).ravel("F")
            inside = np.flatnonzero(values != 0)
            found = label_of.take(values[inside], mode="clip")
            inside, found = inside[found > 0], found[found > 0]
            before = labels.ravel("F")[inside]
            if file.part != "mask" and (shared := np.flatnonzero(before)).size:
                one, other = before[shared[0]], found[shared[0]]
                raise file.error(
                    f"has segments that overlap, as {one} and {other} do, and a voxel counts in one region "
                    f"only. Remove the overlap, or take one segment at a time with the option variables, as "
                    f"{file.part}=segment{one}."
                )
            labels.ravel("F")[inside] = found
        return labels

    choices = {"": segments} | {f"segment{segment.label}": [segment] for segment in segments}
    arrays = {
        name: LazyArray(shape, np.dtype(np.uint16), partial(load, chosen), copies=12)
        for name, chosen in choices.items()
    }
    names = {segment.label: segment.name[:_LONGEST_NAME] for segment in segments if segment.name}
    return replace(holder, arrays=arrays, label_names=names, is_segmentation=True)
