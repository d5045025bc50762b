"""A T1ρ series with its times, from any format."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from scanside.formats.parts.lazy_images import LazyImages
from scanside.formats.parts.request_files import RequestFiles, refuse_option
from scanside.formats.t1rho.array_series import read_arrays
from scanside.formats.t1rho.ordering import check_names, refuse_several_series
from scanside.formats.t1rho.preparations import (
    Timing,
    frequencies_of,
    may_be_mapss,
    names_spin_lock,
    with_t2_preparations,
)
from scanside.formats.t1rho.recording import Recording
from scanside.formats.t1rho.time_sources import sent_times, settled_times, times_of
from scanside.formats.t1rho.times import ECHO_TIME, Times, TimeTag

if TYPE_CHECKING:
    from scanside.formats.dicom.origin import Origin


@dataclass(frozen=True)
class Images:
    """A scan that is ready to load. Each tuple has one value per image, in the stack's order."""

    stack: LazyImages
    times: Times
    paired_by_order: bool
    """Whether nothing but their order ties separate files to the times."""
    spin_lock_hz: float | tuple[float, ...] | None
    """As the files record it: one number, or one per image where they differ."""
    excitations: tuple[int, ...] | None
    """Equal for images that the headers show to be echoes of one excitation."""
    acquired: list[int]
    """The images' indices in the order of acquisition, as far as the files show it."""
    series: list[int]
    """The numbers of the series that were read, where the files give them."""
    origin: Origin | None
    """What a derived DICOM series needs of its source."""

    @property
    def t2_prep_ms(self) -> tuple[float, ...] | None:
        """The T2 preparations that the files record. Those images have a spin-lock time of 0."""
        return self.times.t2_prep_ms


def read_images(
    inputs: RequestFiles,
    tsl_ms: Sequence[float] | None,
    tag: TimeTag | None,
    axis: int | None,
    series: Sequence[int],
    t2_prep_ms: Sequence[float] | None = None,
    spin_lock_hz: Sequence[float] | None = None,
) -> Images:
    """Chooses the scan among the request's files, from their headers alone, and settles its times.

    The other arguments are the request's options of those names, with `tsl_tag` and `time_axis`.
    """
    given = sent_times(inputs) if tsl_ms is None else Times(tuple(tsl_ms), "tsl_ms")
    per_image = t2_prep_ms if len(t2_prep_ms or ()) > 1 else None
    timing = Timing(given, tag, per_image, len(spin_lock_hz or ()) > 1, len(t2_prep_ms or ()) == 1)
    if frames := inputs.frames(tag):
        from scanside.formats.dicom.relaxometry import read_series

        refuse_option("time_axis", axis, frames[0].kind)
        timing = _with_stored_times(timing, inputs)
        scan = read_series(frames, series, timing, inputs.reading)
    else:
        scan = read_arrays(inputs, series, timing, axis)
        if scan.times is None:
            timing = _with_stored_times(timing, inputs)
        elif given is None and scan.names and not (series or timing.has_columns):
            refuse_several_series(scan.times, scan.frequencies)
    times = settled_times(inputs, timing, scan)
    paired_by_order = times is timing.given and not scan.is_one_array
    if paired_by_order and scan.names and not timing.has_columns:
        check_names(scan.names, times.ms, inputs.main.ordered_by_name, inputs.reading)
    times = with_t2_preparations(times, timing, may_be_mapss(scan.facts, len(scan.series)), inputs.reading)
    frequencies = None if spin_lock_hz else frequencies_of(scan.frequencies, times.ms)
    acquired = sorted(range(len(scan.echoes)), key=scan.echoes.__getitem__)
    return Images(
        scan.stack,
        times,
        paired_by_order,
        frequencies,
        _excitations(scan),
        acquired,
        scan.series,
        scan.origin,
    )


def _with_stored_times(timing: Timing, inputs: RequestFiles) -> Timing:
    return replace(timing, given=timing.given or times_of(inputs.find("tsl_ms", lambda array: True)))


def _excitations(scan: Recording) -> tuple[int, ...] | None:
    """Prepared 3D sequences also number their images as echoes, though each is an acquisition of its own."""
    if not scan.times or scan.times.source != ECHO_TIME or names_spin_lock(scan.facts) or scan.facts.is_3d:
        return None
    is_echo_train = all(echo for _, echo in scan.echoes) and len(set(scan.echoes)) == len(scan.echoes)
    return tuple(series for series, _ in scan.echoes) if is_echo_train else None
