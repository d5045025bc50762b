"""Where a series' times come from: the request or the files, and which wins."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from scanside.errors import InputError
from scanside.formats.parts.request_files import Found, RequestFiles
from scanside.formats.parts.stacking import MOST_IMAGES
from scanside.formats.t1rho.preparations import Timing, agrees_in_order, names_spin_lock
from scanside.formats.t1rho.recording import Recording
from scanside.formats.t1rho.times import (
    ECHO_TIME,
    SPIN_LOCK_TIME,
    T2_PREPARATION,
    Times,
    parse_times,
    same_times,
    sidecar_times,
)
from scanside.options import quoted
from scanside.wording import listed

_MOST_LISTED = 12


def sent_times(inputs: RequestFiles) -> Times | None:
    """Those in the part `tsl_ms`, as text or as an array."""
    if inputs.sent("tsl_ms") is None:
        return None
    if (text := inputs.sent_text("tsl_ms")) is not None:
        return Times(parse_times(text), "tsl_ms")
    return times_of(inputs.find("tsl_ms", lambda array: array.size == max(array.shape, default=0) > 1))


def times_of(found: Found | None) -> Times | None:
    """The times in an array that lists them in ms."""
    if found is None:
        return None
    array = found.array
    if array.dtype.kind not in "iuf" or array.size != max(array.shape, default=1) or array.size > MOST_IMAGES:
        raise InputError(
            f"tsl_ms: is not a list of up to {MOST_IMAGES} real numbers. Give one time per image."
        )
    return Times(tuple(map(float, array.load().ravel().tolist())), "tsl_ms")


def recorded_times(inputs: RequestFiles, arrays: Sequence[Found], timing: Timing) -> Times | None:
    """The times in the files themselves. Where the request gives its own, flawed ones do not matter."""
    holders, tag = [found.holder for found in arrays], timing.tag
    try:
        embedded = [len(holder.arrays) > 1 and inputs.named("tsl_ms", holder) for holder in holders]
        if all(embedded):
            lists = [
                times_of(Found(holder, array))
                for holder, array in zip(holders, embedded, strict=True)
                if array
            ]
            return Times(tuple(time for times in lists if times for time in times.ms), "tsl_ms in the file")
        keys = [(tag.name, tag.unit)] if tag else []
        if not (tag and tag.required):
            keys += [(SPIN_LOCK_TIME, None), (ECHO_TIME, None)]
        for key, unit in keys if any(holder.sidecar for holder in holders) else ():
            per_file = [sidecar_times(holder.sidecar, key, unit, holder.label) for holder in holders]
            t2_ms = [sidecar_times(holder.sidecar, T2_PREPARATION, None, holder.label) for holder in holders]
            if key != ECHO_TIME and any(per_file) and any(map(any, filter(None, t2_ms))):
                return _with_t2_preparations(per_file, t2_ms, key)
            times = tuple(time for values in per_file for time in values or ())
            if key == ECHO_TIME and len(set(times)) < 2:
                break
            if times and None in per_file:
                raise InputError(
                    f"tsl_ms: the spin-lock time of {holders[per_file.index(None)].label} is unknown: it has "
                    f"no sidecar with {quoted(key)}. Send that sidecar, or give tsl_ms."
                )
            if times:
                return Times(times, key)
    except InputError:
        if timing.given is None:
            raise
    return None


def _with_t2_preparations(
    locks: Sequence[list[float] | None], t2_ms: Sequence[list[float] | None], key: str
) -> Times:
    """Each file has either list or both, and the one that it lacks is 0."""
    pairs: list[tuple[float, float]] = []
    for own_locks, own_t2_ms in zip(locks, t2_ms, strict=True):
        if not (own_locks or own_t2_ms) or (own_locks and own_t2_ms and len(own_locks) != len(own_t2_ms)):
            raise InputError(
                f"tsl_ms: the sidecars do not give {quoted(key)} or {T2_PREPARATION} once for each image. "
                "Correct them, or give tsl_ms and t2_prep_ms."
            )
        pairs += zip_longest(own_locks or (), own_t2_ms or (), fillvalue=0.0)
    return Times(tuple(lock for lock, _ in pairs), key, tuple(te for _, te in pairs))


def settled_times(inputs: RequestFiles, timing: Timing, scan: Recording) -> Times:
    """The request's times, or else the files'. Where each file has its own, a reordered list defers."""
    given, recorded, stack = timing.given, scan.times, scan.stack
    times = given or recorded
    if times is None:
        raise InputError(
            f"tsl_ms: the spin-lock times of the {stack.count} images are unknown: the files do not record "
            "them. Give tsl_ms, or set tsl_tag to where they are recorded."
        )
    if given and recorded:
        reordered = not (scan.is_one_array or timing.has_columns) and same_times(
            sorted(given.ms), sorted(recorded.ms)
        )
        if reordered:
            typed = dict(zip(sorted(recorded.ms), sorted(given.ms), strict=True))
            times = replace(recorded, ms=tuple(map(typed.__getitem__, recorded.ms)))
        elif not agrees_in_order(timing, recorded):
            inputs.reading.warn(
                f"The files record {listed(recorded.ms)} ({recorded.source}), but tsl_ms was used in their "
                "place."
            )
        elif recorded.t2_prep_ms:
            times = recorded
    elif times.source == ECHO_TIME and not (timing.names_echo_time or names_spin_lock(scan.facts)):
        inputs.reading.warn(
            "The times were read from EchoTime. Unless the sequence stores its spin-lock time there, "
            "the maps are of T2 or T2*, not of T1ρ."
        )
    if len(times.ms) != stack.count:
        elsewhere = ", or set time_axis" if len(times.ms) in stack.grid.shape else ""
        if len(inputs.main.holders) > 1:
            labels = ", ".join(holder.label for holder in inputs.main.holders[:_MOST_LISTED])
            elsewhere = f", or keep other files apart from the images; those read begin with {labels}"
        raise InputError(
            f"tsl_ms: has {len(times.ms)} times, but the images, of shape {stack.shape}, have {stack.count}. "
            f"Give one time per image{elsewhere}."
        )
    return times
