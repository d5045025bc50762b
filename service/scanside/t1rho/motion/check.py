"""The quick look that every fit gets: one Newton step from no motion, at two resolutions.

It reads a few hundred patches in place and compiles nothing. It only ever clears an image: one that it
doubts goes to the registration, which decides.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.t1rho.motion.grid import Grid, Integers
from scanside.t1rho.motion.match import Match, Template
from scanside.t1rho.motion.patches import blanked, choose_patches
from scanside.t1rho.motion.register import Motion

# Patches kept, and places tried.
_FINE_PATCHES = 240, 1200
_COARSE_PATCHES = 72, 288
_COARSE_DEPTH = 2
_DOUBTFUL_VOXELS = 0.3
_LEAST_AGREEMENT = 0.15


@dataclass(frozen=True)
class Check:
    motions: list[Motion | None]
    """Rough, and None where nothing could be measured."""
    doubtful: NDArray[np.bool_]


def check(images: NDArray[Any], reference: int, grid: Grid, near: Integers | None) -> Check:
    def look(strides: Integers, count: int, tries: int) -> Match:
        level = images[:: strides[0], :: strides[1], :: strides[2]]
        patches = choose_patches(level[..., reference], grid, strides, near, count, tries)
        samples = patches.cut(level)
        return Template(patches, samples[reference]).match(samples, blanked(samples[reference], samples))

    pyramid = grid.pyramid()[: _COARSE_DEPTH + 1]
    fine = look(pyramid[0], *_FINE_PATCHES)
    step = fine.rigid_step()
    doubtful = (step.length > _DOUBTFUL_VOXELS) | fine.has_stray_region()
    anatomy = fine.both_show_anatomy()
    if len(pyramid) > 1:
        coarse = look(pyramid[-1], *_COARSE_PATCHES)
        doubtful |= coarse.rigid_step().is_clear
        anatomy |= coarse.both_show_anatomy()

    # A step sees only a voxel or two far. Anatomy whose edges miss the reference's may have gone further.
    measured = fine.mean_agreement > _LEAST_AGREEMENT
    doubtful = np.where(measured, doubtful, anatomy & np.isfinite(fine.mean_agreement))
    moves = step.change @ fine.patches.modes.T
    motions = [
        Motion.of(move, fine.patches) if seen else None for move, seen in zip(moves, measured, strict=True)
    ]
    return Check(motions, doubtful)
