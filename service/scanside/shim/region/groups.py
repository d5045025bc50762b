"""Which slices share a shim."""

from itertools import pairwise
from typing import NamedTuple

from scanside.errors import InputError
from scanside.shim.options import ShimOptions
from scanside.wording import join_ranges


class Group(NamedTuple):
    """The slices that one pulse excites, with or without voxels of the mask."""

    slices: list[int]
    bands: int = 1
    """How many bands the pulse has."""


def group_slices(options: ShimOptions, count: int) -> list[Group]:
    """Returns the groups of maps with `count` slices. In `slice_groups`, adjacent slices are one band."""
    if options.mode == "volume":
        return [Group(list(range(count)))]
    if options.slice_groups is not None:
        if (last := max(map(max, options.slice_groups))) >= count:
            raise InputError(
                f"slice_groups: names slice {last}, but the maps have {count}. Count slices from 0."
            )
        rising = map(sorted, options.slice_groups)
        return [Group(group, 1 + sum(b - a > 1 for a, b in pairwise(group))) for group in rising]
    bands = 1 if options.mode == "slice" else options.multiband or 2
    if bands > count:
        raise InputError(
            f"multiband: is {bands}, but the maps' slice count is {count}. Lower it, or use mode slice."
        )
    spacing = -(-count // bands)
    if bands * spacing - count >= spacing:
        raise InputError(
            f"multiband: is {bands}, but evenly spaced groups of the maps' {count} slices have at most "
            f"{-(-count // spacing)}. Give a number that divides {count}, or slice_groups."
        )
    return [Group([*range(first, count, spacing)], -((first - count) // spacing)) for first in range(spacing)]


def name_slices(slices: list[int]) -> str:
    """Returns rising slice numbers for a message, as `slices 0 to 6, 8`."""
    return f"slice{'s' * (len(slices) > 1)} {join_ranges(slices, ' to ')}"
