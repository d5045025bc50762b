"""Frames in order of position and acquisition, checked to be complete, on one grid."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scanside.errors import IncompleteError, InputError
from scanside.formats.dicom.frames import Frame
from scanside.volume import LPS_TO_RAS, Grid, spans_space

_SAME_SLICE_MM = 0.05
_SAME_COSINE = 1e-3
_OFF_GRID_VOXELS = 0.1

Vector = NDArray[np.float64]


@dataclass(frozen=True)
class Slices:
    """Frames on their grid."""

    grid: Grid
    frames: list[list[Frame]]
    """For each slice along the normal, its images in order."""

    @property
    def depth(self) -> int:
        """How many images each slice has."""
        return len(self.frames[0])


def arrange(
    frames: Sequence[Frame], order: Callable[[Frame], tuple[float, ...]], label: Callable[[Frame], str]
) -> Slices:
    """Every slice must have the same images. `label` tells an image's place among those of its slice."""
    part = frames[0].file.part
    _check_copies(part, frames)
    _check_planes(part, frames)
    across, down = np.reshape(frames[0].orientation, (2, 3))
    normal = np.cross(across, down)
    heights = np.array([frame.position for frame in frames]) @ normal
    ranks = np.argsort(heights, kind="stable")
    groups = np.split(ranks, np.flatnonzero(np.diff(heights[ranks]) > _SAME_SLICE_MM) + 1)
    slices = [sorted((frames[index] for index in group), key=order) for group in groups]
    _check_counts(part, slices, label)
    return Slices(_grid(part, slices, across, down, normal), slices)


def _check_copies(part: str, frames: Sequence[Frame]) -> None:
    seen: dict[tuple[str, int], Frame] = {}
    for frame in frames:
        if frame.uid and (first := seen.setdefault((frame.uid, frame.index), frame)) is not frame:
            raise InputError(
                f"{part}: {first.name} is duplicated in {frame.file.label}. Send each image once."
            )


def _check_planes(part: str, frames: Sequence[Frame]) -> None:
    planes = defaultdict(list)
    for frame in frames:
        if frame.is_mosaic:
            raise InputError(
                f"{part}: {frame.name} is a mosaic, with its slices in one picture. Convert the series with "
                "dcm2niix, and send the NIfTI files with their sidecars."
            )
        if (len(frame.position), len(frame.orientation), len(frame.spacing)) != (3, 6, 2):
            raise InputError(
                f"{part}: {frame.name} has no position, orientation or spacing. Export it again."
            )
        planes[frame.pixels.shape[1:], frame.spacing, frame.orientation].append(frame)
    usual, *others = (group[0] for group in sorted(planes.values(), key=len, reverse=True))
    for frame in others:
        if difference := plane_difference(frame, usual):
            raise InputError(
                f"{part}: mixed geometry: {frame.name} has another {difference} than {usual.name}. "
                "Send the images of one scan, or choose them with series."
            )


def plane_difference(one: Frame, other: Frame) -> str | None:
    """Which of size, pixel spacing and orientation differs between two frames. None if none does."""
    if one.pixels.shape[1:] != other.pixels.shape[1:]:
        return "size"
    if not all(math.isclose(*pair, rel_tol=1e-4) for pair in zip(one.spacing, other.spacing, strict=False)):
        return "pixel spacing"
    if any(
        abs(left - right) > _SAME_COSINE
        for left, right in zip(one.orientation, other.orientation, strict=False)
    ):
        return "orientation"
    return None


def _check_counts(part: str, slices: list[list[Frame]], label: Callable[[Frame], str]) -> None:
    counts = [Counter(map(label, frames)) for frames in slices]
    patterns = Counter(frozenset(count.items()) for count in counts)
    # The commonest pattern is taken for the right one, and of two as common, the fuller.
    usual = Counter(dict(max(patterns, key=lambda pattern: (patterns[pattern], sum(n for _, n in pattern)))))
    for number, (frames, count) in enumerate(zip(slices, counts, strict=True), 1):
        where = f"slice {number} of {len(slices)} has {len(frames)} images where others have {usual.total()}"
        if missing := usual - count:
            raise IncompleteError(
                f"{part}: an image is missing{next(iter(missing))}, or the geometry is mixed: {where}. "
                "Send the whole series."
            )
        for extra in count - usual:
            if extra not in usual:
                raise IncompleteError(f"{part}: images are missing{extra}: {where}. Send the whole series.")
            raise IncompleteError(
                f"{part}: an image is duplicated{extra}, or missing from the other slices: {where}. "
                "Send the whole series, each image once."
            )


def _grid(part: str, slices: list[list[Frame]], across: Vector, down: Vector, normal: Vector) -> Grid:
    first = slices[0][0]
    positions = np.array([[frame.position for frame in frames] for frames in slices])
    step = normal * (first.thickness if first.thickness > 0 else 1)
    if len(slices) > 1:
        step = (positions[-1, 0] - positions[0, 0]) / (len(slices) - 1)
    affine = np.eye(4)
    affine[:3] = np.column_stack([across * first.spacing[1], down * first.spacing[0], step, first.position])
    if not spans_space(affine) or abs(normal @ normal - 1) > 0.01:
        raise InputError(f"{part}: {first.name} has an impossible orientation or spacing. Export it again.")
    gaps = np.diff(positions[:, 0] @ normal)
    if len(gaps) and gaps.max() > (1 + _OFF_GRID_VOXELS) * gaps.min():
        raise IncompleteError(
            f"{part}: a slice is missing after slice {gaps.argmax() + 1}, or the slices are uneven: the gap "
            f"there is {gaps.max():.4g} mm, and elsewhere {gaps.min():.4g} mm. Send the whole of one even "
            "stack."
        )
    offsets = (positions - first.position) @ np.linalg.inv(affine[:3, :3]).T
    offsets[..., 2] -= np.arange(len(slices))[:, None]
    distances = np.abs(offsets).max(axis=-1)
    if distances.max() > _OFF_GRID_VOXELS:
        z, image = np.unravel_index(distances.argmax(), distances.shape)
        raise InputError(
            f"{part}: mixed geometry: {slices[z][image].name} is shifted against {first.name}. "
            "Send the images of one scan, or choose them with series."
        )
    return Grid((first.pixels.columns, first.pixels.rows, len(slices)), LPS_TO_RAS @ affine + 0.0)
