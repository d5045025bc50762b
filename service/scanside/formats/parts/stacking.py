"""One array, or one per time or channel, as a stack."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.limits import Reading
from scanside.formats.parts.components import combined, half_turn_of_rescale
from scanside.formats.parts.image_types import MAGNITUDE, PHASE, component_in
from scanside.formats.parts.lazy_images import LazyImages
from scanside.formats.parts.request_files import Found
from scanside.runtime.run import Run

MOST_IMAGES = 64

_COMPONENT_IN_NAME = re.compile(
    r"(?:part-|[_/]|^)(mag|ph|phase|real|imag|imaginary)(?=_[^/]*$|$)", re.IGNORECASE
)
_SMALLEST_IMAGE = 20


@dataclass(frozen=True)
class StackAxis:
    """The axis along which a job's images are stacked."""

    option: str
    """The option that names it."""
    noun: str
    """What it counts, in the plural."""
    position: int | None = None
    """Where the request says that it is."""
    count_is_checked: bool = False
    """Whether the job knows its length from elsewhere, so that a wrong axis would show."""


def by_component(arrays: Sequence[Found]) -> dict[str, list[Found]]:
    """The arrays by component: as the sidecars say, or else the names that BIDS and dcm2niix give."""
    named = [component_in(_COMPONENT_IN_NAME.findall(found.holder.stem)[::-1]) for found in arrays]
    groups = defaultdict(list)
    for found, by_name in zip(arrays, named, strict=True):
        image_type = found.holder.sidecar.get("ImageType")
        words = [str(word) for word in image_type[2:]] if isinstance(image_type, list) else []
        # A word that is in every name, as in `real_knee_1`, tells no two files apart.
        component = component_in(words) or (by_name if len(set(named)) > 1 else None)
        groups[component if component and found.array.dtype.kind != "c" else MAGNITUDE].append(found)
    return dict(groups)


def stack_components(
    part: str, groups: dict[str, list[Found]], axis: StackAxis, reading: Reading
) -> LazyImages:
    """One stack from the groups that `by_component` gives: complex where they allow it."""
    stacks = {name: _stack_of(part, group, axis, reading) for name, group in groups.items()}
    half_turn = half_turn_of_rescale(groups[PHASE][0].holder.intercept) if PHASE in groups else None
    return combined(part, stacks, half_turn, reading)


def _stack_of(part: str, arrays: Sequence[Found], axis: StackAxis, reading: Reading) -> LazyImages:
    if len(arrays) == 1:
        return _whole(part, arrays[0], axis)
    if axis.position is not None and any(len(found.array.shape) < 4 for found in arrays):
        raise InputError(
            f"{axis.option}: applies to a stack, and these files hold one image each. Leave it out."
        )
    pieces = [
        _whole(part, found, axis) if len(found.array.shape) > 3 else _single(part, found) for found in arrays
    ]
    first = pieces[0]
    for found, piece in zip(arrays, pieces, strict=True):
        if not first.grid.matches(piece.grid):
            raise InputError(
                f"{part}: mixed geometry: {found.holder.label} has another size or position than "
                f"{arrays[0].holder.label}. Send images of one scan, on one grid."
            )
    ends = np.cumsum([piece.count for piece in pieces]).tolist()
    dtype = np.result_type(*{piece.dtype for piece in pieces})
    reading.memory_bytes += math.prod(first.grid.shape) * ends[-1] * dtype.itemsize

    def load(run: Run) -> NDArray[Any]:
        stack = np.empty((*first.grid.shape, ends[-1]), dtype, order="F")

        def fill(index: int) -> None:
            piece, end = pieces[index], ends[index]
            stack[..., end - piece.count : end] = piece.load(run).reshape(*first.grid.shape, piece.count)

        run.map(fill, range(len(pieces)))
        return stack

    return LazyImages(first.kind, first.grid, ends[-1], dtype, load)


def _single(part: str, found: Found) -> LazyImages:
    holder, array = found
    if len(array.shape) < 2:
        raise InputError(
            f"{part}: {holder.label} is no image: its shape is {array.shape}. Send 2D or 3D images."
        )
    return LazyImages(
        holder.kind, holder.grid(array.shape), 1, array.dtype, lambda run: array.load()[..., None]
    )


def _whole(part: str, found: Found, axis: StackAxis) -> LazyImages:
    holder, array = found
    option, noun, given = axis.option, axis.noun, axis.position
    shape = array.shape
    if len(shape) not in (3, 4):
        listed = f" A list of voxels is (voxels, 1, {noun})." if len(shape) < 3 else ""
        raise InputError(f"{part}: has shape {shape}. Send (x, y, z, {noun}) or (x, y, {noun}).{listed}")
    if given is not None and not -len(shape) <= given < len(shape):
        raise InputError(f"{option}: the array has only {len(shape)} axes. Count them from 0.")
    if given is None and holder.grid(shape).voxel_mm is None and _may_come_first(axis, shape):
        raise InputError(
            f"{part}: has shape {shape}, so its {noun} may be on the first axis or the last. "
            f"Set {option} to 0 or -1."
        )
    position = (-1 if given is None else given) % len(shape)
    if shape[position] > MOST_IMAGES:
        raise InputError(
            f"{part}: has shape {shape}, which gives {shape[position]} {noun}; the most is {MOST_IMAGES}. "
            f"Put the {noun} on the last axis, or set {option}."
        )
    grid = holder.grid(shape[:position] + shape[position + 1 :])
    return LazyImages(
        holder.kind, grid, shape[position], array.dtype, lambda run: np.moveaxis(array.load(), position, -1)
    )


def _may_come_first(axis: StackAxis, shape: tuple[int, ...]) -> bool:
    """Many tools put channels first, and `(8, 64, 64)` would pass for 64 channels."""
    if axis.count_is_checked and shape[0] != shape[-1]:
        return False
    return 2 <= shape[0] <= MOST_IMAGES // 2 and min(shape[1:3]) >= max(_SMALLEST_IMAGE, 2 * shape[0] + 1)
