"""A T1ρ series with its times, from any format."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from scanside.errors import InputError
from scanside.formats.arrays.lazy import LazyArray
from scanside.formats.parts.lazy_images import LazyImages
from scanside.formats.parts.request_files import Fits, Found, RequestFiles, refuse_option
from scanside.formats.parts.stacking import by_component, stack_components
from scanside.formats.t1rho.ordering import check_names, refuse_several_series
from scanside.formats.t1rho.time_sources import recorded_times, sent_times, settled_times, times_of
from scanside.formats.t1rho.times import (
    Times,
    TimeTag,
    same_times,
)

if TYPE_CHECKING:
    from scanside.formats.dicom.origin import Origin


@dataclass(frozen=True)
class Images:
    stack: LazyImages
    times: Times
    paired_by_order: bool
    """Whether nothing but their order ties separate files to the times."""
    spin_lock_hz: float | None = None
    origin: Origin | None = None
    """What a derived DICOM series needs of its source."""


def read_images(
    inputs: RequestFiles,
    tsl_ms: Sequence[float] | None,
    tag: TimeTag | None,
    axis: int | None,
    series: Sequence[int],
) -> Images:
    given = sent_times(inputs) if tsl_ms is None else Times(tuple(tsl_ms), "tsl_ms")
    if frames := inputs.dicom_frames(tag):
        from scanside.formats.dicom.relaxometry import read_series

        refuse_option("time_axis", axis, "DICOM")
        given = given or times_of(inputs.find("tsl_ms", lambda array: True))
        stack, recorded, origin = read_series(frames, series, tag, given is not None, inputs.reading)
        times = settled_times(
            inputs, given, recorded, stack, trust_pairing=True, explained=origin.times_are_spin_lock
        )
        return Images(stack, times, recorded is None or times is given, origin=origin)
    refuse_option("series", series or None, "files that are not DICOM")
    return _from_arrays(inputs, given, tag, axis)


def _from_arrays(inputs: RequestFiles, given: Times | None, tag: TimeTag | None, axis: int | None) -> Images:
    arrays = inputs.main_arrays(_images_test(inputs, given, axis))
    _check_philips_scaling(arrays)
    groups = by_component(arrays)
    recorded = {
        name: recorded_times(inputs, group, tag, needed=given is None) for name, group in groups.items()
    }
    for name, times in recorded.items():
        separate = times is not None and len(times.ms) == len(groups[name]) > 1
        if times and separate and (given is None or same_times(sorted(given.ms), sorted(times.ms))):
            order = sorted(range(len(times.ms)), key=times.ms.__getitem__)
            groups[name] = [groups[name][index] for index in order]
            recorded[name] = Times(tuple(sorted(times.ms)), times.source)
    known = [times for times in recorded.values() if times is not None]
    # Files that are sorted by their times no longer pair with those that keep the order sent.
    unpaired = 0 < len(known) < len(groups) and len(arrays) > len(groups)
    if unpaired or not all(same_times(times.ms, known[0].ms) for times in known):
        raise InputError(
            f"images: the {' and '.join(groups)} files do not record the same times. Send matching pairs, "
            "each file with its sidecar."
        )
    stack = stack_components("images", groups, axis, inputs)
    leading = next(iter(groups.values()))
    if given is None and known and len(leading) > 1:
        refuse_several_series(known[0].ms)
    if given is None and not known:
        given = times_of(inputs.find("tsl_ms", lambda array: True))
    times = settled_times(inputs, given, known[0] if known else None, stack, trust_pairing=len(leading) > 1)
    paired_by_order = len(leading) > 1 and times is given
    if paired_by_order:
        check_names(
            [found.holder.stem for found in leading], times.ms, inputs.main.ordered_by_name, inputs.reading
        )
    if stack.kind == "NIfTI" and axis is None and len(arrays[0].array.shape) == 3 and len(leading) == 1:
        inputs.reading.warn("The NIfTI image has three axes, and the third was taken as time, not as slices.")
    return Images(stack, times, paired_by_order, _frequency_hz(arrays))


def _images_test(inputs: RequestFiles, given: Times | None, axis: int | None) -> Fits:
    """Which variables could be the images: in a lone file, those with as many images as there are times."""
    if len(inputs.main.holders) != 1:
        return lambda array: len(array.shape) in (2, 3, 4) and min(array.shape[:2]) > 1
    embedded = inputs.named("tsl_ms", inputs.main.holders[0])
    count = len(given.ms) if given else embedded.size if embedded else None
    # A volume on a stack's own grid is a mask or a map.
    grids = {array.shape[:3] for array in inputs.main.holders[0].arrays.values() if len(array.shape) == 4}

    def fits(array: LazyArray) -> bool:
        axes = len(array.shape)
        is_stack = axes in (3, 4) and array.shape not in grids
        return is_stack and count in (None, array.shape[(-1 if axis is None else axis) % axes])

    return fits


def _check_philips_scaling(arrays: Sequence[Found]) -> None:
    for_display = (found.holder.sidecar.get("UsePhilipsFloatNotDisplayScaling") == 0 for found in arrays)
    if len(arrays) > 1 and any(for_display):
        raise InputError(
            "images: these Philips images were converted with display scaling, which differs between series. "
            "Convert them with dcm2niix -p y, or send the DICOM."
        )


def _frequency_hz(arrays: Sequence[Found]) -> float | None:
    stated = [found.holder.sidecar.get("SpinLockFrequency") for found in arrays]
    values = {value for value in stated if isinstance(value, int | float) and 0 < value < 1e6}
    if len(values) > 1:
        raise InputError(
            "images: the sidecars give several spin-lock frequencies. Fit one frequency at a time."
        )
    return float(values.pop()) if values else None
