"""NRRD images, and 3D Slicer's `.seg.nrrd` with its names and layers. pynrrd reads the header.

The values are read here, since pynrrd would unpack them without a bound and open any path in a header.
"""

import io
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import nrrd
import numpy as np

from scanside.formats.arrays.holder import Holder
from scanside.formats.arrays.lazy import LazyArray, packed_array, raw_array
from scanside.formats.arrays.segments import Segment, with_segments
from scanside.formats.files.deflate import GZIP
from scanside.formats.files.file import File
from scanside.formats.limits import Reading
from scanside.volume import Affine, spans_space

_KIND = "NRRD"
_LONGEST_HEADER = 2**20
# The signs that take each anatomical space to RAS.
_SPACES = {
    **dict.fromkeys(("right-anterior-superior", "ras"), (1, 1, 1)),
    **dict.fromkeys(("left-anterior-superior", "las"), (-1, 1, 1)),
    **dict.fromkeys(("left-posterior-superior", "lps"), (-1, -1, 1)),
}


def read(file: File, data_file: File | None, reading: Reading) -> Holder:
    """An image as `(x, y, z)` or `(x, y, z, n)`, or a segmentation. `data_file` goes with a `.nhdr`."""
    with file.parsing(_KIND), np.errstate(all="ignore"):
        start = file.head(_LONGEST_HEADER)
        end = re.search(rb"\n\r?\n", start)
        text = start[: end.end() if end else None]
        header = nrrd.read_header([line.decode("utf-8", "replace") for line in text.splitlines()])
        is_detached = "data file" in header or "datafile" in header
        if is_detached and data_file is None:
            raise file.error("is an NRRD header whose data are elsewhere. Save the image as one .nrrd file.")
        source, offset = (data_file, 0) if data_file and is_detached else (file, len(text))
        array = _values(header, source, offset)
        directions = np.array(header.get("space directions", np.empty((0, 3))), float)
        if len(array.shape) == 4 and len(lists := np.flatnonzero(np.isnan(directions).all(axis=1))) == 1:
            array, directions = array.moved_last(int(lists[0])), np.delete(directions, lists, 0)
        sizes = np.linalg.norm(directions, axis=1) if directions.size else header.get("spacings", ())
        nominal_mm = tuple(float(size) if 1e-9 < size < 1e9 else 1.0 for size in (*sizes, 1, 1, 1)[:3])
        affine = _affine(header, directions, file)
        holder = Holder(_KIND, file.label, {"": array}, affine, nominal_mm)
        if "Segment0_ID" not in header and "Segment0_Name" not in header:
            return holder
        segments, shape = _segments(header), array.shape[:3]
        if array.dtype.kind not in "iu" or len(shape) < 3:
            raise file.error("is a fractional segmentation. Save it as a binary labelmap.")
        if not all(0 <= one.layer < math.prod(array.shape[3:]) and 0 < one.value < 2**16 for one in segments):
            raise file.damaged(_KIND)
    layers = cache(array.admit(file.part, reading).load)
    return with_segments(
        holder, segments, shape, lambda index: [(0, layers().reshape(*shape, -1)[..., index])], file
    )


def _values(header: Mapping[str, Any], source: File, offset: int) -> LazyArray:
    shape = tuple(map(int, header["sizes"]))
    skips = any(header.get(key) for key in ("line skip", "lineskip", "byte skip", "byteskip"))
    if skips or header["encoding"] not in ("raw", "gzip", "gz"):
        raise source.error(
            "is NRRD in a rare encoding. Save it raw or with gzip, as 3D Slicer and ITK-SNAP do."
        )
    if len(shape) != header["dimension"]:
        raise source.damaged(_KIND)
    # pynrrd tells the values' type only by reading some, so it is asked for none.
    nothing = {"dimension": 1, "sizes": np.zeros(1, int), "encoding": "raw"}
    typed = {key: header[key] for key in ("type", "endian") if key in header}
    dtype = nrrd.read_data(typed | nothing, io.BytesIO()).dtype
    if header["encoding"] == "raw":
        return raw_array(source, _KIND, offset, shape, dtype, "F")
    return packed_array(source, _KIND, offset, shape, dtype, GZIP)


def _affine(header: Mapping[str, Any], directions: Affine, file: File) -> Affine | None:
    signs = _SPACES.get(str(header.get("space")).lower())
    if signs is None or directions.shape != (3, 3) or "space origin" not in header:
        return None
    if set(header.get("space units", ())) - {"mm", ""}:
        raise file.error("gives positions in a unit other than mm. Save it in mm.")
    affine = np.eye(4)
    affine[:3] = np.diag(signs) @ np.column_stack([*directions, header["space origin"]]) + 0.0
    return affine if spans_space(affine) else None


def _segments(header: Mapping[str, str]) -> list[Segment]:
    """Slicer before 4.11 gives each segment a layer of its own, and does not say so."""
    numbers = sorted({int(found[1]) for key in header if (found := re.match(r"Segment(\d+)_", key))})
    segments = []
    for number in numbers:
        value, layer = (
            header.get(f"Segment{number}_LabelValue", 1),
            header.get(f"Segment{number}_Layer", number),
        )
        segments.append(Segment(int(value), header.get(f"Segment{number}_Name", ""), int(layer), int(value)))
    if len({segment.label for segment in segments}) == len(segments):
        return segments
    # Each layer counts its values from 1, so the segments are numbered as Slicer lists them.
    return [replace(segment, label=label) for label, segment in enumerate(segments, 1)]
