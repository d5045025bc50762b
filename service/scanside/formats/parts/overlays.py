"""Masks, labels and other images that must lie on the main part's grid."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.arrays.lazy import LazyArray
from scanside.formats.limits import Reading
from scanside.formats.parts.lazy_images import LazyImages
from scanside.formats.parts.request_files import RequestFiles
from scanside.runtime.run import Run
from scanside.volume import Affine, Grid, resample

Loader = Callable[[Run], NDArray[Any]]

_MOSTLY_COVERED = 0.8
_RESCALE_ERROR = 0.01


def read_overlay(inputs: RequestFiles, part: str, target: Grid) -> Loader | None:
    """Loads the part in the shape of `target`, placed by its geometry where both have one."""
    image = _image(inputs, part, target)
    if image is None:
        return None
    if part in ("mask", "labels"):
        stored = image
        image = replace(image, load=lambda run: _whole_numbers(part, stored.load(run), inputs.reading))
    grid = image.grid
    if grid.affine is not None and target.affine is not None and not target.matches(grid):
        return _placed(inputs, part, image, grid.affine, target, target.affine)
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
        inputs.reading.warn(f"The images have no position, so {part} was laid on them voxel by voxel.")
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


def _image(inputs: RequestFiles, part: str, target: Grid) -> LazyImages | None:
    contents = inputs.sent(part)
    if contents is not None and contents.dicom and not contents.holders:
        from scanside.formats.dicom.frames import read_frames
        from scanside.formats.dicom.stack import single_volume

        return single_volume(read_frames(contents.dicom, None, inputs.reading), inputs.reading)

    def fits(array: LazyArray) -> bool:
        return array.dtype.kind != "c" and (*array.shape, 1)[:3] == target.shape3 and len(array.shape) < 4

    found = inputs.find(part, fits)
    if found is None:
        return None
    holder, array = found
    if len(array.shape) < 2 or math.prod(array.shape[3:]) > 1:
        raise InputError(
            f"{part}: has shape {array.shape}, but the images have {target.shape}. Send one that fits."
        )
    return LazyImages(holder.kind, holder.grid(array.shape[:3]), 1, array.dtype, lambda run: array.load())


def _placed(
    inputs: RequestFiles, part: str, image: LazyImages, source: Affine, target: Grid, affine: Affine
) -> Loader:
    shape = image.grid.shape3
    if shape != target.shape3 and np.allclose(source, affine, atol=1e-4):
        raise InputError(
            f"{part}: has the images' affine, but the shape {shape} where they have {target.shape3}. "
            "Send one that fits, or check the order of its axes."
        )
    if shape == target.shape3 and np.array_equal(source, np.eye(4)):
        raise InputError(
            f"{part}: has the identity as its affine, which the images do not. Save it with the header of "
            "the image that it was drawn on."
        )
    inputs.reading.memory_bytes += 3 * (math.prod(shape) + math.prod(target.shape)) * image.dtype.itemsize

    def load(run: Run) -> NDArray[Any]:
        values = image.load(run).reshape(shape)
        placed = resample(values, source, affine, target.shape3)
        before, after = _volume_mm3(values, source), _volume_mm3(placed, affine)
        if before and not after:
            raise InputError(
                f"{part}: by its position it lies outside the images. Send one drawn on this scan."
            )
        if after < _MOSTLY_COVERED * before:
            inputs.reading.warn(
                f"Placed by its position, only {after / before:.0%} of {part} lies on the images."
            )
        return placed.reshape(target.shape)

    return load


def _volume_mm3(values: NDArray[Any], affine: Affine) -> float:
    return float(np.count_nonzero((values != 0) & (values == values)) * abs(np.linalg.det(affine[:3, :3])))
