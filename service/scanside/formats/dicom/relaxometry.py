"""The T1ρ or multi-echo scan among frames: one series, or one per spin-lock time."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence

from scanside.errors import IncompleteError, InputError
from scanside.formats.dicom.frames import Frame
from scanside.formats.dicom.header import KIND
from scanside.formats.dicom.origin import Origin, header_of
from scanside.formats.dicom.series import Series, check_consecutive, group_series
from scanside.formats.dicom.slices import Slices, arrange
from scanside.formats.dicom.stack import stack_of
from scanside.formats.limits import Reading
from scanside.formats.parts.components import combined, half_turn_of_rescale
from scanside.formats.parts.image_types import PHASE
from scanside.formats.parts.series_choice import listing
from scanside.formats.t1rho.preparations import Timing, frequency_in
from scanside.formats.t1rho.recording import Recording
from scanside.formats.t1rho.scan_choice import choose_scan
from scanside.formats.t1rho.times import ECHO_TIME, Times, same_times
from scanside.options import quoted
from scanside.wording import listed

Clock = Callable[[Frame], float]


def read_series(
    frames: Sequence[Frame], numbers: Sequence[int], timing: Timing, reading: Reading
) -> Recording:
    """The scan's images by recorded time; or, with no times or with two preparations, as acquired."""
    chosen = choose_scan(group_series(frames, numbers), numbers, timing, reading)
    owners = {frame: series for series in chosen for frame in series.frames}
    frames = list(owners)
    clock, source = _clock(frames, timing)
    rank = {number: index for index, number in enumerate(dict.fromkeys(series.number for series in chosen))}
    as_acquired = timing.keeps_order(chosen[0].facts, len(rank))

    def order(frame: Frame) -> tuple[float, ...]:
        acquired = rank[frame.facts.number], *frame.order
        return (*acquired, clock(frame)) if as_acquired else (clock(frame), *acquired)

    def label(frame: Frame) -> str:
        return f" at {clock(frame):g} ms" if source else f" in series {frame.facts.number}"

    components = defaultdict(list)
    for frame in frames:
        components[frame.component].append(frame)
    arranged = {name: arrange(group, order, label) for name, group in components.items()}
    for slices in arranged.values():
        _check_distinct(slices, order)
    leading = next(slices for name, slices in arranged.items() if name != PHASE or len(arranged) == 1)
    images = leading.frames[0]
    times = tuple(map(clock, images))
    if source and not all(
        same_times(times, tuple(map(clock, one))) for slices in arranged.values() for one in slices.frames
    ):
        raise IncompleteError(
            f"images: the {' and '.join(arranged)} images have different times. Send both in full."
        )
    _check_scan(chosen, frames, reading)
    if not timing.given:
        _refuse_lost_times(chosen)
    frequencies = [frequency_in(frame.facts) for frame in images]
    if source and not (numbers or timing.given):
        _check_one_scan(chosen, times, frequencies, [owners[frame] for frame in images], as_acquired, reading)
    half_turn = half_turn_of_rescale(components[PHASE][0].intercept) if PHASE in components else None
    stacks = {name: stack_of(slices, reading) for name, slices in arranged.items()}
    origin = None
    if images[0].kind == KIND:
        planes = [one[0].position for one in leading.frames]
        origin = Origin(header_of(images[0]), planes, sorted({frame.uid for frame in frames}), list(rank))
    return Recording(
        stack=combined("images", stacks, half_turn, reading),
        times=Times(times, source) if source else None,
        facts=images[0].facts,
        frequencies=frequencies,
        echoes=[(frame.facts.number, frame.echo) for frame in images],
        series=list(rank),
        origin=origin,
    )


def _clock(frames: Sequence[Frame], timing: Timing) -> tuple[Clock, str | None]:
    """Each frame's time, and the place that records it; or 0 and None."""
    tag, tagged = timing.tag, {frame.tagged_ms for frame in frames}
    if tag and None not in tagged and len(tagged) > 1:
        return lambda frame: frame.tagged_ms or 0.0, tag.name
    if tag and not timing.given and (tag.required or len(tagged) > 1):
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


def _refuse_lost_times(chosen: list[Series]) -> None:
    """A copy that stopped early loses the last times, if the images are numbered volume by volume."""
    series, *others = chosen
    count, expected = len(series.frames), series.first.expected
    # Some vendors count a phase image for each magnitude.
    if (
        others
        or count >= expected
        or expected % len(series.places)
        or expected == 2 * count
        or len(series.places) < 2
    ):
        return
    if max(frame.instance for frame in series.frames) == count and not shows_every_time(series):
        raise IncompleteError(
            f"images: the last times may be missing: series {series.number} was acquired with {expected} "
            f"images, and its first {count} were sent. Send the whole series, or list these times in tsl_ms."
        )


def shows_every_time(series: Series) -> bool:
    """Whether one file holds the series, or its numbers run through one slice's times into the next slice."""
    frames = sorted(series.frames, key=lambda frame: (frame.instance, frame.index))
    depth = len(frames) // len(series.places)
    in_one_file = len(frames) == series.first.pixels.frames > 1
    return in_one_file or len(Series(frames[:depth]).places) == 1 < min(depth, len(series.places))


def _check_one_scan(
    chosen: list[Series],
    times_ms: tuple[float, ...],
    frequencies: Sequence[float | None],
    owners: Sequence[Series],
    may_repeat: bool,
    reading: Reading,
) -> None:
    """A time in two series may be a repeat, or may be a second scan, such as one after exercise."""
    settings = list(zip(times_ms, frequencies, strict=True))
    owned = set(zip(settings, owners, strict=True))
    if len(owned) > len(set(settings)):
        raise InputError(
            f"images: the times {listed(times_ms)} repeat, so these may be two scans: {listing([chosen])}. "
            "Name those to be fitted together with series."
        )
    if len(settings) > len(owned) and not may_repeat:
        reading.warn(f"The series repeats its times, {listed(times_ms)}, and all were fitted as one scan.")
