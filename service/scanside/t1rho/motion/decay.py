"""A second opinion on a set of moves: whether it brings the voxels closer to an exponential decay.

The registration follows edges. Where thin layers of tissue fade at different rates, an edge seems to move
though nothing did, and following it makes the decays worse. This misfit only ever chooses between answers.
Minimising it would feign a steady drift, since measured decays are not quite exponential.
"""

from collections.abc import Sequence

import numpy as np

from scanside.t1rho.motion.grid import Doubles
from scanside.t1rho.motion.levels import sample
from scanside.t1rho.motion.patches import Patches, Samples

FEWEST_TIMES = 3
_NO_WORSE, _CLEARLY_BETTER = 0.0, 2.5
"""In standard errors."""
_RATES = np.geomspace(0.03, 30, 96)
"""Per span of the times."""


def decay_advantage(
    images: Sequence[Samples], tsl_ms: Doubles, patches: Patches, moves: Doubles, rivals: Doubles
) -> float:
    """By how many standard errors `moves` leave less misfit than `rivals`. Both are `(images, 6)`."""
    return _advantage(patches, *(_misfit(images, tsl_ms, patches, each) for each in (moves, rivals)))


def decays_confirm(
    images: Sequence[Samples], tsl_ms: Doubles, patches: Patches, moves: Doubles, doubted: Sequence[int]
) -> bool:
    """Whether the `doubted` images are in place: moving them a voxel spoils the decays, and never helps."""
    in_place = _misfit(images, tsl_ms, patches, moves)
    is_pinned = False
    for step in (np.eye(3, 6) * patches.grid.voxel_mm[:, None])[patches.grid.long_axes]:
        probe = np.isin(np.arange(len(images)), doubted)[:, None] * step
        rivals = (_misfit(images, tsl_ms, patches, moves + side) for side in (probe, -probe))
        advantage = min(_advantage(patches, in_place, rival) for rival in rivals)
        if advantage < _NO_WORSE:
            return False
        is_pinned |= advantage > _CLEARLY_BETTER
    return is_pinned


def _advantage(patches: Patches, misfit: Doubles, rival: Doubles) -> float:
    gains = np.log(rival / misfit)
    return patches.significance(gains[np.isfinite(gains)])


def _misfit(images: Sequence[Samples], tsl_ms: Doubles, patches: Patches, moves: Doubles) -> Doubles:
    """Per patch."""
    decays = np.exp(-_RATES[:, None] * (tsl_ms - tsl_ms.min()) / np.ptp(tsl_ms))
    decays /= np.linalg.norm(decays, axis=1, keepdims=True)
    # At a quarter of a voxel, the sampler smooths an unmoved image as much as it does the average moved one.
    nudge = np.append(patches.grid.voxel_mm * patches.grid.long_axes / 4, np.zeros(3))
    pairs = zip(images, moves + nudge, strict=True)
    signals = np.array([sample(image, patches, move)[::2, ::2, ::2] for image, move in pairs], float)
    signals = signals.reshape(len(images), -1, len(patches.corners))
    explained = np.abs(np.einsum("rn,nvp->rvp", decays, signals)).max(0) ** 2
    per_patch: Doubles = ((signals**2).sum(0) - explained).sum(0)
    return per_patch
