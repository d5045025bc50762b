"""One array, or one per time or channel, as a stack."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.files.folders import numbers_in
from scanside.formats.limits import Reading
from scanside.formats.parts.components import MAGNITUDE, PHASE, combined, component_in, half_turn_of_rescale
from scanside.formats.parts.lazy_images import LazyImages
from scanside.formats.parts.request_files import Found, RequestFiles
from scanside.runtime.run import Run

MOST_IMAGES = 64

_WORDS = {"b1": ("channel_axis", "channels"), "images": ("time_axis", "times")}
_COMPONENT_IN_NAME = re.compile(
    r"(?:part-|[_/]|^)(mag|ph|phase|real|imag|imaginary)(?=_[^/]*$|$)", re.IGNORECASE
)
_SMALLEST_IMAGE = 20


def by_component(arrays: Sequence[Found]) -> dict[str, list[Found]]:
    """As the sidecars say, or else the names that BIDS and dcm2niix give."""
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
    part: str, groups: dict[str, list[Found]], axis: int | None, inputs: RequestFiles
) -> LazyImages:
    stacks = {name: _stack_of(part, group, axis, inputs.reading) for name, group in groups.items()}
    half_turn = half_turn_of_rescale(groups[PHASE][0].holder.intercept) if PHASE in groups else None
    return combined(part, stacks, half_turn, inputs.reading)


def _stack_of(part: str, arrays: Sequence[Found], axis: int | None, reading: Reading) -> LazyImages:
    """`axis` is the stack's own axis in the arrays, where the request gives it."""
    if len(arrays) == 1:
        return _whole(part, arrays[0], axis)
    if axis is not None and any(len(found.array.shape) < 4 for found in arrays):
        raise InputError(
            f"{_WORDS[part][0]}: applies to a stack, and these files hold one image each. Leave it out."
        )
    pieces = [
        _whole(part, found, axis) if len(found.array.shape) > 3 else _single(part, found) for found in arrays
    ]
    first = pieces[0]
    if part == "b1":
        _check_one_channel_each(pieces, reading)
        _check_channel_order([found.holder.stem for found in arrays])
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


def _check_one_channel_each(pieces: Sequence[LazyImages], reading: Reading) -> None:
    """Two subjects' maps would pass for a coil of twice the channels."""
    if (most := max(piece.count for piece in pieces)) > 1:
        raise InputError(
            f"b1: there are {len(pieces)} files, with up to {most} channels each, so they look like separate "
            "scans. Send one scan, or one file per channel, or use --cohort."
        )
    first = pieces[0]
    if first.kind not in ("array", "NIfTI") and 1 < first.grid.shape3[2] <= MOST_IMAGES:
        reading.warn(
            f"The {len(pieces)} files were taken as one channel each, with {first.grid.shape3[2]} slices. If "
            "each holds a scan's channels instead, send one, or use --cohort."
        )


def _check_channel_order(names: Sequence[str]) -> None:
    """A shell lists `ch10` before `ch2`, and each weight would then drive another channel."""
    for column in numbers_in(names):
        if sorted(column) == [min(column) + step for step in range(len(column))]:
            if list(column) == sorted(column):
                return
            raise InputError(
                f"b1: by their names the channels come in the order {', '.join(f'{n:g}' for n in column)}. "
                "Send them in rising order, or send their folder."
            )


def _single(part: str, found: Found) -> LazyImages:
    holder, array = found
    if len(array.shape) < 2:
        raise InputError(
            f"{part}: {holder.label} is no image: its shape is {array.shape}. Send 2D or 3D images."
        )
    return LazyImages(
        holder.kind, holder.grid(array.shape), 1, array.dtype, lambda run: array.load()[..., None]
    )


def _whole(part: str, found: Found, axis: int | None) -> LazyImages:
    holder, array = found
    option, noun = _WORDS[part]
    shape = array.shape
    if len(shape) not in (3, 4):
        listed = f" A list of voxels is (voxels, 1, {noun})." if len(shape) < 3 else ""
        raise InputError(f"{part}: has shape {shape}. Send (x, y, z, {noun}) or (x, y, {noun}).{listed}")
    if axis is not None and not -len(shape) <= axis < len(shape):
        raise InputError(f"{option}: the array has only {len(shape)} axes. Count them from 0.")
    if axis is None and holder.grid(shape).voxel_mm is None and _may_come_first(part, shape):
        raise InputError(
            f"{part}: has shape {shape}, so its {noun} may be on the first axis or the last. "
            f"Set {option} to 0 or -1."
        )
    position = (-1 if axis is None else axis) % len(shape)
    if shape[position] > MOST_IMAGES:
        raise InputError(
            f"{part}: has shape {shape}, which gives {shape[position]} {noun}; the most is {MOST_IMAGES}. "
            f"Put the {noun} on the last axis, or set {option}."
        )
    grid = holder.grid(shape[:position] + shape[position + 1 :])
    return LazyImages(
        holder.kind, grid, shape[position], array.dtype, lambda run: np.moveaxis(array.load(), position, -1)
    )


def _may_come_first(part: str, shape: tuple[int, ...]) -> bool:
    """Many tools put channels first, and `(8, 64, 64)` would pass for 64 channels."""
    if part == "images" and shape[0] != shape[-1]:
        return False  # The count of times will tell.
    return 2 <= shape[0] <= MOST_IMAGES // 2 and min(shape[1:3]) >= max(_SMALLEST_IMAGE, 2 * shape[0] + 1)
