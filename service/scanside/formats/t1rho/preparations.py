"""How each image was prepared: by a spin lock or by T2 decay, and at what frequency."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from scanside.errors import InputError
from scanside.formats.limits import Reading
from scanside.formats.parts.series_choice import SeriesFacts
from scanside.formats.t1rho.times import ECHO_TIME, Times, TimeTag, same_times
from scanside.wording import listed

_T1RHO = r"t1.?rho|t1r(?![a-z])"


@dataclass(frozen=True)
class Timing:
    """What a request says of its images' times. Each list has one value per image."""

    given: Times | None = None
    tag: TimeTag | None = None
    t2_prep_ms: Sequence[float] | None = None
    has_frequencies: bool = False
    """Whether it lists a spin-lock frequency for each image."""
    is_one_preparation: bool = False
    """Whether it gives one T2 preparation for all the images."""

    @property
    def count(self) -> int | None:
        """How many times it gives."""
        return len(self.given.ms) if self.given else None

    @property
    def names_echo_time(self) -> bool:
        """Whether its tag says that `EchoTime` is the time to fit."""
        return self.tag is not None and self.tag.name == ECHO_TIME

    @property
    def has_columns(self) -> bool:
        """Whether it lists more than times."""
        return self.t2_prep_ms is not None or self.has_frequencies

    def keeps_order(self, facts: SeriesFacts, series_count: int) -> bool:
        """Whether the images stay in the order of acquisition, since their times alone give none."""
        return self.has_columns or may_be_mapss(facts, series_count)


def names_spin_lock(facts: SeriesFacts) -> bool:
    """Whether the series calls itself T1ρ, so that its `EchoTime` is a spin-lock time."""
    return bool(re.search(f"{_T1RHO}|mapss|spin.?lock|(?<![a-z])tsl", _name(facts)))


def may_be_mapss(facts: SeriesFacts, series_count: int) -> bool:
    """Whether the scan is one series that calls itself both T1ρ and T2, or MAPSS and not T1ρ alone."""
    if not (name := _name(facts).strip()):
        return False
    has_both = re.search(r"t2(?![\d*])", name) if re.search(_T1RHO, name) else "mapss" in name
    return series_count < 2 and bool(has_both)


def frequency_in(facts: SeriesFacts) -> float | None:
    """The spin-lock frequency in Hz: the sidecar's, or that in a description such as `T1rho_500Hz`."""
    found = re.findall(r"fsl[ _=]?(\d+)|(?<![\d.,])(\d+(?:\.\d+)?)[ _]?hz(?![ _]?(?:/|per))", _name(facts))
    if facts.spin_lock_hz is None and len(found) == 1 and names_spin_lock(facts):
        return float("".join(found[0])) or None
    return facts.spin_lock_hz


def frequencies_of(
    stated: Sequence[float | None], tsl_ms: Sequence[float]
) -> float | tuple[float, ...] | None:
    """One frequency in Hz, or one per image if they differ. An image with no spin lock needs none."""
    distinct = {hz for hz, time in zip(stated, tsl_ms, strict=True) if hz and time}
    if len(distinct) < 2:
        return distinct.pop() if distinct else None
    if any(time and not hz for hz, time in zip(stated, tsl_ms, strict=True)):
        raise InputError(
            "spin_lock_hz: the files give several spin-lock frequencies, and none for some images. "
            "Give spin_lock_hz, one per image."
        )
    return tuple(hz or 0.0 for hz in stated)


def with_t2_preparations(times: Times, timing: Timing, is_mapss: bool, reading: Reading) -> Times:
    """Parts the T2 preparations from the spin locks, where `times` holds both, in the order of acquisition.

    The request's `t2_prep_ms` says which they are. Else MAPSS runs through its spin-lock times and then
    through its T2 preparations, so they begin where the times start again.
    """
    t2_ms = timing.t2_prep_ms
    if t2_ms is None and times.t2_prep_ms is None and is_mapss:
        restarts = [n for n, (one, next_one) in enumerate(itertools.pairwise(times.ms), 1) if next_one < one]
        if len(restarts) == 1 and restarts[0] > 2 and any(rest := times.ms[restarts[0] :]):
            t2_ms = (0.0,) * restarts[0] + rest
            reading.warn(
                f"By its name and order this is MAPSS, so {listed(times.ms[: restarts[0]])} were taken as "
                f"spin locks and {listed(rest)} as T2 preparations. If not, give tsl_ms and t2_prep_ms."
            )
        elif restarts and not (timing.given or timing.is_one_preparation):
            raise InputError(
                f"t2_prep_ms: by its name the series may be MAPSS, but its times, {listed(times.ms)}, do not "
                "show which images have a T2 preparation. Give it for each, or 0 if none has."
            )
    if t2_ms is None or len(t2_ms) != len(times.ms) or (timing.given and timing.t2_prep_ms is not None):
        return times
    locks = (
        0.0 if math.isclose(time, te, rel_tol=1e-3) else time
        for time, te in zip(times.ms, t2_ms, strict=True)
    )
    return replace(times, ms=tuple(locks), t2_prep_ms=tuple(t2_ms))


def agrees_in_order(timing: Timing, recorded: Times) -> bool:
    """Whether the request's times are the files' own. Raises `InputError` if only their order differs."""
    given = timing.given.ms if timing.given else ()
    t2_ms = timing.t2_prep_ms or recorded.t2_prep_ms or ()
    elapsed = [sum(pair) for pair in itertools.zip_longest(given, t2_ms, fillvalue=0)]
    if same_times(given, recorded.ms) or same_times(elapsed, recorded.elapsed_ms):
        return True
    if timing.has_columns and same_times(sorted(elapsed), sorted(recorded.elapsed_ms)):
        raise InputError(
            f"tsl_ms: the images come in the order {listed(recorded.elapsed_ms)}. "
            "Give every list in that order."
        )
    return False


def _name(facts: SeriesFacts) -> str:
    return f"{facts.description} {facts.sequence}".lower()
