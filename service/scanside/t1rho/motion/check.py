"""The quick look that every fit gets: one Newton step from no motion, and whether such a step would matter.

It reads a few hundred patches in place and compiles nothing. It only ever clears a series: one that it
doubts goes to the registration, which decides.
"""

import numpy as np

from scanside.t1rho.motion.grid import Doubles, Grid, Integers
from scanside.t1rho.motion.patches import Image, Patches, blanked, choose_patches
from scanside.t1rho.motion.similarity import LEAST_AGREEMENT, Match, Template

# Patches chosen, and places tried.
_FINE_PATCHES = 750, 4000
_COARSE_PATCHES = 48, 200
_COARSE_DEPTH = 2
_NEGLIGIBLE_VOXELS = 0.065
"""Such a shift of all the later images changes a layer of cartilage two voxels thick by 2 to 3%."""
_ALWAYS_VOXELS = 0.3
"""From here on, a shift of any one image matters, since some tissue or model will depend on that image."""
_TYPICAL_DECAY = 2 / 3
"""A tissue's time constant, over the span of the times that would be chosen to measure it."""


def matters(voxels: Doubles, times_ms: Doubles) -> bool:
    """Whether the maps would change if the images at `times_ms` lay so many voxels from the reference.

    To first order, a shift `d` of image `k` changes the fitted rate in proportion to `d w (t - mean(t))`,
    where the weight `w = exp(-2 t / T)` also weighs the mean. The shifts are averaged by those leverages.
    """
    elapsed = (times_ms - times_ms.min()) / (np.ptp(times_ms) or 1)
    weights = np.exp(-2 * elapsed / _TYPICAL_DECAY)
    leverages = np.abs(weights * (elapsed - np.average(elapsed, weights=weights)))
    return bool(
        voxels.max() > _ALWAYS_VOXELS or voxels @ leverages > _NEGLIGIBLE_VOXELS * leverages.sum() / 2
    )


def check(
    stack: Image, times_ms: Doubles, order: list[int], grid: Grid
) -> tuple[dict[int, Doubles], Patches] | None:
    """Looks at the images of `(x, y, z, n)` that `order` lists, the reference first.

    Returns None if they may have moved. Otherwise returns a rough move for each image in which one could be
    measured, and the patches on which it was.
    """

    def look(strides: Integers, budget: tuple[int, int]) -> Match:
        level = stack[:: strides[0], :: strides[1], :: strides[2]]
        patches = choose_patches(level[..., order[0]], grid, strides, *budget)
        samples = patches.cut(level)
        fixed, moving = samples[order[0]], samples[order[1:]]
        return Template(patches, fixed).match(moving, blanked(fixed, moving))

    match = look(np.ones(3, np.intp), _FINE_PATCHES)
    steps, agreement = match.rigid_step(), match.weakest_agreement
    measured = agreement > LEAST_AGREEMENT
    doubtful = measured & match.has_stray_region()
    if not measured.all():
        # A step sees only a voxel or two far. Anatomy whose edges miss the reference's may have gone further.
        anatomy = match.both_show_anatomy()
        if not anatomy.all():
            anatomy |= look(grid.pyramid()[: _COARSE_DEPTH + 1][-1], _COARSE_PATCHES).both_show_anatomy()
        doubtful |= ~measured & anatomy & np.isfinite(agreement)
    if doubtful.any() or matters(np.append(0, np.abs(steps).max(1) * measured), times_ms[order]):
        return None
    moves = zip(order[1:], steps @ match.patches.modes.T, measured, strict=True)
    return {index: move for index, move, seen in moves if seen}, match.patches
