"""The T1ρ or multi-echo scan among DICOM frames: one series, or one per spin-lock time."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from scanside.errors import IncompleteError, InputError
from scanside.formats.dicom.frames import Frame
from scanside.formats.dicom.origin import Origin, header_of
from scanside.formats.dicom.scans import choose_scan
from scanside.formats.dicom.series import (
    Series,
    check_consecutive,
    group_series,
    listing,
)
from scanside.formats.dicom.slices import Slices, arrange
from scanside.formats.dicom.stack import stack_of
from scanside.formats.limits import Reading
from scanside.formats.parts.components import PHASE, combined, half_turn_of_rescale
from scanside.formats.parts.lazy_images import LazyImages
from scanside.formats.t1rho.times import ECHO_TIME, Times, TimeTag, same_times
from scanside.options import quoted
from scanside.wording import listed

Clock = Callable[[Frame], float]


def read_series(
    frames: Sequence[Frame], numbers: Sequence[int], tag: TimeTag | None, times_given: bool, reading: Reading
) -> tuple[LazyImages, Times | None, Origin]:
    """The images in order of their recorded times, or else as acquired."""
    chosen = choose_scan(group_series(frames), numbers, reading)
    frames = [frame for series in chosen for frame in series.frames]
    clock, source = _clock(frames, tag, times_given)
    rank = {series.first.series_uid: index for index, series in enumerate(chosen)}

    def order(frame: Frame) -> tuple[float, ...]:
        return clock(frame), rank[frame.series_uid], *frame.order

    def label(frame: Frame) -> str:
        return f" at {clock(frame):g} ms" if source else f" in series {frame.series}"

    components = defaultdict(list)
    for frame in frames:
        components[frame.component].append(frame)
    arranged = {name: arrange(group, order, label) for name, group in components.items()}
    for slices in arranged.values():
        _check_distinct(slices, order)
    leading = next(slices for name, slices in arranged.items() if name != PHASE or len(arranged) == 1)
    times = [tuple(map(clock, slices.frames[0])) for slices in (leading, *arranged.values())]
    if source and not all(same_times(times[0], other) for other in times):
        raise IncompleteError(
            f"images: the {' and '.join(arranged)} images have different times. Send both in full."
        )
    _check_scan(chosen, frames, reading)
    if source and not (numbers or times_given):
        _check_one_scan(chosen, leading, times[0], reading)
    half_turn = half_turn_of_rescale(components[PHASE][0].intercept) if PHASE in components else None
    stacks = {name: stack_of(slices, reading) for name, slices in arranged.items()}
    first = leading.frames[0][0]
    origin = Origin(
        header=header_of(first),
        planes=[images[0].position for images in leading.frames],
        source_uids=sorted({frame.uid for frame in frames}),
        series_numbers=[series.number for series in chosen],
        times_are_spin_lock=bool(
            re.search("t1.?rho|t1r(?![a-z])", first.description + first.sequence, re.IGNORECASE)
        ),
    )
    return combined("images", stacks, half_turn, reading), Times(times[0], source) if source else None, origin


def _clock(frames: Sequence[Frame], tag: TimeTag | None, times_given: bool) -> tuple[Clock, str | None]:
    """Each frame's time, and the place that records it; or 0 and None."""
    tagged = {frame.tagged_ms for frame in frames}
    if tag and None not in tagged and len(tagged) > 1:
        return lambda frame: frame.tagged_ms or 0.0, tag.name
    if tag and not times_given and (tag.required or len(tagged) > 1):
        lacking = next((frame for frame in frames if frame.tagged_ms is None), None)
        cause = f"{lacking.name} has no single number at" if lacking else "every image has the same value at"
        raise InputError(
            f"tsl_tag: the spin-lock time is unknown: {cause} {quoted(tag.name)}. "
            "Name another tag, or give tsl_ms."
        )
    echoes = {frame.echo_ms for frame in frames}
    if None not in echoes and len(echoes) > 1:
        return lambda frame: frame.echo_ms or 0.0, ECHO_TIME
    return lambda frame: 0.0, None


def _check_distinct(slices: Slices, order: Callable[[Frame], tuple[float, ...]]) -> None:
    for images in slices.frames:
        for earlier, later in itertools.pairwise(images):
            if order(earlier) == order(later):
                raise InputError(
                    f"images: {earlier.name} is duplicated in {later.file.label}, or nothing tells the two "
                    "apart. Send each image once, with its instance number."
                )


def _check_scan(chosen: list[Series], frames: Sequence[Frame], reading: Reading) -> None:
    for series in chosen:
        check_consecutive("images", series, "echo", (frame.echo for frame in series.frames if frame.echo))
        if len(frames) < series.first.expected:
            reading.warn(
                f"Series {series.number} was acquired with {series.first.expected} images, and {len(frames)} "
                "were sent. Check that no slice or time is missing."
            )
    scaled = {
        bool(frame.philips_scale)
        for frame in frames
        if "PHILIPS" in frame.vendor and frame.component != PHASE
    }
    if False in scaled and (len(scaled) > 1 or sum(series.is_leading for series in chosen) > 1):
        raise InputError(
            "images: Philips images compare only through the private scale slope (2005,100E), which some of "
            "these lack. Export them with private tags."
        )
    if False in scaled:
        reading.warn("These Philips images lack their scale slope, so they were taken to share one gain.")


def _check_one_scan(
    chosen: list[Series], slices: Slices, times_ms: tuple[float, ...], reading: Reading
) -> None:
    """A time in two series may be a repeat, or may be a second scan, such as one after exercise."""
    owners = {(time, frame.series_uid) for time, frame in zip(times_ms, slices.frames[0], strict=True)}
    if len(owners) > len(set(times_ms)):
        raise InputError(
            f"images: the times {listed(times_ms)} repeat, so these may be two scans: {listing([chosen])}. "
            "Name those to be fitted together with series."
        )
    if len(times_ms) > len(owners):
        reading.warn(f"The series repeats its times, {listed(times_ms)}, and all were fitted as one scan.")
