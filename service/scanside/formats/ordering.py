"""Catches images that are paired with the wrong times, which would fit to plausible wrong maps."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.reading import Reading
from scanside.formats.times import listed, same_times

_SAMPLES_PER_AXIS = 16
_CLEAR_RISE = 0.05
_STANDARD_ERRORS = 6


def check_names(
    names: Sequence[str], times_ms: Sequence[float], sorted_by_name: bool, reading: Reading
) -> None:
    """A shell lists `tsl10` before `tsl5`, so numbers in the names can show that the order is wrong."""
    numbers = [list(map(float, re.findall(r"\d+(?:\.\d+)?", name[-200:]))) for name in names]
    for column in zip(*map(reversed, numbers), strict=False):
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


def check_decay(
    images: NDArray[Any],
    times_ms: Sequence[float],
    skip: Sequence[float] | str | None,
    refuse: bool,
    reading: Reading,
) -> None:
    """Signal falls with time. With `refuse`, a clear rise is an error, and otherwise a warning."""
    skipped = [min(times_ms)] if isinstance(skip, str) else skip or ()
    used = [
        index
        for index, time in enumerate(times_ms)
        if not any(same_times([time], [gone]) for gone in skipped)
    ]
    order = sorted(used, key=times_ms.__getitem__)
    steps = tuple(slice(None, None, math.ceil(size / _SAMPLES_PER_AXIS)) for size in images.shape[:-1])
    with np.errstate(all="ignore"):
        sample = np.abs(images[steps][..., order] * 1.0).reshape(-1, max(len(order), 1)).astype(np.float64)
        sample = sample[np.isfinite(sample).all(axis=1)]
        if len(sample) < _SAMPLES_PER_AXIS or len(order) < 2:
            return
        rises = np.diff(sample)
        noise = _STANDARD_ERRORS * rises.std(axis=0) / math.sqrt(len(sample))
        clear = rises.mean(axis=0) > np.maximum(_CLEAR_RISE * sample.mean(axis=0)[:-1], noise)
    for step in np.flatnonzero(clear):
        earlier, later = times_ms[order[step]], times_ms[order[step + 1]]
        if earlier == later:
            continue
        cause = f"the image at {later:g} ms is clearly brighter than the one at {earlier:g} ms"
        if refuse:
            raise InputError(
                f"tsl_ms: {cause}, so the times are not in the images' order, or the images differ in gain. "
                "Correct the order, or leave that image out with skip."
            )
        reading.warn(
            f"Signal should fall with time, but {cause}. Check the order of the times, or skip that one."
        )
        return
