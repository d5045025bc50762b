"""Finds and corrects motion between the images of a series. docs/motion.md gives the method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy
from numpy.typing import ArrayLike

from scanside.runtime.run import Run
from scanside.t1rho.motion.check import check
from scanside.t1rho.motion.grid import Booleans, Grid
from scanside.t1rho.motion.patches import Image
from scanside.t1rho.motion.report import Findings, Report
from scanside.t1rho.motion.resample import resample
from scanside.t1rho.motion.series import Series
from scanside.t1rho.motion.transform import Transform
from scanside.t1rho.protocol import Protocol

Mode = Literal["auto", "rigid", "deformable", "none"]

_SURROUNDINGS_MM = 8.0
_ROUGH_ERROR_VOXELS = 0.3
"""A standard error. Tissue at a bone's border adds a bias, and the whole can be a voxel."""


@dataclass(frozen=True)
class Alignment:
    """A series on its reference's grid. The masks have the images' spatial shape."""

    images: Image
    """The array that was given, unless an image was corrected."""
    inside: Booleans | None
    """The voxels that every image still holds. None if no image was corrected."""
    misaligned: Booleans | None
    """The voxels in which motion is left. None if there are none."""
    report: Report
    warnings: list[str]


def align(
    images: Image,
    protocol: Protocol | ArrayLike,
    mode: Mode,
    run: Run,
    *,
    mask: Booleans | None = None,
    voxel_mm: Sequence[float] | None = None,
    excitations: Sequence[int] | None = None,
    on_doubt: Callable[[], None] = lambda: None,
) -> Alignment:
    """Puts `(x, y, z, n)` or `(x, y, n)` images on the grid of the first one with the shortest time.

    `mode="rigid"` follows the region of the `mask` and its surroundings, and the other modes the whole image.
    Images that have the same number in `excitations` are echoes of one excitation, and only move together.
    `protocol` may be just the spin-lock times. `on_doubt` is called as soon as the quick check has failed to
    clear the series, and only then is memory claimed from `run`.
    """
    stack = images[(..., *[None] * (4 - images.ndim), slice(None))]
    grid = Grid(stack.shape[:3], voxel_mm)
    if not isinstance(protocol, Protocol):
        protocol = Protocol(np.asarray(protocol, float))
    times = protocol.elapsed_ms
    groups = range(len(times)) if excitations is None else excitations
    first_echoes = {groups[index]: int(index) for index in times.argsort(kind="stable")[::-1]}
    findings = Findings(mode, grid, times.tolist(), int(times.argmin()), [first_echoes[g] for g in groups])
    inside = misaligned = None
    if mode != "none" and grid.dimensions and len(first_echoes) > 1:
        region = None if mask is None else mask.reshape(stack.shape[:3])
        # Flat patches and voxels that are not finite give NaN along the way, and are then left out.
        with run.stage("motion"), np.errstate(all="ignore"):
            misaligned = _measure(stack, findings, run, region, protocol, on_doubt)
            if findings.corrected:
                stack, inside = _correct(stack, findings, run)
                images, inside = stack.reshape(images.shape), inside.reshape(images.shape[:-1])
                findings.voxels_outside = inside.size - int(np.count_nonzero(inside))
    if misaligned is not None:
        misaligned = misaligned.reshape(images.shape[:-1])
        for limit in mask, inside:
            misaligned &= True if limit is None else limit
        findings.voxels_misaligned = int(np.count_nonzero(misaligned))
        if not findings.voxels_misaligned:
            misaligned, findings.misaligned = None, []
    return Alignment(images, inside, misaligned, findings.report(), findings.warnings())


def warm_up() -> None:
    """Compiles the kernels, and loads the libraries, of the check and of each kind of correction."""
    x, y, z, n = np.ogrid[:24, :24, :10, :3]
    moved = x + n * (y > 11)
    align(np.sin(moved / 2) * np.cos(y / 3) + np.cos(z) + 3 - n / 4, [0, 1, 2], "deformable", Run())


def _measure(
    stack: Image,
    findings: Findings,
    run: Run,
    mask: Booleans | None,
    protocol: Protocol,
    on_doubt: Callable[[], None],
) -> Booleans | None:
    """Fills in the findings, and returns the voxels that will stay misaligned, if any."""
    grid, mode, times = findings.grid, findings.mode, np.array(findings.tsl_ms)
    order = sorted(sorted(set(findings.leaders)), key=findings.tsl_ms.__getitem__)
    findings.transforms = {findings.reference: Transform(grid)}
    if mode == "auto" and (cleared := check(stack, times, order, grid)):
        moves, findings.patches = cleared
        findings.transforms |= {index: Transform(grid, move[None]) for index, move in moves.items()}
        return None

    on_doubt()
    within = None
    if mode == "rigid" and mask is not None and mask.any():
        reach = (_SURROUNDINGS_MM / grid.voxel_mm).astype(int) * grid.long_axes
        within = scipy.ndimage.maximum_filter(mask, 2 * reach + 1)
    series = Series(stack, protocol, order, grid, run, within)
    rigid = series.register()
    found = {index: each.transform for index, each in rigid.items()}
    kept = found
    if mode != "rigid":
        kept = {**series.beyond_rigid(found, series.proven(rigid), forced=mode == "deformable")}
    unmatched = [index for index in order[1:] if index not in found]
    at_rest = series.at_rest(unmatched, kept)
    findings.patches, findings.lost = series.patches, [index for index in unmatched if index not in at_rest]
    findings.transforms |= dict.fromkeys(at_rest, Transform(grid)) | found | kept
    findings.corrected = [index for index, leader in enumerate(findings.leaders) if leader in kept]
    findings.rough = [
        index
        for index in kept
        if kept[index] is found[index] and rigid[index].error_voxels > _ROUGH_ERROR_VOXELS
    ]
    findings.misaligned, voxels = series.misaligned(kept, findings.lost)
    return voxels


def _correct(stack: Image, findings: Findings, run: Run) -> tuple[Image, Booleans]:
    aligned = stack.astype(np.complex64 if np.iscomplexobj(stack) else np.float32)
    inside = np.ones(stack.shape[:3], bool)
    for index in findings.corrected:
        transform = findings.transforms[findings.leaders[index]]
        aligned[..., index], in_view = resample(aligned[..., index], transform, run)
        inside &= in_view
    return aligned, inside
