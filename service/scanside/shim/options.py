"""The options of a shim design."""

import re
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from scanside.options import AnyCase, Integers, Options, quoted, split_list

MOST_CHANNELS = 64
_MOST_NUMBERS = 10_000
_LEAST_VALUE = 1e-40


def _check_limit(limit: float) -> float:
    if limit <= 0:
        raise ValueError("must be above 0. Give inf to lift it")
    if limit < _LEAST_VALUE:
        raise ValueError(f"is under {_LEAST_VALUE}. Check its unit")
    return limit


Limit = Annotated[float, AfterValidator(_check_limit)]


def _split_ranges(value: Any, room: int = _MOST_NUMBERS) -> Any:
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


def _split_groups(value: Any) -> Any:
    """`0-3; 4,6` or `[[0, 1, 2, 3], [4, 6]]` as lists of slices."""
    if not isinstance(value, str):
        return value
    groups: list[list[int]] = []
    room = _MOST_NUMBERS
    for group in re.split(r"[\])]\s*,?\s*[\[(]|[;|\n]", value.strip().rstrip(";")):
        groups.append(_split_ranges(group, room))
        room -= len(groups[-1])
    return groups


class ShimOptions(Options):
    mode: Annotated[Literal["volume", "slice", "multislice"], AnyCase] = "volume"
    """One shim for the volume, one per slice that has voxels, or one per group of slices."""
    multiband: Annotated[int, Field(ge=1)] | None = None
    """With mode multislice: how many evenly spaced slices share a shim. 2 unless slice_groups is given."""
    slice_groups: Annotated[tuple[Integers, ...], BeforeValidator(_split_groups)] | None = None
    """With mode multislice: the slices of each shim, counted from 0, as in `0-3; 4,6`."""
    method: Annotated[Literal["hybrid", "cnn", "mls"], AnyCase] = "hybrid"
    """hybrid: network and other starts, refined. cnn: network alone. mls: 100 random starts plus CP."""
    objective: Annotated[Literal["uniform", "cov", "efficiency", "sar-efficiency"], AnyCase] = "uniform"
    """Low CoV with no nulls; CoV alone; most mean field for the power; most for the peak local SAR."""
    target: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The mean field wanted, in the maps' unit times the drive's. By default the baseline's."""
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
    phase_only: bool = False
    """Give every channel in use the same magnitude, and design the phases alone."""
    channels_off: Annotated[tuple[int, ...], BeforeValidator(_split_ranges)] = ()
    """Channels to leave at weight 0, counted from 1, as in `1-4, 7`."""
    tradeoff: Annotated[Literal["none", "power", "sar"], AnyCase] = "none"
    """Adds the curve of CoV against the power limit or the local SAR limit."""
    tradeoff_points: Annotated[int, Field(ge=2, le=32)] = 8
    """How many points that curve has."""

    def stated_target(self, field: float) -> tuple[str, float]:
        """The option that set the target to this mean field, and its value."""
        return "target", field

    @field_validator("channels_off")
    @classmethod
    def _check_channels(cls, channels: tuple[int, ...]) -> tuple[int, ...]:
        if any(channel < 1 for channel in channels):
            raise ValueError("channels are counted from 1. Give 1 for the first")
        return channels

    @field_validator("slice_groups")
    @classmethod
    def _check_groups(cls, groups: tuple[tuple[int, ...], ...] | None) -> tuple[tuple[int, ...], ...] | None:
        if groups is None:
            return None
        if not groups or not all(groups) or min(map(min, groups)) < 0:
            raise ValueError("each group needs slices, counted from 0. Write groups as 0-3; 4,6")
        index, uses = Counter(index for group in groups for index in group).most_common(1)[0]
        if uses > 1:
            raise ValueError(f"slice {index} is named more than once. Put it in one group")
        return groups

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        grouping = [name for name in ("multiband", "slice_groups") if getattr(self, name) is not None]
        if len(grouping) == 2:
            raise ValueError("multiband: cannot be combined with slice_groups. Give one of them")
        if grouping and self.mode != "multislice":
            raise ValueError(f"{grouping[0]}: has no effect in mode {self.mode}. Set mode to multislice")
        if self.tradeoff != "none" and self.objective not in ("uniform", "cov"):
            raise ValueError("tradeoff: is a curve of CoV. Set objective to uniform or cov")
        return self
