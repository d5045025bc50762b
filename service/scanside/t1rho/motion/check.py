"""The quick look that every fit gets: one Newton step from no motion, and whether such a step would matter.

It reads a few hundred patches in place, and compares each image with the reference and with the image before.
It only ever clears a series: one that it doubts goes to the registration, which decides.
"""

import numpy as np

from scanside.t1rho.motion.grid import Doubles, Grid, Integers
from scanside.t1rho.motion.patches import Image, Patches, choose_patches, readable
from scanside.t1rho.motion.similarity import LEAST_AGREEMENT, Match

# Patches chosen, and places tried.
_FINE_PATCHES = 750, 4000
_COARSE_PATCHES = 48, 200
_COARSE_DEPTH = 2
_FULL_RESOLUTION = np.ones(3, np.intp)
_LEAST_ERRORS = 2.0
"""A step of fewer standard errors would not be corrected, and so casts no doubt."""
NEGLIGIBLE_VOXELS = 0.065
"""Such a shift of all the later images changes a layer of cartilage two voxels thick by 2 to 3%."""
_ALWAYS_VOXELS = 0.3
"""From here on, a shift of any one image matters, since some tissue or model will depend on that image."""
_TYPICAL_DECAY = 2 / 3
"""A tissue's time constant, over the span of the times that would be chosen to measure it."""


def matters(voxels: Doubles, times_ms: Doubles) -> bool:
    """Whether the maps would change if the images at `times_ms[1:]` lay so many voxels from the first.

    To first order, a shift `d` of image `k` changes the fitted rate in proportion to `d w (t - mean(t))`,
    where the weight `w = exp(-2 t / T)` also weighs the mean. The shifts are averaged by those leverages.
    """
    elapsed = times_ms - times_ms[0]
    weights = np.exp(-2 * elapsed / (_TYPICAL_DECAY * max(elapsed) or 1))
    leverages = np.abs(weights * (elapsed - weights @ elapsed / sum(weights)))
    return bool(
        max(voxels) > _ALWAYS_VOXELS or voxels @ leverages[1:] > NEGLIGIBLE_VOXELS * sum(leverages) / 2
    )


def check(
    stack: Image, times_ms: Doubles, order: list[int], grid: Grid
) -> tuple[dict[int, Doubles], Patches] | None:
    """Looks at the images of `(x, y, z, n)` that `order` lists by rising time, the reference first.

    Returns None if they may have moved. Otherwise returns a rough move for each image in which one could be
    measured, and the patches on which it was.
    """

    stack = readable(stack)

    def look(strides: Integers, budget: tuple[int, int]) -> Match:
        level = stack[:: strides[0], :: strides[1], :: strides[2]]
        patches = choose_patches(level[..., order[0]], grid, strides, *budget)
        samples = patches.cut(level, order)
        fixed, moving = samples[0], samples[1:]
        return Match.of(patches, fixed, moving, patches.blanked(fixed, moving), chained=True)

    count, match = len(order) - 1, look(_FULL_RESOLUTION, _FINE_PATCHES)
    agreement = match.weakest_agreement
    measured = agreement > LEAST_AGREEMENT
    if any(measured & match.strays()):
        return None
    measured = measured[:count]
    if not all(measured):
        # A step sees only a voxel or two far. Anatomy whose edges miss the reference's may have gone further.
        missing = ~measured & np.isfinite(agreement[:count])
        if any(missing & match.both_show_anatomy()[:count]):
            return None
        coarse = look(grid.pyramid()[: _COARSE_DEPTH + 1][-1], _COARSE_PATCHES)
        if any(missing & coarse.both_show_anatomy()[:count]):
            return None

    match = match.first(count)
    steps = match.rigid_step() * measured[:, None]
    voxels = np.abs(steps)
    if matters(voxels.max(1), times_ms[order]):
        is_proven = (voxels > _LEAST_ERRORS * match.rigid_errors()) | (voxels > _ALWAYS_VOXELS)
        if matters((voxels * is_proven).max(1), times_ms[order]):
            return None
    moves = zip(order[1:], steps @ match.patches.modes.T, measured, strict=True)
    return {index: move for index, move, seen in moves if seen}, match.patches
