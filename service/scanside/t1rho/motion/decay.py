"""A second opinion on a correction: whether it brings the voxels closer to an exponential decay.

The registration follows edges. Where thin layers of tissue fade at different rates, an edge seems to move
though nothing did, and following it does the decays no good. This misfit only ever chooses between answers.
Minimising it would feign a steady drift, since measured decays are not quite exponential.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from scanside.t1rho.motion.grid import Doubles, Floats
from scanside.t1rho.motion.patches import Patches
from scanside.t1rho.motion.sampling import jitter, sample_patches
from scanside.t1rho.motion.transform import Transform
from scanside.t1rho.protocol import Protocol

_FEWEST_TIMES = 3
CLEARLY_BETTER = 2.5
"""In standard errors."""
_RATES = np.geomspace(0.03, 30, 96)
"""Per span of the times."""

Transforms = Mapping[int, Transform]
"""By the image's index. An image that has none stays where it is."""


def decay_groups(protocol: Protocol, among: Sequence[int]) -> list[list[int]]:
    """The sets of images, of those listed, that lie along one decay and have a time to spare.

    In each, only the spin-lock time varies, or only the T2 preparation.
    """
    tsl_ms = np.asarray(protocol.tsl_ms)
    te_ms, hz = (
        np.resize(0 if each is None else each, len(tsl_ms))
        for each in (protocol.t2_prep_ms, protocol.whole_hz)
    )
    alike = (hz == hz[:, None]) | (tsl_ms == 0)  # With no spin lock, its frequency does not matter.
    groups = {
        tuple(index for index in among if members[index])
        for column in (te_ms, tsl_ms)
        for members in alike & (column == column[:, None])
    }
    spare = [group for group in sorted(groups) if len(set((tsl_ms + te_ms)[list(group)])) >= _FEWEST_TIMES]
    return [list(group) for group in spare if not any(set(group) < set(other) for other in spare)]


class Gain(NamedTuple):
    """A fall of the misfit."""

    share: float
    """The mean over patches of the log of the misfits' ratio."""
    significance: float
    """The same in standard errors."""


@dataclass(frozen=True)
class Decays:
    """The voxels of some patches, through `(x, y, z)` images whose `groups` each decay over `times_ms`."""

    images: Mapping[int, Floats]
    """By index, the reference first."""
    times_ms: Doubles
    groups: Sequence[Sequence[int]]
    patches: Patches
    _sampled: dict[tuple[int, Transform | None], Floats] = field(default_factory=dict, init=False)

    def residuals(self, signals: Mapping[int, Floats], stride: int = 1) -> Doubles:
        """The sum of squares that the best `A exp(-t / T)` of each group leaves, in each of `(rows, voxels)`.

        `T` comes from a table, of which every `stride`-th entry is tried. Only images with `signals` count.
        """
        total = np.zeros(next(iter(signals.values())).shape)
        for group in self.groups:
            times_ms = self.times_ms[known := [index for index in group if index in signals]]
            if len(set(times_ms)) >= _FEWEST_TIMES:
                curves = np.exp(-_RATES[::stride, None] * (times_ms - times_ms.min()) / np.ptp(times_ms))
                curves /= np.linalg.norm(curves, axis=1, keepdims=True)
                for row, sums in enumerate(total):
                    values = np.array([signals[index][row] for index in known], float)
                    sums += (values**2).sum(0) - ((curves @ values) ** 2).max(0)
        return total

    def misfit(self, transforms: Transforms) -> tuple[Doubles, Doubles]:
        """Per patch, the sum of its voxels' `residuals`, and their signals' sum of squares."""
        signals = {index: self._signals(index, transforms.get(index)) for index in self.images}
        return self.residuals(signals).sum(0), np.square(list(signals.values()), dtype=float).sum((0, 1))

    def gains(self, transforms: Transforms, rivals: Transforms) -> Doubles:
        """Per patch, the log of the misfit that `rivals` leave over that of `transforms`. NaN if unknown."""
        gains: Doubles = np.log(self.misfit(rivals)[0] / self.misfit(transforms)[0])
        return np.where(np.isfinite(gains), gains, np.nan)

    def gain(self, transforms: Transforms, rivals: Transforms) -> Gain:
        """How much less misfit `transforms` leave than `rivals`."""
        gains = self.gains(transforms, rivals)
        gains = gains[np.isfinite(gains)]
        return Gain(float(gains.sum() / max(len(gains), 1)), self.patches.significance(gains))

    def confirm_at_rest(self, doubted: Sequence[int], others: Transforms) -> bool:
        """Whether the `doubted` images are in place: a voxel's shift spoils the decays, and never helps."""
        grid, advantages = self.patches.grid, []
        for step in (np.eye(3, 6) * grid.voxel_mm[:, None])[grid.long_axes]:
            probes = (dict.fromkeys(doubted, Transform(grid, side[None])) for side in (step, -step))
            advantages.append(min(self.gain(others, {**others, **probe}).significance for probe in probes))
        return min(advantages) >= 0 and max(advantages) > CLEARLY_BETTER

    def _signals(self, index: int, transform: Transform | None) -> Floats:
        """Every second voxel along each axis, since the sampler smooths: `(voxels, patches)`."""
        if (index, transform) not in self._sampled:
            moved = transform or Transform(self.patches.grid)
            samples = sample_patches(
                self.images[index], self.patches, moved, jitter(len(self.patches), moved.grid)
            )
            self._sampled[index, transform] = samples[::2, ::2, ::2].reshape(-1, len(self.patches))
        return self._sampled[index, transform]
