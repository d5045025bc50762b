"""MetaImage, as `.mha` or as `.mhd` with its data file. metaimageio reads the header.

The values are read here, since it would unpack them without a bound and open any path in a header.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from metaimageio.reader import read as read_metaimage

from scanside.formats.arrays.holder import Holder
from scanside.formats.arrays.lazy import packed_array, raw_array
from scanside.formats.files.deflate import ZLIB
from scanside.formats.files.file import File
from scanside.formats.limits import Reading
from scanside.volume import LPS_TO_RAS, spans_space

_KIND = "MetaImage"
_LONGEST_HEADER = 2**16
# The library sees these fields alone, so it meets no file name and none of the patient's text.
_NEEDED = re.compile(
    rb"^(?:DimSize|Element(?:Type|Spacing|NumberOfChannels|ByteOrderMSB)|BinaryData(?:ByteOrderMSB)?|HeaderSize"
    rb"|Offset|Origin|Position|TransformMatrix|Orientation|Rotation) *=.*\n",
    re.MULTILINE,
)


def read(file: File, data_file: File | None, reading: Reading) -> Holder:
    """A volume as `(x, y, z)`, or `(x, y, z, n)` with several channels. `data_file` goes with a `.mhd`."""
    with file.parsing(_KIND), np.errstate(all="ignore"):
        start = file.head(_LONGEST_HEADER)
        if (last := re.search(rb"^ElementDataFile *= *(.*?)\s*?(?:\n|\Z)", start, re.MULTILINE)) is None:
            raise file.damaged(_KIND)
        text, is_local = start[: last.start()], last[1].upper() == b"LOCAL"
        if not re.search(rb"^NDims *= *3\b", text, re.MULTILINE):
            raise file.error("is a MetaImage that is no 3D volume. Save it as NIfTI.")
        if not is_local and data_file is None:
            raise file.error(
                "is a MetaImage header without its data. Send the .raw or .zraw of the same name with it, or "
                "save the image as .mha."
            )
        with _as_path(b"".join(_NEEDED.findall(text)) + b"ElementDataFile = LOCAL\n") as path:
            _, header = read_metaimage(path, slices=())
        if header.get("HeaderSize") or not header.get("BinaryData", True):
            raise file.error("is a MetaImage in a rare encoding. Save it as ITK-SNAP or 3D Slicer does.")
        is_big_endian = header.get("BinaryDataByteOrderMSB") or header.get("ElementByteOrderMSB")
        dtype = np.dtype(header["ElementType"]).newbyteorder(">" if is_big_endian else "<")
        channels = header.get("ElementNumberOfChannels", 1)
        x, y, z = header["DimSize"].tolist()
        shape = (x, y, z) if channels == 1 else (channels, x, y, z)
        source, offset = (data_file, 0) if data_file and not is_local else (file, last.end())
        if re.search(rb"^CompressedData *= *[Tt]", text, re.MULTILINE):
            array = packed_array(source, _KIND, offset, shape, dtype, ZLIB)
        else:
            array = raw_array(source, _KIND, offset, shape, dtype, "F")
        spacing = header.get("ElementSpacing", np.ones(3))
        axes = next(
            (header[key] for key in ("TransformMatrix", "Orientation", "Rotation") if key in header),
            np.eye(3),
        )
        origin = next(
            (header[key] for key in ("Offset", "Origin", "Position") if key in header), np.full(3, np.nan)
        )
        affine = np.eye(4)
        affine[:3] = LPS_TO_RAS[:3, :3] @ np.column_stack([axes * spacing, origin]) + 0.0
    arrays = {"": array if channels == 1 else array.moved_last(0)}
    nominal_mm = tuple(size if 1e-9 < size < 1e9 else 1.0 for size in np.resize(spacing, 3).tolist())
    return Holder(_KIND, file.label, arrays, affine if spans_space(affine) else None, nominal_mm)


@contextmanager
def _as_path(content: bytes) -> Iterator[Path]:
    """The library takes only paths. On Linux this one is in memory."""
    if hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("header"), "wb", buffering=0) as stream:
            stream.write(content)
            yield Path(f"/proc/self/fd/{stream.fileno()}")
    else:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "header").write_bytes(content)
            yield Path(folder, "header")
