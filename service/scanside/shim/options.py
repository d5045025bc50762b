"""The options of a shim design."""

import re
from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from scanside.options import AnyCase, Integers
from scanside.ptx.options import MOST_NUMBERS, PtxOptions, read_ranges


def _split_groups(value: object) -> object:
    """`0-3; 4,6` or `[[0, 1, 2, 3], [4, 6]]` as lists of slices."""
    if not isinstance(value, str):
        return value
    groups: list[list[int]] = []
    room = MOST_NUMBERS
    for group in re.split(r"[\])]\s*,?\s*[\[(]|[;|\n]", value.strip().rstrip(";")):
        groups.append(read_ranges(group, room))
        room -= len(groups[-1])
    return groups


class ShimOptions(PtxOptions):
    """What to shim, for which objective, and by which method."""

    mode: Annotated[Literal["volume", "slice", "multislice"], AnyCase] = "volume"
    """`volume` gives one shim for all slices, `slice` one for each, and `multislice` one for each group of
    them."""
    multiband: Annotated[int, Field(ge=1)] | None = None
    """In mode `multislice`, how many evenly spaced slices share a shim. It is 2 unless `slice_groups` is
    given."""
    slice_groups: Annotated[tuple[Integers, ...], BeforeValidator(_split_groups)] | None = None
    """In mode `multislice`, the slices of each shim, counted from 0, as in `0-3; 4,6`. Adjacent slices are
    one band."""
    method: Annotated[Literal["hybrid", "cnn", "mls"], AnyCase] = "hybrid"
    """`hybrid` refines a neural network's proposals and other starts. `cnn` uses the network alone. `mls` is
    magnitude least squares from 100 random starts and the baseline."""
    objective: Annotated[
        Literal["uniform", "cov", "efficiency", "sar-efficiency", "worst-voxel"], AnyCase
    ] = "uniform"
    """`uniform` seeks a low CoV with no nulls, and `cov` a low CoV alone. `efficiency` seeks the most mean
    field for the power, and `sar-efficiency` the most for the peak local SAR. `worst-voxel` seeks the most in
    the weakest voxel for the power, as arterial labelling needs."""
    target: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The mean field wanted in each region, in the maps' unit times the drive's. By default the
    baseline's."""
    pulse_power_integral: Annotated[float, Field(ge=1e-6, le=1)] = 1.0
    """The pulse's mean square over its peak squared: 1 for a rectangle."""
    phase_only: bool = False
    """Give every channel in use the same magnitude, and design the phases alone."""
    tradeoff: Annotated[Literal["none", "power", "sar"], AnyCase] = "none"
    """`power` or `sar` adds a curve of the CoV against that limit, and `none` does not."""
    tradeoff_points: Annotated[int, Field(ge=2, le=32)] = 8
    """How many points that curve has."""

    @property
    def full_power_ms(self) -> float:
        """How long a rectangle of the same peak and energy as one shim's pulses lasts in a TR."""
        return self.rf_ms * self.pulse_power_integral

    def stated_target(self, field: float) -> tuple[str, float]:
        """Returns the option that set the target to this mean field, and its value."""
        return "target", field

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
        if self.tr_ms is None and self.pulse_power_integral != 1:
            raise ValueError("tr_ms: is needed for pulse_power_integral to have an effect. Give it too")
        grouping = [name for name in ("multiband", "slice_groups") if getattr(self, name) is not None]
        if len(grouping) == 2:
            raise ValueError("multiband: cannot be combined with slice_groups. Give one of them")
        if grouping and self.mode != "multislice":
            raise ValueError(f"{grouping[0]}: has no effect in mode {self.mode}. Set mode to multislice")
        if self.tradeoff != "none" and self.objective not in ("uniform", "cov"):
            raise ValueError("tradeoff: is a curve of CoV. Set objective to uniform or cov")
        return self
