"""Siemens' `tfl_rfmap`: flip angle and phase images per channel, as a field in nT/V."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.arrays.holder import Holder
from scanside.formats.limits import Reading
from scanside.formats.parts.lazy_images import LazyImages
from scanside.formats.parts.request_files import Found
from scanside.runtime.run import Run
from scanside.volume import Affine, Grid, spans_space

KIND = "Siemens tfl_rfmap"

_STEPS_PER_DEGREE = 10
_CLIPPED = 180 * _STEPS_PER_DEGREE
_ZERO_PHASE = 2048
_PHASE_STEPS = 4096
# Shimming Toolbox's convention, to its digits: the field that gives 180° in 1 ms, as the reference voltage
# does, and the part of that voltage which reaches the coil.
_REFERENCE_NT = math.pi / 2.675e-4
_AT_THE_COIL = 10**-0.095
DIRECTION_LOST = "dcm2niix loses the direction of a tfl_rfmap's slices"
SET_NUMBERING = "Set slice_numbering to default or reversed, as in the protocol, or send the DICOM."


def reference_volts(comments: str) -> float | None:
    """Returns the transmitter's reference voltage, if an image's comments state it."""
    stated = re.search(r"TraRefAmpl:\s*(\d{1,4}(?:\.\d+)?)\s*V", comments)
    return (float(stated[1]) or None) if stated else None


def field_stack(raw: LazyImages, volts: float | None, reading: Reading) -> LazyImages:
    """From stored values, magnitudes first. Without the reference voltage the unit is arbitrary."""
    channels = raw.count // 2
    reading.memory_bytes += math.prod(raw.shape) * 12
    nt_per_v = _REFERENCE_NT / 90 / (volts * _AT_THE_COIL) if volts else 1
    turns = np.exp(1j * np.radians((np.arange(_PHASE_STEPS) - _ZERO_PHASE) / _STEPS_PER_DEGREE))
    turns[0] = 0  # No data.
    phasors = (turns * nt_per_v / _STEPS_PER_DEGREE).astype(np.complex64)

    def load(run: Run) -> NDArray[np.complex64]:
        stored = raw.load(run)
        if not 0 <= stored.min() <= stored.max() < _PHASE_STEPS:
            raise InputError("b1: the tfl_rfmap values are not the scanner's 0 to 4095. Send them unscaled.")
        angle, phase = stored[..., :channels], stored[..., channels:]
        field: NDArray[np.complex64] = phasors.take(phase.T.astype(np.uint16, copy=False)).T
        field *= angle
        clipped = (angle >= _CLIPPED).any(axis=-1)
        if count := np.count_nonzero(clipped):
            field[clipped] = 0
            reading.warn(
                f"{count} voxels were left out, because a channel's flip angle is clipped at 180° there."
            )
        return field

    return LazyImages(KIND, raw.grid, channels, np.dtype(np.complex64), load)


def is_converted(found: Found) -> bool:
    """Whether this is the series as dcm2niix writes it, and not a field that was made from it."""
    said = (
        str(found.holder.sidecar.get(key))
        for key in ("PulseSequenceDetails", "ImageComments", "SequenceName")
    )
    return found.array.dtype.kind != "c" and bool(
        re.search("tfl_rfmap|flip angle map|tfl2d1_16(?!\\d)", " ".join(said))
    )


def converted_volts(sidecar: Mapping[str, Any]) -> float | None:
    """Returns the reference voltage from dcm2niix's sidecar, if it is there."""
    volts = sidecar.get("TxRefAmp")
    if isinstance(volts, int | float) and 1 < volts < 1e4:
        return float(volts)
    return reference_volts(str(sidecar.get("ImageComments")))


def unscrambled(found: Found, numbering: str | None, reading: Reading) -> LazyImages:
    """The stored values of dcm2niix's NIfTI, which takes consecutive channels for slices."""
    holder, array = found
    if len(array.shape) != 4 or array.shape[3] % 2 or array.shape[3] < 4:
        raise InputError(
            f"b1: has shape {array.shape}, where a tfl_rfmap has a magnitude and a phase for each of two or "
            "more channels. Convert the whole series, or send its DICOM."
        )
    columns, rows, slices, images = array.shape
    normal = _normal_lps(holder.sidecar)
    # dcm2niix cannot find the slices' direction here, and reverses them by this rule: sagittal ones, mostly.
    reverse = normal.sum() < 0
    affine = _rebuilt_affine(holder, normal, -1 if numbering == "reversed" else 1)
    reading.memory_bytes += array.size * array.dtype.itemsize * 2

    def load(run: Run) -> NDArray[Any]:
        values = array.load()[:, :, ::-1] if reverse else array.load()
        in_file_order = values.reshape(columns, rows, images // 2, slices, 2, order="F")
        stored = in_file_order.transpose(0, 1, 3, 2, 4).reshape(array.shape, order="F")
        no_data = stored[..., images // 2 :] == 0
        if (no_data != no_data[..., :1]).any():
            raise InputError(
                "b1: the channels of a slice disagree on where there are data, so this converter ordered the "
                "tfl_rfmap images in an unknown way. Send the DICOM."
            )
        return stored

    return LazyImages(KIND, Grid((columns, rows, slices), affine), images, array.dtype, load)


def check_direction(part: str, place: Callable[[Affine], NDArray[Any]], affine: Affine) -> bool:
    """Refuses a part whose place on the maps depends on which way their slices run, unless it shows the way.

    `place` lays the part on the maps' grid at an affine. The two ways share only the first slice, so a part
    that meets further slices only at the assumed `affine` shows it to be right. Returns whether it does.
    """
    assumed, other = (place(each)[:, :, 1:] for each in (affine, affine * [1, 1, -1, 1]))
    if not other.any():
        return bool(assumed.any())
    if not np.array_equal(assumed, other):
        raise InputError(
            f"slice_numbering: {DIRECTION_LOST}, and {part} meets other voxels if they run the other way. "
            f"{SET_NUMBERING}"
        )
    return False


def _normal_lps(sidecar: Mapping[str, Any]) -> NDArray[np.float64]:
    try:
        across, down = np.array(sidecar["ImageOrientationPatientDICOM"], float).reshape(2, 3)
        if np.abs([across, down]).max() < 1.01 and np.linalg.norm(np.cross(across, down)) > 0.99:
            return np.asarray(np.cross(across, down), np.float64)
    except (KeyError, TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        "b1: the sidecar has no valid ImageOrientationPatientDICOM, which the order of a tfl_rfmap's images "
        "depends on. Send the sidecar as dcm2niix wrote it, or the DICOM."
    )


def _rebuilt_affine(holder: Holder, normal_lps: NDArray[np.float64], way: int) -> Affine | None:
    """The header starts at the first slice, but has no step to the next. By default Siemens counts
    slices towards the patient's left, back or head."""
    if holder.stated_affine is None or holder.nominal_mm is None:
        return holder.affine
    forwards = way * normal_lps * np.sign(normal_lps[np.abs(normal_lps).argmax()])
    affine = holder.stated_affine.copy()
    affine[:3, 2] = forwards * [-1, -1, 1] * holder.nominal_mm[2] + 0.0
    return affine if spans_space(affine) else None
