"""Carries a mask and labels to the images, by registering the scan on which they were drawn."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from scanside.errors import InputError
from scanside.runtime.run import Run
from scanside.t1rho.motion.bones import MOST_JOINTS, add_bone
from scanside.t1rho.motion.grid import FEWEST_VOXELS, Doubles, Floats, Grid, Integers, Lattice, slabs
from scanside.t1rho.motion.memory import matching_bytes
from scanside.t1rho.motion.patches import Image, intensity
from scanside.t1rho.motion.pyramid import Reference, Stage
from scanside.t1rho.motion.report import Report, describe
from scanside.t1rho.motion.rigid import coarse_to_fine, determined_directions, polish
from scanside.t1rho.motion.sampling import sample_points
from scanside.t1rho.motion.transform import Transform, mapped
from scanside.volume import Affine

_CLEAR = 2.5
"""In standard errors."""
_CLEAR_AGREEMENT = 0.6
_LEAST_COINCIDING = 0.2
"""A DESS scan of the same knee gives 0.3, and a mirrored, scaled or misplaced one up to 0.15."""
_FEWEST_PATCHES = 60
_LEAST_BONE_GAIN = 0.015
"""The share of the information that one more bone must add."""
_SEARCH_CELLS = 48
"""Across the images, in the search for a scan that its header misplaces."""
_SEARCH_STARTS = 3
_JOINT_OFFSETS = np.arange(-8, 9, 2)
_OFFSET_COST = 0.003
"""Per voxel of offset, as a share of the labelled voxels."""
_MOSTLY_COVERED = 0.8
_STRAY_SHARE = 0.25
_SCAN_BYTES = 16
_IMAGE_BYTES = 24
"""Per voxel: float32 copies, their pyramids, and the last placement's."""


@dataclass(frozen=True)
class Scan:
    """A 3D array, and the affine from its voxels' indices to RAS millimetres, if it has a position."""

    values: Image
    affine: Affine | None


@dataclass(frozen=True)
class Carried:
    """Overlays on the images' grid, with the summary's `motion.anatomy` and the warnings."""

    overlays: dict[str, Image]
    report: Report
    warnings: list[str]


def carry_overlays(
    anatomy: Scan, overlays: Mapping[str, Scan], image: Scan, voxel_mm: Sequence[float] | None, run: Run
) -> Carried:
    """Registers `anatomy` to the series' reference `image`, and moves the `overlays` drawn on it alike.

    The scan may have any contrast and grid. It moves rigidly, and bone by bone where those lie differently.
    Raises `InputError` if no registration is clearly right.
    """
    grid = Grid(image.values.shape, voxel_mm)
    if not grid.dimensions:
        raise InputError(f"anatomy: registering it takes images of {FEWEST_VOXELS} voxels along two axes.")
    to_anatomy = _index_map("anatomy", image, anatomy)
    to_overlays = {
        name: _index_map(name, anatomy, overlay) @ to_anatomy for name, overlay in overlays.items()
    }
    with run.stage("anatomy"), np.errstate(all="ignore"):
        reference = Reference(intensity(image.values), grid, run)
        placement, stages, transform = _register(
            reference, _smoothed(anatomy.values, to_anatomy), to_anatomy, run
        )
        if transform.joints and "labels" in overlays:
            transform = _between_labels(
                transform, overlays["labels"].values, to_overlays["labels"] @ placement, run
            )
        match = stages[-1].match(transform)
        carried = {
            name: _carry(overlay.values, to_overlays[name] @ placement, transform, grid.lattice(), run)
            for name, overlay in overlays.items()
        }
        patches = match.patches
        moves = [grid.move_of(placement @ _matrix(grid, move)) for move in transform.moves]
        (report,) = describe([Transform(grid, np.array(moves), transform.joints)], patches)
        agreement = round(_coinciding(stages[-2], transform), 3)
        strays = match.misaligned(patches.regions, 1.0).mean()

    warnings = []
    for name, values in carried.items():
        size = abs(np.linalg.det(to_overlays[name]))
        drawn, kept = np.count_nonzero(overlays[name].values), size * np.count_nonzero(values)
        if drawn and not kept:
            raise InputError(f"{name}: once registered, it lies outside the images. Send one within them.")
        if kept < _MOSTLY_COVERED * drawn:
            warnings.append(f"Once registered, only {kept / drawn:.0%} of {name} lies on the images.")
    if strays > _STRAY_SHARE:
        warnings.append(
            f"After its registration, {strays:.0%} of anatomy still misses the images: the tissue "
            "has changed its shape. Look at the outlines before you trust the regions."
        )
    if grid.dimensions == 2 and min(anatomy.values.shape) > 1:
        warnings.append(
            f"With fewer than {FEWEST_VOXELS} slices, anatomy was registered in the images' plane only."
        )
    return Carried(carried, report | {"unit": grid.unit, "agreement": agreement}, warnings)


def working_bytes(scan_shape: Sequence[int], image_shape: Sequence[int]) -> int:
    """About the most memory that `carry_overlays` takes, beside the arrays that it is given and returns."""
    voxels = math.prod(image_shape)
    return (
        _SCAN_BYTES * math.prod(scan_shape)
        + _IMAGE_BYTES * voxels
        + matching_bytes(voxels, 1, 1, with_bones=True)
    )


def _index_map(part: str, source: Scan, target: Scan) -> Affine:
    """From the indices of `source` to those of `target`, by the headers."""
    if source.affine is not None and target.affine is not None:
        return np.asarray(np.linalg.solve(target.affine, source.affine), float)
    if source.values.shape != target.values.shape:
        other = "the images" if part == "anatomy" else "anatomy"
        raise InputError(
            f"{part}: has shape {target.values.shape}, against {source.values.shape} for {other}, and "
            "without a position for both it cannot be placed. Send files with headers, or one grid."
        )
    return np.eye(4)


def _smoothed(values: Image, to_anatomy: Affine) -> Floats:
    """The scan without the detail that the images' voxels are too large to hold."""
    footprint = np.linalg.norm(to_anatomy[:3, :3], axis=1)
    sigmas = np.sqrt(
        np.maximum(footprint**2 - 1, 0) / 12
    )  # The variance of a box, less that of its own voxel.
    return np.asarray(scipy.ndimage.gaussian_filter(intensity(values), sigmas))


def _register(
    reference: Reference, scan: Floats, to_anatomy: Affine, run: Run
) -> tuple[Affine, list[Stage], Transform]:
    """The scan's rigid placement, in the images' indices, its stages once so placed, and what remains."""
    grid = reference.grid

    def stages_at(placement: Affine) -> list[Stage]:
        return reference.stages(_on_lattice(scan, to_anatomy @ placement, grid.lattice(), run))

    def starts() -> Iterator[Affine]:
        yield np.eye(4)
        yield from _search(reference, scan, to_anatomy, run)

    at_rest = Transform(grid)
    for start in starts():
        rough = coarse_to_fine(stages_at(start)[:-1], at_rest, at_rest)
        # Placed anew, the scan fills the images' view again, and its patches no longer need to turn.
        placement = start @ _matrix(grid, rough.moves[0])
        stages = stages_at(placement)
        transform = polish(stages[-1], coarse_to_fine(stages[-3:-1], at_rest, at_rest))
        if _coinciding(stages[-2], transform) > _LEAST_COINCIDING / 2:
            transform = _with_bones(reference, stages, transform, run)
            is_determined = determined_directions(stages[-1], transform, _CLEAR)[1].all()
            if is_determined and _coinciding(stages[-2], transform) > _LEAST_COINCIDING:
                return placement, stages, transform
    raise InputError(
        "anatomy: no position of it clearly matches the images, so the mask and labels cannot follow it. "
        "Check that it shows the same part of the same subject, or draw them on the images' first time."
    )


def _with_bones(reference: Reference, stages: list[Stage], transform: Transform, run: Run) -> Transform:
    for _ in range(MOST_JOINTS):
        jointed = add_bone(reference.image, {0: stages}, {0: transform}, None, run)[0]
        match, rival = stages[-1].match(jointed), stages[-1].match(transform)
        share = match.gains(rival).sum() / match.information.sum()
        if not (share > _LEAST_BONE_GAIN and match.advantage(rival) > _CLEAR):
            break
        transform = jointed
    return transform


def _coinciding(stage: Stage, transform: Transform) -> float:
    """The share of the reference's edges that the scan clearly has in the same place, in either contrast."""
    match = stage.match(transform)
    shown = (match.information[0] != 0) & match.smooth
    hits = np.count_nonzero(np.abs(match.agreement[0, shown]) > _CLEAR_AGREEMENT)
    return int(hits) / max(int(shown.sum()), _FEWEST_PATCHES)


def _search(reference: Reference, scan: Floats, to_anatomy: Affine, run: Run) -> list[Affine]:
    """Placements for a scan whose header says little: the shifts at which coarse edges correlate best."""
    grid = reference.grid
    cell_mm = (grid.shape * grid.voxel_mm).max() / _SEARCH_CELLS
    strides = np.where(grid.long_axes, np.maximum(cell_mm / grid.voxel_mm, 1), 1)
    corners = np.array(list(itertools.product(*((0, count - 1) for count in scan.shape), (1,))))
    box = np.linalg.solve(to_anatomy, corners.T)[:3]
    own = tuple(np.arange(0, count, stride) for count, stride in zip(grid.shape, strides, strict=True))
    whole = tuple(
        np.arange(ends.min(), ends.max(), stride)[: 4 * _SEARCH_CELLS] if moves else nodes
        for ends, stride, moves, nodes in zip(box, strides, grid.long_axes, own, strict=True)
    )
    if not all(map(len, whole)):
        return []

    def edges(values: Floats, index_map: Affine, lattice: Lattice) -> Doubles:
        coarse = _on_lattice(_smoothed(values, index_map * [*strides, 1]), index_map, lattice, run)
        strength = np.sqrt(
            scipy.ndimage.gaussian_gradient_magnitude(coarse, 0.6, axes=np.flatnonzero(grid.long_axes))
        )
        strength = np.nan_to_num(strength - np.nanmean(strength))
        return np.asarray(strength - scipy.ndimage.gaussian_filter(strength, 3.0 * grid.long_axes), float)

    fixed = edges(reference.image, np.eye(4), own)
    scores = scipy.signal.correlate(edges(scan, to_anatomy, whole), fixed, method="fft")
    peaks = np.argwhere(scores == scipy.ndimage.maximum_filter(scores, 5))
    placements = []
    for peak in peaks[np.argsort(-scores[tuple(peaks.T)])[:_SEARCH_STARTS]]:
        placement = np.eye(4)
        placement[:3, 3] = (
            [nodes[0] for nodes in whole] + (peak - fixed.shape + 1) * strides
        ) * grid.long_axes
        placements.append(placement)
    return placements


def _matrix(grid: Grid, move: Doubles) -> Affine:
    return np.eye(4) + np.eye(4, 3) @ grid.affines(move)


def _on_lattice(scan: Floats, index_map: Affine, lattice: Lattice, run: Run) -> Floats:
    """The scan at the mapped nodes, and NaN beyond its edges."""
    x, y, z = lattice
    placed = np.empty(tuple(map(len, lattice)), np.float32)
    padded = np.pad(scan, 1, mode="edge")  # For the taps of the outermost voxels.

    def place(slab: slice) -> None:
        points = mapped(index_map[:3], np.reshape(np.meshgrid(x[slab], y, z, indexing="ij"), (3, -1)))
        placed[slab] = sample_points(padded, points + 1).reshape(-1, len(y), len(z))

    run.map(place, slabs(placed.shape))
    return placed


def _carry(values: Image, index_map: Affine, transform: Transform, lattice: Lattice, run: Run) -> Image:
    """The overlay's nearest value to each node of a lattice on the images, and 0 beyond its edges."""
    x, y, z = lattice
    carried = np.zeros(tuple(map(len, lattice)), values.dtype)

    def carry(slab: slice) -> None:
        points = np.stack(np.meshgrid(x[slab], y, z, indexing="ij")) + transform.displacement((x[slab], y, z))
        nearest = np.floor(mapped(index_map[:3], points.reshape(3, -1)) + 0.5).astype(np.intp)
        within = ((nearest >= 0) & (nearest < np.array(values.shape)[:, None])).all(0)
        carried[slab].reshape(-1)[within] = values[tuple(nearest[:, within])]

    run.map(carry, slabs(carried.shape))
    return carried


def _between_labels(transform: Transform, labels: Image, index_map: Affine, run: Run) -> Transform:
    """Moves each joint by the few voxels that best keep the labels' sizes.

    The contrasts may leave it unclear on which side of a joint a cartilage lies. On the wrong one, part of
    its label would drop into the gap, or appear twice.
    """
    numbers = np.unique(labels[labels != 0])

    def sizes(way: Transform, lattice: Lattice) -> Integers:
        carried = _carry(labels, index_map, way, lattice, run)
        return np.bincount(np.searchsorted(numbers, carried[carried != 0]), minlength=len(numbers))

    for place, joint in enumerate(transform.joints):
        whole = np.mean(
            [sizes(Transform(transform.grid, move[None]), joint.lattice) for move in transform.moves], 0
        )
        before, after = transform.joints[:place], transform.joints[place + 1 :]
        ways = [
            replace(transform, joints=(*before, replace(joint, heights=joint.heights + offset), *after))
            for offset in _JOINT_OFFSETS
        ]
        changes = np.array([np.abs(sizes(way, joint.lattice) - whole).sum() for way in ways])
        transform = ways[np.argmin(changes + _OFFSET_COST * whole.sum() * np.abs(_JOINT_OFFSETS))]
    return transform
