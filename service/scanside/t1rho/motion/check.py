"""The quick look that every fit gets: one Newton step from no motion.

It reads a few hundred patches in place and compiles nothing. It only ever clears an image: one that it
doubts goes to the registration, which decides.
"""

from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.t1rho.motion.grid import Grid, Integers
from scanside.t1rho.motion.match import LEAST_AGREEMENT, Match, Template
from scanside.t1rho.motion.patches import blanked, choose_patches
from scanside.t1rho.motion.register import Found, Motion

# Picks, and places tried.
_FIRST_PATCHES = 168, 720
_SECOND_PATCHES = 600, 3600
_COARSE_PATCHES = 48, 192
_COARSE_DEPTH = 2
_DOUBTFUL_VOXELS = 0.3


def check(images: NDArray[Any], reference: int, grid: Grid, near: Integers | None) -> tuple[Found, list[int]]:
    """A rough motion for each image but the reference (None if there is none to see), and those in doubt."""
    others = [index for index in range(images.shape[3]) if index != reference]
    rough, doubtful = _screen(images, reference, others, grid, near, _FIRST_PATCHES)
    if doubtful:
        # So few patches now and then doubt a still image, and more of them cost less than a registration.
        closer, doubtful = _screen(images, reference, doubtful, grid, near, _SECOND_PATCHES)
        rough |= closer
    return rough, doubtful


def _screen(
    images: NDArray[Any],
    reference: int,
    others: list[int],
    grid: Grid,
    near: Integers | None,
    budget: tuple[int, int],
) -> tuple[Found, list[int]]:
    def look(strides: Integers, count: int, tries: int) -> Match:
        level = images[:: strides[0], :: strides[1], :: strides[2]]
        patches = choose_patches(level[..., reference], grid, strides, near, count, tries)
        samples = patches.cut(level)
        fixed, moving = samples[reference], samples[others]
        return Template(patches, fixed).match(moving, blanked(fixed, moving))

    fine = look(np.ones(3, np.intp), *budget)
    step, agreement = fine.rigid_step(), fine.weakest_agreement
    measured = agreement > LEAST_AGREEMENT
    doubtful = (step.length > _DOUBTFUL_VOXELS) | fine.has_stray_region()
    if not measured.all():
        # A step sees only a voxel or two far. Anatomy whose edges miss the reference's may have gone further.
        anatomy = fine.both_show_anatomy()
        if not anatomy.all():
            anatomy |= look(grid.pyramid()[: _COARSE_DEPTH + 1][-1], *_COARSE_PATCHES).both_show_anatomy()
        doubtful = np.where(measured, doubtful, anatomy & np.isfinite(agreement))

    motions = Motion.of(step.change @ fine.patches.modes.T, fine.patches)
    rough = {
        index: motion if seen else None for index, motion, seen in zip(others, motions, measured, strict=True)
    }
    return rough, list(compress(others, doubtful))
