"""NIfTI-1 and NIfTI-2, plain or gzipped."""

import io
import math
from dataclasses import replace
from typing import Any

import numpy as np
from isal import igzip
from numpy.typing import NDArray

from scanside.formats.archive import GZIP, gzipped, inflate
from scanside.formats.files import MOST_DEFLATE_RATIO, File, MemoryStream
from scanside.formats.nifti_header import LONGEST, Header
from scanside.formats.reading import Reading
from scanside.formats.sources import Encoded
from scanside.formats.stored import MOST_TRAILING_BYTES, NUMERIC, Holder, Stored, raw_array
from scanside.volume import Affine, Grid, spans_space

_KIND = "NIfTI"
_LONGEST_NIFTI1_AXIS = 2**15 - 1


def read(file: File, reading: Reading) -> Holder:
    with file.parsing(_KIND), np.errstate(all="ignore"):
        start = file.head(8192)
        packed = start.startswith(b"\x1f\x8b")
        header = Header(inflate(start, LONGEST, GZIP) if packed else start)
        shape, dtype = header.shape, header.dtype
        while len(shape) > 4 and 1 in shape[3:]:  # ITK puts a vector's components on the fifth axis.
            spare = shape.index(1, 3)
            shape = shape[:spare] + shape[spare + 1 :]
        content = _gunzipped(file, header.offset + math.prod(shape) * dtype.itemsize) if packed else file
        array = raw_array(content, _KIND, header.offset, shape, dtype, "F")
        if header.rescale != (1, 0) and dtype.kind in NUMERIC:
            array = _rescaled(array, *header.rescale)
        holder = Holder(_KIND, file.label, {"": array}, intercept=header.rescale[1])
        return _with_geometry(holder, header, flat=math.prod(shape[2:3]) == 1)


def _with_geometry(holder: Holder, header: Header, flat: bool) -> Holder:
    affine = header.affine
    if affine is not None and flat and not affine[:3, 2].any():
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = header.voxel_mm[2] * normal / np.linalg.norm(normal)
    if affine is not None and spans_space(affine):
        return replace(holder, affine=affine, stated_affine=affine)
    return replace(holder, nominal_mm=header.voxel_mm, stated_affine=affine)


def _gunzipped(file: File, size: int) -> File:
    def read() -> memoryview:
        with igzip.IGzipFile(fileobj=MemoryStream(file.read())) as stream:  # type: ignore[no-untyped-call]
            content = stream.read(size)
            # The checksum is tested at the end of the stream, so there must be no more to come.
            if len(stream.read(MOST_TRAILING_BYTES)) == MOST_TRAILING_BYTES:
                raise file.damaged(_KIND)
        return memoryview(content)

    return replace(file, size=min(size, file.size * MOST_DEFLATE_RATIO), read=read, in_memory=False)


def _rescaled(array: Stored, slope: float, intercept: float) -> Stored:
    dtype = np.result_type(array.dtype, np.float32)

    def load() -> NDArray[Any]:
        with np.errstate(all="ignore"):
            values: NDArray[Any] = np.multiply(array.load(), slope, dtype=dtype)
            values += intercept
        return values

    return Stored(array.shape, dtype, load, copies=2)


def write(array: NDArray[Any], grid: Grid, filename: str, description: str, comment: str = "") -> Encoded:
    """One image, gzipped if `filename` says so. `comment` goes into a header extension."""
    from nibabel.nifti1 import Nifti1Extension, Nifti1Header
    from nibabel.nifti2 import Nifti2Header

    header = Nifti1Header() if max(array.shape) <= _LONGEST_NIFTI1_AXIS else Nifti2Header()
    header.set_data_dtype(array.dtype)
    header.set_data_shape(array.shape)
    header.set_xyzt_units("mm")
    header.set_slope_inter(1, 0)
    header["descrip"] = description.encode("ascii", "replace")[:79]
    header["pixdim"][1:4] = grid.voxel_mm or 1
    if grid.affine is not None:
        header.set_sform(grid.affine, "scanner")
        if _is_orthogonal(grid.affine):  # A qform cannot hold a shear.
            header.set_qform(grid.affine, "scanner")
    if comment:
        header.extensions.append(Nifti1Extension("comment", comment.encode()))
    start = io.BytesIO()
    header.write_to(start)
    chunks: list[bytes | memoryview] = [start.getvalue(), array.ravel("F").view(np.uint8).data]
    if not filename.lower().endswith(".gz"):
        return Encoded("application/octet-stream", filename, chunks)
    return Encoded("application/gzip", filename, gzipped(chunks))


def _is_orthogonal(affine: Affine) -> bool:
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return bool(np.allclose(axes.T @ axes, np.eye(3), atol=1e-4))
