"""The options that say what a coil may be driven with."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from scanside.options import Options, quoted, split_list

MOST_CHANNELS = 64
MOST_NUMBERS = 10_000
_LEAST_VALUE = 1e-40


def _check_limit(limit: float) -> float:
    if limit <= 0:
        raise ValueError("must be above 0. Give inf to lift it")
    if limit < _LEAST_VALUE:
        raise ValueError(f"is under {_LEAST_VALUE}. Check its unit")
    return limit


Limit = Annotated[float, AfterValidator(_check_limit)]


def split_ranges(value: Any, room: int = MOST_NUMBERS) -> Any:
    """`0-3, 6` as a list of at most `room` numbers."""
    if not isinstance(value, str):
        return split_list(value)
    numbers: list[int] = []
    for item in split_list(re.sub(" ?[-–] ?", "-", " ".join(value.split())).replace(",", " ")):
        if not (span := re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", item)):
            raise ValueError(f"{quoted(item)} is not a whole number or a range. Write them as 1-3, 6")
        first, last = int(span[1]), int(span[2] or span[1])
        if not 0 <= last - first < room - len(numbers):
            raise ValueError(f"the range {item} runs backwards or is too long. Write it as first-last")
        numbers += range(first, last + 1)
    return numbers


class LimitOptions(Options):
    max_power_ratio: Limit = 2.0
    """Most forward power, over the baseline's; inf lifts it."""
    max_sar_ratio: Limit = 1.0
    """Most peak local SAR, over the baseline's; inf lifts it. Applies when there are VOPs."""
    max_power: Limit | None = None
    """Most total forward power at the target: the sum of squared amplitudes, in the drive's unit squared."""
    max_amplitude: Annotated[tuple[Limit, ...], BeforeValidator(split_list), Field(min_length=1)] | None = (
        None
    )
    """Most amplitude at the target, in the drive's unit: one number, or one per channel."""
    max_local_sar: Limit | None = None
    """Most peak local SAR at the target, in the VOPs' unit times the drive's squared. Needs vops."""
    max_global_sar: Limit | None = None
    """Most global SAR at the target, in the matrix's unit times the drive's squared. Needs global_q."""
    channels_off: Annotated[tuple[int, ...], BeforeValidator(split_ranges)] = ()
    """Channels to leave at weight 0, counted from 1, as in `1-4, 7`."""

    @field_validator("channels_off")
    @classmethod
    def _check_channels(cls, channels: tuple[int, ...]) -> tuple[int, ...]:
        if any(channel < 1 for channel in channels):
            raise ValueError("channels are counted from 1. Give 1 for the first")
        return channels
