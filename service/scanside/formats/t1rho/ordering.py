"""Catches images that are paired with the wrong times, which would fit to plausible wrong maps."""

from collections import Counter
from collections.abc import Sequence

from scanside.errors import InputError
from scanside.formats.files.folders import numbers_in
from scanside.formats.limits import Reading
from scanside.formats.t1rho.times import Times, same_times
from scanside.wording import listed


def refuse_several_series(times: Times, frequencies: Sequence[float | None]) -> None:
    """Two subjects or visits would be averaged as if they were repeats."""
    counts = Counter(zip(times.ms, times.elapsed_ms, frequencies, strict=False))
    if len(counts) > 1 and (series := min(counts.values())) > 1:
        raise InputError(
            f"images: the files hold every time {series} times over, so they may be {series} scans. Send one "
            "scan, or use --cohort. If they are repeats, list them all in tsl_ms."
        )


def check_names(
    names: Sequence[str], times_ms: Sequence[float], sorted_by_name: bool, reading: Reading
) -> None:
    """A shell lists `tsl10` before `tsl5`, so numbers in the names can show that the order is wrong."""
    for column in numbers_in(names):
        if same_times(column, times_ms):
            return
        if same_times(sorted(column), sorted(times_ms)):
            raise InputError(
                f"tsl_ms: by their names the files come in the order {listed(column)}, but tsl_ms lists "
                f"{listed(times_ms)}. Give the times in the files' order."
            )
    if sorted_by_name:
        reading.warn(
            "The files record no times, so they were paired with tsl_ms in the order of their names."
        )
