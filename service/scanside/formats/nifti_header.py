"""The fields of a NIfTI header that reading needs.

Importing nibabel, which imports pydicom, takes about as long as fitting a knee. The tests hold the two equal.
"""

import math
from typing import Any

import numpy as np

from scanside.volume import Affine

LONGEST = 544

# Each field's type and offset in NIfTI-1, then in NIfTI-2.
_FIELDS = {
    "dim": (("8i2", 40), ("8i8", 16)),
    "datatype": (("i2", 70), ("i2", 12)),
    "pixdim": (("8f4", 76), ("8f8", 104)),
    "vox_offset": (("f4", 108), ("i8", 168)),
    "rescale": (("2f4", 112), ("2f8", 176)),
    "xyzt_units": (("u1", 123), ("i4", 500)),
    "qform_code": (("i2", 252), ("i4", 344)),
    "sform_code": (("i2", 254), ("i4", 348)),
    "quatern": (("3f4", 256), ("3f8", 352)),
    "qoffset": (("3f4", 268), ("3f8", 376)),
    "srow": (("12f4", 280), ("12f8", 400)),
}
_HEADER_SIZES = (348, 540)
_DATA_TYPES = {
    **{256: "i1", 4: "i2", 8: "i4", 1024: "i8"},
    **{2: "u1", 512: "u2", 768: "u4", 1280: "u8"},
    **{16: "f4", 64: "f8", 32: "c8", 1792: "c16", 128: "V3", 2304: "V4"},
}
_MM_PER_UNIT = {1: 1e3, 3: 1e-3}


class Header:
    """Raises a built-in error where the bytes are no valid header."""

    def __init__(self, start: bytes) -> None:
        order = "<" if int.from_bytes(start[:4], "little") in _HEADER_SIZES else ">"
        size = int(np.frombuffer(start, f"{order}i4", 1)[0])
        self._fields: dict[str, Any] = {}
        for name, layouts in _FIELDS.items():
            code, offset = layouts[_HEADER_SIZES.index(size)]
            self._fields[name] = np.frombuffer(start, order + code, 1, offset)[0].tolist()
        axes, *sizes = self._fields["dim"]
        if not 1 <= axes <= len(sizes):
            raise ValueError("The count of axes is out of range.")
        self.shape: tuple[int, ...] = tuple(sizes[:axes])
        self.dtype = np.dtype(order + _DATA_TYPES[self._fields["datatype"]])
        self.offset = max(int(self._fields["vox_offset"]), size + 4)
        self._to_mm = _MM_PER_UNIT.get(self._fields["xyzt_units"] & 7, 1.0)

    @property
    def rescale(self) -> tuple[float, float]:
        """Slope and intercept. A slope of 0 or NaN means that there is none."""
        slope, intercept = self._fields["rescale"]
        if slope == 0 or not math.isfinite(slope):
            return 1, 0
        if not math.isfinite(intercept):
            raise ValueError("The intercept is not finite.")
        return slope, intercept

    @property
    def voxel_mm(self) -> tuple[float, ...]:
        sizes = (self._to_mm * abs(size) for size in self._fields["pixdim"][1:4])
        return tuple(size if 1e-6 < size < 1e6 else 1.0 for size in sizes)

    @property
    def affine(self) -> Affine | None:
        """In mm. The sform goes first even when degenerate: a qform derived from it is no better."""
        affine = np.eye(4)
        if self._fields["sform_code"] > 0:
            affine[:3] = self._to_mm * np.reshape(self._fields["srow"], (3, 4))
        elif self._fields["qform_code"] > 0:
            handedness = -1 if self._fields["pixdim"][0] < 0 else 1
            affine[:3, :3] = _rotation(np.array(self._fields["quatern"])) * self.voxel_mm * [1, 1, handedness]
            affine[:3, 3] = np.multiply(self._to_mm, self._fields["qoffset"])
        else:
            return None
        return affine


def _rotation(vector: Affine) -> Affine:
    """Of the unit quaternion with this vector part."""
    square = float(vector @ vector)
    # Within float32's rounding of a half turn, the root would turn that rounding into a visible angle.
    scalar = math.sqrt(1 - square) if square < 1 - 3e-7 else 0.0
    cross = np.cross(np.eye(3), vector)
    return np.asarray(np.eye(3) + 2 * (scalar * cross + cross @ cross) / (scalar**2 + square))
