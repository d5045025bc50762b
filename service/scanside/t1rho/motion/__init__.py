"""Finds and corrects rigid motion between the images of a series."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scanside.runtime.run import Run
from scanside.t1rho.motion.grid import Grid
from scanside.t1rho.motion.measure import find_motion
from scanside.t1rho.motion.report import Findings
from scanside.t1rho.motion.resample import in_view, resample

Mode = Literal["auto", "rigid", "none"]


@dataclass(frozen=True)
class Alignment:
    images: NDArray[Any]
    """The array that was given, unless an image was corrected."""
    inside: NDArray[np.bool_] | None
    """The voxels that every image still holds; None if no image was corrected."""
    report: dict[str, Any]
    warnings: list[str]


def align(
    images: NDArray[Any],
    tsl_ms: ArrayLike,
    mode: Mode,
    run: Run,
    *,
    mask: NDArray[np.bool_] | None = None,
    voxel_mm: Sequence[float] | None = None,
    on_doubt: Callable[[], None] = lambda: None,
) -> Alignment:
    """Puts `(x, y, z, n)` or `(x, y, n)` images on the grid of the one with the shortest time.

    With a mask, the motion is that of the masked region and its surroundings. `on_doubt` is called as soon as
    the quick check has failed to clear an image.
    """
    stack = np.expand_dims(images, tuple(range(images.ndim - 1, 3)))
    sizes = np.ones(3)
    if voxel_mm is not None:
        sizes[: len(voxel_mm)] = voxel_mm
    has_geometry = voxel_mm is not None and bool(np.all((sizes > 0) & np.isfinite(sizes)))
    grid = Grid(np.array(stack.shape[:3]), sizes if has_geometry else np.ones(3))
    times = np.asarray(tsl_ms, float)
    findings = Findings(mode, grid, "mm" if has_geometry else "voxel", times.tolist(), int(times.argmin()))
    inside = None
    if mode != "none" and grid.dimensions:
        # Flat patches and voxels that are not finite give NaN along the way, and are then left out.
        with run.stage("motion"), np.errstate(all="ignore"):
            findings = find_motion(stack, findings, run, mask, on_doubt)
            if findings.corrected:
                stack, inside = _correct(stack, findings, run)
                images, inside = stack.reshape(images.shape), inside.reshape(images.shape[:-1])
                findings = replace(findings, voxels_outside=inside.size - int(np.count_nonzero(inside)))
    return Alignment(images, inside, findings.report(), findings.warnings())


def warm_up() -> None:
    """Compiles the kernels of the correction; the check has none."""
    x, y, z, n = np.ogrid[:32, :32, :2, :2]
    align(np.sin((x + n) / 2) * np.cos(y / 3) + z, [0, 1], "rigid", Run())


def _correct(stack: NDArray[Any], findings: Findings, run: Run) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    aligned = stack.astype(np.complex64 if np.iscomplexobj(stack) else np.float32)
    inside = np.ones(stack.shape[:3], bool)
    moves = {
        i: motion.move for i, motion in enumerate(findings.motions) if motion and i in findings.corrected
    }

    @np.errstate(all="ignore")
    def move_back(index: int) -> None:
        aligned[..., index] = resample(aligned[..., index], findings.grid, moves[index])

    run.map(move_back, findings.corrected)
    for move in moves.values():
        inside &= in_view(findings.grid, move)
    return aligned, inside
