"""NIfTI-1 and NIfTI-2, plain or gzipped."""

import io
import math
from dataclasses import replace
from typing import Any

import numpy as np
from isal import igzip
from nibabel.nifti1 import Nifti1Extension, Nifti1Header
from nibabel.nifti2 import Nifti2Header
from numpy.typing import NDArray

from scanside.formats.arrays.holder import Holder
from scanside.formats.arrays.lazy import MOST_TRAILING_BYTES, NUMERIC, LazyArray, raw_array
from scanside.formats.files.deflate import GZIP, gzipped, inflate
from scanside.formats.files.file import MOST_DEFLATE_RATIO, File, MemoryStream
from scanside.formats.files.outgoing import Encoded, column_major
from scanside.formats.limits import Reading
from scanside.runtime.run import Run
from scanside.volume import Affine, Grid, spans_space

_KIND = "NIfTI"
_LONGEST_NIFTI1_AXIS = 2**15 - 1
_MM_PER_UNIT_CODE = {1: 1e3, 3: 1e-3}


def read(file: File, reading: Reading) -> Holder:
    """The image with its rescale applied. Its position is the sform, or else the qform."""
    with file.parsing(_KIND), np.errstate(all="ignore"):
        start = file.head(8192)
        packed = start.startswith(b"\x1f\x8b")
        header = _header(inflate(start, Nifti2Header.sizeof_hdr, GZIP) if packed else start)
        shape, dtype = header.get_data_shape(), header.get_data_dtype()
        while len(shape) > 4 and 1 in shape[3:]:  # ITK puts a vector's components on the fifth axis.
            spare = shape.index(1, 3)
            shape = shape[:spare] + shape[spare + 1 :]
        offset = max(header.get_data_offset(), header.single_vox_offset)
        content = _gunzipped(file, offset + math.prod(shape) * dtype.itemsize) if packed else file
        array = raw_array(content, _KIND, offset, shape, dtype, "F")
        slope, intercept = header.get_slope_inter()
        if slope is not None and (slope, intercept) != (1, 0) and dtype.kind in NUMERIC:
            array = _rescaled(array, slope, intercept)
        holder = Holder(_KIND, file.label, {"": array}, intercept=intercept or 0)
        return _with_geometry(holder, header, flat=math.prod(shape[2:3]) == 1)


def _header(start: bytes) -> Nifti1Header:
    kind = Nifti2Header if Nifti2Header.may_contain_header(start) else Nifti1Header
    # nibabel's own checks would log the file's values; the sizes that its qform needs are mended here.
    header = kind(start[: kind.sizeof_hdr], check=False)  # type: ignore[no-untyped-call]
    if not 1 <= header["dim"][0] <= 7:
        raise ValueError("The count of axes is out of range.")
    handedness, *sizes = header["pixdim"][:4]
    header["pixdim"][:4] = -1 if handedness < 0 else 1, *(abs(s) if 1e-9 < abs(s) < 1e9 else 1 for s in sizes)
    return header


def _with_geometry(holder: Holder, header: Nifti1Header, flat: bool) -> Holder:
    to_mm = _MM_PER_UNIT_CODE.get(int(header["xyzt_units"]) & 7, 1.0)
    voxel_mm = tuple(to_mm * size for size in header["pixdim"][1:4].tolist())
    if header["sform_code"] <= 0 and header["qform_code"] <= 0:
        return replace(holder, nominal_mm=voxel_mm)
    # The sform goes first even when degenerate: a qform derived from it is no better.
    affine = header.get_sform() if header["sform_code"] > 0 else header.get_qform()
    affine[:3] *= to_mm
    if flat and not affine[:3, 2].any():
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = voxel_mm[2] * normal / np.linalg.norm(normal)
    if spans_space(affine):
        qform = _disagreeing_qform(header, affine, to_mm)
        return replace(holder, affine=affine, stated_affine=affine, qform=qform)
    return replace(holder, nominal_mm=voxel_mm, stated_affine=affine)


def _disagreeing_qform(header: Nifti1Header, sform: Affine, to_mm: float) -> Affine | None:
    if min(header["sform_code"], header["qform_code"]) <= 0:
        return None
    try:
        qform = np.diag([to_mm, to_mm, to_mm, 1]) @ header.get_qform()
    except ValueError:  # Its quaternion is no rotation, so no tool can have used it.
        return None
    if not _is_orthogonal(sform) and np.allclose(qform[:, 3], sform[:, 3], atol=1e-2):
        return None  # A qform cannot hold a shear.
    shape = (*header.get_data_shape(), 1, 1)[:3]
    return None if not spans_space(qform) or Grid(shape, sform).matches(Grid(shape, qform)) else qform


def _gunzipped(file: File, size: int) -> File:
    def read() -> memoryview:
        with igzip.IGzipFile(fileobj=MemoryStream(file.read())) as stream:  # type: ignore[no-untyped-call]
            content = stream.read(size)
            # The checksum is tested at the end of the stream, so there must be no more to come.
            if len(stream.read(MOST_TRAILING_BYTES)) == MOST_TRAILING_BYTES:
                raise file.damaged(_KIND)
        return memoryview(content)

    return replace(file, size=min(size, file.size * MOST_DEFLATE_RATIO), read=read, in_memory=False)


def _rescaled(array: LazyArray, slope: float, intercept: float) -> LazyArray:
    dtype = np.result_type(array.dtype, np.float32)

    def load() -> NDArray[Any]:
        with np.errstate(all="ignore"):
            values: NDArray[Any] = np.multiply(array.load(), slope, dtype=dtype)
            values += intercept
        return values

    return LazyArray(array.shape, dtype, load, copies=2)


def write(
    array: NDArray[Any], grid: Grid, filename: str, description: str, run: Run, comment: str = ""
) -> Encoded:
    """One image, gzipped if `filename` says so. `comment` goes into a header extension."""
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
    chunks: list[bytes | memoryview] = [start.getvalue(), column_major(array)]
    plain = Encoded("application/octet-stream", filename, chunks)
    return gzipped(plain, run) if filename.lower().endswith(".gz") else plain


def _is_orthogonal(affine: Affine) -> bool:
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return bool(np.allclose(axes.T @ axes, np.eye(3), atol=1e-4))
