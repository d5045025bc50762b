"""Which of a study's series make up the relaxation scan. DICOM, PAR/REC and NIfTI share these rules."""

import re
from collections.abc import Callable, Sequence

from scanside.errors import IncompleteError, InputError
from scanside.formats.limits import Reading
from scanside.formats.parts.series_choice import (
    AnySeries,
    BaseSeries,
    listing_of_each,
    named_series,
    refuse_several_patients,
    the_only,
)
from scanside.formats.t1rho.preparations import Timing, frequency_in

_MOST_SERIES = 500


def field_maps_error() -> InputError:
    """The refusal of B1+ maps that were sent as `images`."""
    return InputError(
        "images: these are B1+ maps, not a decay. Send them as b1 to the shim job (scanside shim, "
        "design_shim or /v1/shim), or send the spin-lock images here."
    )


def choose_scan(
    available: Sequence[AnySeries], numbers: Sequence[int], timing: Timing, reading: Reading
) -> list[AnySeries]:
    """The series that `numbers` names, or else those of the only scan, with their phase series.

    A scan is one series that images its slices several times, or several series that do so once each.
    """
    offered = named_series(available, numbers) if numbers else available
    usable = [series for series in offered if not series.is_field_map]
    if len(usable) < len(offered) and (numbers or not usable):
        raise field_maps_error()
    if numbers:
        return usable
    if not usable:
        raise InputError(
            "images: the files hold only localisers or computed maps. Send the scan's own images. To fit a "
            "computed series, such as Dixon water images, name it with series."
        )
    if len(usable) > _MOST_SERIES:
        raise InputError(
            f"images: there are {len(usable)} series. Send one study, or choose by number with series."
        )
    leading = [series for series in usable if series.is_leading] or usable
    if not (candidates := _candidates(leading, timing)):
        refuse_several_patients("images", usable)
        raise IncompleteError(
            f"images: no series has its slices at several times. There is {listing_of_each(usable)}. "
            "Send the images of every spin-lock time, or name their series with series."
        )
    chosen = the_only("images", candidates)
    for series in usable:
        if series in chosen or not any(map(series.shares_grid_with, chosen)):
            continue
        before = next((other for other in leading[::-1] if other.number <= series.number), None)
        if not series.is_leading and before in chosen:  # A phase series follows its magnitude.
            chosen.append(series)
        else:
            reading.warn(
                f"Series {series.number} covers the same slices and was not used. To use it, set series."
            )
    return chosen


def _candidates(leading: Sequence[AnySeries], timing: Timing) -> list[list[AnySeries]]:
    count = timing.count
    singles = [series for series in leading if not (series.has_repeats or series.is_localiser)]

    def by_name(one: AnySeries, other: AnySeries) -> bool:
        # The grid is not asked, so that a series that was moved is reported as an error and not dropped.
        marked = one.records_spin_lock and other.records_spin_lock and one.shares_grid_with(other)
        marked &= not timing.names_echo_time  # Every series records that.
        return marked or _protocol_name(one) == _protocol_name(other) != ""

    def by_grid(one: AnySeries, other: AnySeries) -> bool:
        alike = count is not None or one.facts.repetition_ms == other.facts.repetition_ms
        return by_name(one, other) or (alike and one.shares_grid_with(other))

    # Another contrast on the same slices would pass for one more echo, so the grid alone is a last resort.
    groups = _linked(singles, by_name)
    if not any(count in (None, len(group)) for group in groups):
        groups = _linked(singles, by_grid)
    candidates = [[series] for series in leading if series.has_repeats] + groups
    joined = [series for group in candidates for series in group]
    frequencies = {frequency_in(group[0].facts) for group in candidates} - {None}
    one_per_frequency = len(frequencies) == len(candidates) and count is None
    if candidates[1:] and (one_per_frequency or count == sum(series.volumes for series in joined)):
        return [joined] if all(map(joined[0].shares_grid_with, joined)) else candidates
    return candidates


def _linked(
    singles: Sequence[AnySeries], belong: Callable[[AnySeries, AnySeries], bool]
) -> list[list[AnySeries]]:
    """The groups of two or more series of one exam and sequence that `belong` together."""
    groups: list[list[AnySeries]] = []
    for series in singles:
        home = next((group for group in groups if _akin(group[0], series) and belong(group[0], series)), None)
        if home is None:
            groups.append([series])
        else:
            home.append(series)
    return [group for group in groups if group[1:]]


def _akin(one: BaseSeries, other: BaseSeries) -> bool:
    ours, theirs = one.facts, other.facts
    same_kind = (ours.sequence, ours.is_derived) == (theirs.sequence, theirs.is_derived)
    return same_kind and ours.exam.is_same(theirs.exam)


def _protocol_name(series: BaseSeries) -> str:
    """The description without its times and frequencies. `T1` and `T2` stay, since they name contrasts."""
    return re.sub(r"(\bt[12]|_t[12])|[\d.]+", r"\1", series.facts.description.lower())
