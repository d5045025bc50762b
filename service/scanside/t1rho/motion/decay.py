"""A second opinion on a set of moves: whether they bring the voxels closer to an exponential decay.

The registration sees edges. Where thin layers of tissue fade at different rates, an edge seems to move
though nothing did, and following it makes the decays worse.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.t1rho.motion.grid import Floats
from scanside.t1rho.motion.levels import sample
from scanside.t1rho.motion.patches import Patches, intensity

_RATES = 96
_FEWEST_TIMES = 3


def decays_better(
    stack: NDArray[Any], tsl_ms: Floats, patches: Patches, moves: Floats, rivals: Floats
) -> bool:
    """Whether `moves` leave less misfit than `rivals`, both `(images, 6)`. False if the times are too few."""
    if len(set(tsl_ms)) < _FEWEST_TIMES:
        return False
    # At a quarter of a voxel, the sampler smooths an unmoved image as much as it does the average moved one.
    nudge = np.append(patches.grid.voxel_mm * patches.grid.long_axes / 4, np.zeros(3))
    signals = np.empty((2, len(tsl_ms), *-(-patches.size // 2), len(patches.corners)), np.float32)
    for index, pair in enumerate(zip(moves, rivals, strict=True)):
        image = intensity(stack[..., index])
        signals[:, index] = [sample(image, patches, move + nudge)[::2, ::2, ::2] for move in pair]

    elapsed = (tsl_ms - tsl_ms.min()) / np.ptp(tsl_ms)
    decays = np.exp(-np.geomspace(0.03, 30, _RATES)[:, None] * elapsed)
    decays = (decays / np.linalg.norm(decays, axis=1, keepdims=True)).astype(np.float32)
    voxels = signals.reshape(2, len(tsl_ms), -1)
    explained = np.abs(np.einsum("rn,knv->krv", decays, voxels)).max(1) ** 2
    misfit, rival_misfit = np.einsum("knv,knv->kv", voxels, voxels) - explained
    return bool(np.nansum(rival_misfit - misfit, dtype=np.float64) > 0)
