"""DICOM segmentations: binary, fractional or label map, with empty slices left out or not."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from pydicom.uid import SegmentationStorage

from scanside.formats.arrays.holder import Holder
from scanside.formats.arrays.segments import Segment, with_segments
from scanside.formats.dicom.frames import exam_of
from scanside.formats.dicom.header import Header, read_header
from scanside.formats.dicom.pixels import pixel_layout, stored_values
from scanside.formats.files.file import File
from scanside.formats.limits import Reading
from scanside.volume import LPS_TO_RAS, Affine, spans_space

_KIND = "DICOM SEG"
_CLASSES = (SegmentationStorage, "1.2.840.10008.5.1.4.1.1.66.7")
_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "SegmentIdentificationSequence",
)
_SAME_SLICE_MM = 0.05
_OFF_GRID_VOXELS = 0.1


def read(file: File, reading: Reading) -> Holder | None:
    """The segments as labels, by their numbers. None for a file that is no segmentation."""
    with file.parsing(_KIND), np.errstate(all="ignore"):
        image = read_header(file, _CLASSES)
        if image is None:
            return None
        header, pixels = image.header, pixel_layout(file, image)
        reading.count_files(file.part, pixels.frames - 1)
        reading.count_array(file.part, pixels.nbytes, file.size + 2 * pixels.nbytes)
        frames = list(header.frames(_GROUPS))
        if len(frames) != pixels.frames:
            raise file.damaged(_KIND)
        affine, slices = _geometry(frames, file)
        is_label_map = header.text("SegmentationType") == "LABELMAP"
        threshold = int(header.number("MaximumFractionalValue")) // 2
        layers = [0 if is_label_map else int(frame.number("ReferencedSegmentNumber")) for frame in frames]
        names = {
            int(item.number("SegmentNumber")): header.decoded(item.raw("SegmentLabel"))
            for item in header.items("SegmentSequence")
        }
        if not (is_label_map or (set(layers) <= names.keys() and all(layers))):
            raise file.damaged(_KIND)
        # In a label map, segment 0 is the background.
        segments = [Segment(n, name, *((0, n) if is_label_map else (n, 1))) for n, name in names.items() if n]
        holder = Holder(_KIND, file.label, {}, affine, paths=file.paths, exam=exam_of(header))
    shape = pixels.columns, pixels.rows, max(slices) + 1
    stored = cache(lambda: next(stored_values([pixels])))

    def slabs(layer: int) -> Iterator[tuple[int, NDArray[np.integer]]]:
        for index in np.flatnonzero(np.equal(layers, layer)):
            plane = stored()[index].T
            yield slices[index], plane if is_label_map else (plane > threshold).view(np.uint8)

    return with_segments(holder, segments, shape, slabs, file)


def _geometry(frames: Sequence[Header], file: File) -> tuple[Affine, list[int]]:
    """The grid that holds the frames, and each one's slice in it."""
    first = frames[0]
    planes = np.array(
        [frame.numbers("ImageOrientationPatient") + frame.numbers("PixelSpacing") for frame in frames]
    )
    if not planes.size:
        raise file.error("is a segmentation that gives no positions. Export it as NIfTI or NRRD.")
    across, down, (row_mm, column_mm) = np.split(planes[0], [3, 6])
    normal = np.cross(across, down)
    positions = np.array([frame.numbers("ImagePositionPatient") for frame in frames])
    heights = positions @ normal
    gaps = np.diff(np.sort(heights))
    # Empty slices may be left out, so the frames' own gaps are the last resort.
    steps = (
        abs(first.number("SpacingBetweenSlices")),
        first.number("SliceThickness"),
        *sorted(gaps[gaps > _SAME_SLICE_MM])[:1],
    )
    for step in filter(None, steps):
        affine = np.eye(4)
        affine[:3] = np.column_stack(
            [across * column_mm, down * row_mm, normal * step, positions[heights.argmin()]]
        )
        if not spans_space(affine) or np.abs(planes - planes[0]).max() > 1e-3:
            continue
        indices = np.linalg.solve(affine[:3, :3], (positions - affine[:3, 3]).T)
        slices = np.rint(indices[2])
        if max(np.abs(indices[:2]).max(), np.abs(indices[2] - slices).max()) < _OFF_GRID_VOXELS:
            return LPS_TO_RAS @ affine + 0.0, list(map(int, slices))
    raise file.error("is a segmentation whose frames lie on no one grid. Export it as NIfTI or NRRD.")
