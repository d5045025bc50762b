"""The `tfl_rfmap` series among DICOM frames: by instance, all flip angles and then all phases."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from scanside.errors import IncompleteError, InputError
from scanside.formats.dicom.frames import Frame
from scanside.formats.dicom.header import KIND
from scanside.formats.dicom.origin import Origin, origin_of
from scanside.formats.dicom.protocol import default_shim
from scanside.formats.dicom.series import Series, check_consecutive, group_series
from scanside.formats.dicom.slices import Slices, arrange
from scanside.formats.dicom.stack import stack_of
from scanside.formats.limits import Reading
from scanside.formats.parts.lazy_images import LazyImages
from scanside.formats.parts.series_choice import listing_of_each, named_series, the_only
from scanside.formats.parts.stacking import MOST_IMAGES
from scanside.formats.shim.b1 import OTHER_JOB
from scanside.formats.shim.tfl_rfmap import reference_volts
from scanside.formats.t1rho.preparations import names_spin_lock
from scanside.volume import Grid


def read_series(
    frames: Sequence[Frame], numbers: Sequence[int], reading: Reading
) -> tuple[LazyImages, float | None, NDArray[np.complex128] | None, Origin]:
    """The stored values with magnitudes first, the reference voltage, the default shim, and the study."""
    series = _choose(group_series(frames), numbers)
    check_consecutive("b1", series, "image", [0, *(frame.instance for frame in series.frames)])
    slices = arrange(series.frames, _instance, lambda frame: "")
    _check_halves(series, slices)
    slices = _as_numbered(slices)
    first = slices.frames[0][0]
    origin = origin_of(series.frames, [images[0] for images in slices.frames])
    with first.file.parsing(KIND):
        baseline = default_shim(origin.header, slices.depth // 2)
    return stack_of(slices, reading, rescale=False), reference_volts(first.comments), baseline, origin


def _instance(frame: Frame) -> tuple[int, int]:
    return frame.instance, frame.index


def _as_numbered(slices: Slices) -> Slices:
    """In the scanner's order, as dcm2niix leaves them, so that line n of a shim per slice is its slice n."""
    affine = slices.grid.affine
    if affine is None or _instance(slices.frames[0][0]) <= _instance(slices.frames[-1][0]):
        return slices
    backwards = np.diag([1.0, 1.0, -1.0, 1.0])
    backwards[2, 3] = len(slices.frames) - 1
    return Slices(Grid(slices.grid.shape, affine @ backwards + 0.0), slices.frames[::-1])


def _choose(available: list[Series], numbers: Sequence[int]) -> Series:
    offered = named_series(available, numbers) if numbers else available
    maps = [series for series in offered if _is_tfl_rfmap(series)]
    if not maps:
        raise InputError(
            f"b1: no series is a Siemens tfl_rfmap, the only B1+ DICOM that can be read. There is "
            f"{listing_of_each(offered)}. Send that series, or complex arrays. {OTHER_JOB}"
        )
    # The sequence also writes anatomical and combined images, which have one image per slice.
    per_channel = [series for series in maps if series.has_repeats] or maps[:1]
    return the_only("b1", [[series] for series in per_channel])[0]


def _is_tfl_rfmap(series: Series) -> bool:
    if "PHILIPS" in series.first.vendor:
        return False
    one_echo = len({frame.echo_ms for frame in series.frames}) == 1
    return series.is_field_map or (
        series.has_field_map_sequence and one_echo and not names_spin_lock(series.facts)
    )


def _check_halves(series: Series, slices: Slices) -> None:
    for instance, count in Counter(map(_instance, series.frames)).most_common(1):
        if count > 1:
            raise InputError(
                f"b1: image {instance[0]} of series {series.number} is duplicated. Send each once."
            )
    channels, odd = divmod(slices.depth, 2)
    angles = [frame for frames in slices.frames for frame in frames[:channels]]
    phases = [frame for frames in slices.frames for frame in frames[channels:]]
    mixed = any("phase" in frame.comments for frame in angles) or any(
        "flip" in frame.comments for frame in phases
    )
    if odd or channels < 2 or mixed or max(map(_instance, angles)) > min(map(_instance, phases)):
        raise IncompleteError(
            f"b1: images are missing: series {series.describe()} does not hold a flip angle and a phase for "
            "each of two or more channels. Send the whole series."
        )
    if channels > MOST_IMAGES:
        raise InputError(f"b1: has {channels} channels; the most is {MOST_IMAGES}. Send one coil's maps.")
