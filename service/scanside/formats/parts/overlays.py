"""Masks, labels and other images that must lie on the main part's grid."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.arrays.lazy import LazyArray
from scanside.formats.limits import Reading
from scanside.formats.parts.gathering import PartFiles
from scanside.formats.parts.request_files import RequestFiles, frames_in
from scanside.formats.parts.series_choice import Exam
from scanside.runtime.run import Run
from scanside.volume import LPS_TO_RAS, Affine, Grid, resample

if TYPE_CHECKING:
    from scanside.formats.dicom.frames import Frame

Loader = Callable[[Run], NDArray[Any]]
"""Loads a part's values, within the request's run."""

_MOSTLY_COVERED = 0.8
_RESCALE_ERROR = 0.01


@dataclass(frozen=True)
class Overlay:
    """A part that is one volume, on the grid that it came on."""

    part: str
    grid: Grid
    dtype: np.dtype[Any]
    load: Loader
    """Gives `(x, y, z)` or `(x, y)`."""
    label_names: Mapping[int, str] = field(default_factory=dict)
    """As a segmentation's file gives them."""
    may_be_cropped: bool = False


def read_unplaced(
    inputs: RequestFiles, part: str, target: Grid, first_of_several: bool = False
) -> Overlay | None:
    """The part on its own grid, or None if it was not sent. Call it once, as it counts against the limits.

    `target` only helps to tell the part's variable from others. With `first_of_several`, a file with several
    volumes, such as the two echoes of a DESS, gives its first.
    """
    contents = inputs.sent(part)
    frames = _frames(contents, inputs.reading) if contents and not contents.holders else []
    if frames:
        from scanside.formats.dicom.stack import volumes_of

        stack = volumes_of(frames, inputs.reading)
        if stack.count > 1 and not first_of_several:
            raise InputError(f"{part}: has {stack.count} images at each slice. Send a single volume.")
        _check_patient(part, frames[0].facts.exam, inputs.exam)
        overlay = Overlay(part, stack.grid, stack.dtype, lambda run: stack.load(run)[..., 0])
    elif found := inputs.find(part, partial(_fits, target)):
        holder, array = found
        if len(array.shape) < 2 or (math.prod(array.shape[3:]) > 1 and not first_of_several):
            raise InputError(
                f"{part}: has shape {array.shape}, but the images have {target.shape}. Send one that fits."
            )
        _check_patient(part, holder.exam, inputs.exam)
        first: tuple[Any, ...] = (..., *[0] * len(array.shape[3:]))
        grid = holder.grid(array.shape[:3])
        overlay = Overlay(
            part,
            grid,
            array.dtype,
            lambda run: array.load()[first],
            holder.label_names,
            holder.is_segmentation,
        )
    else:
        return None
    if part not in ("mask", "labels"):
        return overlay
    return replace(overlay, load=lambda run: _whole_numbers(part, overlay.load(run), inputs.reading))


def placed(image: Overlay, target: Grid, reading: Reading) -> Loader:
    """Loads an overlay in the shape of `target`: by position, or voxel by voxel where one has none."""
    part, grid = image.part, image.grid
    if grid.affine is not None and target.affine is not None and not target.matches(grid):
        return _resampled(image, grid.affine, target, target.affine, reading)
    if grid.affine is None and grid.nominal_mm is not None and target.affine is not None:
        raise InputError(
            f"{part}: its header gives no position, so it cannot be placed on the images. Save it with the "
            "header of the image that it was drawn on."
        )
    if grid.shape3 != target.shape3:
        raise InputError(
            f"{part}: has shape {grid.shape}, but the images have {target.shape}. Send one that fits."
        )
    if grid.affine is not None and target.affine is None:
        reading.warn(f"The images have no position, so {part} was laid on them voxel by voxel.")
    return lambda run: image.load(run).reshape(target.shape)


def _whole_numbers(part: str, values: NDArray[Any], reading: Reading) -> NDArray[Any]:
    """A mask or labels without the fractions that a rescale, an interpolation or a network leaves."""
    if values.dtype.kind != "f":
        return values
    values = np.where(np.isnan(values), 0, values)
    with np.errstate(invalid="ignore"):
        rounded: NDArray[Any] = np.rint(values)
        if rounded.any() and np.abs(values - rounded).max() < _RESCALE_ERROR:
            return rounded
    if part == "mask" and rounded.min() == 0 and rounded.max() == 1:
        if dropped := np.count_nonzero(values) - np.count_nonzero(rounded):
            reading.warn(f"The mask holds fractions, and its {dropped:,} voxels up to 0.5 were left out.")
        return rounded
    return values


def _frames(contents: PartFiles, reading: Reading) -> "list[Frame]":
    """The part's MR images. A DICOM segmentation goes before them, and becomes one of its holders."""
    if contents.dicom:
        from scanside.formats.dicom import segmentation

        contents.holders += filter(None, (segmentation.read(file, reading) for file in contents.dicom))
    return [] if contents.holders else frames_in(contents, None, reading)


def _fits(target: Grid, array: LazyArray) -> bool:
    return array.dtype.kind != "c" and (*array.shape, 1)[:3] == target.shape3 and len(array.shape) < 4


def _check_patient(part: str, own: Exam | None, images: Exam | None) -> None:
    """Tools that write labels may change the patient's name, but they keep the frame of reference."""
    if (
        own
        and images
        and own.patient[0] != images.patient[0]
        and "" != own.frame_of_reference != images.frame_of_reference != ""
    ):
        raise InputError(
            f"{part}: has another patient ID and frame of reference than the images. "
            "Send one drawn on this scan."
        )


def _resampled(image: Overlay, source: Affine, target: Grid, affine: Affine, reading: Reading) -> Loader:
    part, shape = image.part, image.grid.shape3
    if image.grid.qform is not None or target.qform is not None:
        whose = "its" if target.qform is None else "the images'"
        raise InputError(
            f"{part}: cannot be placed, because {whose} qform and sform disagree, and tools differ in which "
            "they follow. Copy the right one over the other, as fslorient does. If it was drawn on these "
            "voxels, you may instead send it as a plain array."
        )
    if shape != target.shape3 and np.allclose(source, affine, atol=1e-4) and not image.may_be_cropped:
        raise InputError(
            f"{part}: has the images' affine, but the shape {shape} where they have {target.shape3}. "
            "Send one that fits, or check the order of its axes."
        )
    if shape == target.shape3 and any(np.array_equal(source, unset) for unset in (np.eye(4), LPS_TO_RAS)):
        raise InputError(
            f"{part}: has the identity as its affine, which the images do not. Save it with the header of "
            "the image that it was drawn on."
        )
    reading.memory_bytes += 3 * (math.prod(shape) + math.prod(target.shape)) * image.dtype.itemsize

    def load(run: Run) -> NDArray[Any]:
        values = image.load(run).reshape(shape)
        moved = resample(values, source, affine, target.shape3)
        before, after = _volume_mm3(values, source), _volume_mm3(moved, affine)
        if before and not after:
            raise InputError(
                f"{part}: by its position it lies outside the images. Send one drawn on this scan."
            )
        if after < _MOSTLY_COVERED * before:
            reading.warn(f"Placed by its position, only {after / before:.0%} of {part} lies on the images.")
        return moved.reshape(target.shape)

    return load


def _volume_mm3(values: NDArray[Any], affine: Affine) -> float:
    return float(np.count_nonzero((values != 0) & (values == values)) * abs(np.linalg.det(affine[:3, :3])))
