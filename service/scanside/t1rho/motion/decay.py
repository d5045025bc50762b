"""A second opinion on a correction: whether it brings the voxels closer to an exponential decay.

The registration follows edges. Where thin layers of tissue fade at different rates, an edge seems to move
though nothing did, and following it does the decays no good. Minimising this misfit over every image's move
would feign a steady drift, since measured decays are not quite exponential. So it chooses between answers,
and places only a single step.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from scanside.runtime.kernels import kernel
from scanside.runtime.simd.lanes import LANES, as_lanes, broadcast, keep_loops_plain, larger
from scanside.t1rho.motion.grid import Doubles, Floats, Grid
from scanside.t1rho.motion.patches import Patches
from scanside.t1rho.motion.sampling import jitter, sample_patches
from scanside.t1rho.motion.transform import Transform
from scanside.t1rho.protocol import Protocol

_FEWEST_TIMES = 3
CLEARLY_BETTER = 2.5
"""In standard errors."""
_RATES = np.geomspace(0.03, 30, 96)
"""Per span of the times. They are tried four at a time."""
_NUDGE_VOXELS = 0.4
"""Of the finest voxel size, along any axis."""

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
    _misfits: dict[tuple[Transform | None, ...], Floats] = field(default_factory=dict, init=False)

    def residuals(self, signals: Mapping[int, Floats], stride: int = 1) -> Floats:
        """The sum of squares that the best `A exp(-t / T)` of each group leaves, in each of `(..., LANES)`.

        `T` comes from a table, of which every `stride`-th entry is tried. Only images with `signals` count.
        """
        total = np.zeros_like(next(iter(signals.values())))
        for group in self.groups:
            times_ms = self.times_ms[known := [index for index in group if index in signals]]
            if len(set(times_ms)) >= _FEWEST_TIMES:
                curves = np.exp(-_RATES[::stride, None] * (times_ms - times_ms.min()) / np.ptp(times_ms))
                curves /= np.linalg.norm(curves, axis=1, keepdims=True)
                values = np.array([signals[index].reshape(-1, LANES) for index in known])
                _add_residuals(values, curves.astype(np.float32), total.reshape(-1, LANES))
        return total

    def misfit(self, transforms: Transforms) -> Floats:
        """Per patch, the sum of its voxels' `residuals`."""
        key = tuple(map(transforms.get, self.images))
        if key not in self._misfits:
            self._misfits[key] = self._per_patch(self.residuals(self._signals(transforms)))
        return self._misfits[key]

    def energy(self, transforms: Transforms) -> Floats:
        """Per patch, the sum of its signals' squares."""
        return self._per_patch(np.square(list(self._signals(transforms).values())).sum(0))

    def gains(self, transforms: Transforms, rivals: Transforms) -> Floats:
        """Per patch, the log of the misfit that `rivals` leave over that of `transforms`. NaN if unknown."""
        gains = np.log(self.misfit(rivals) / self.misfit(transforms))
        return np.where(np.isfinite(gains), gains, np.nan)

    def nudged_gains(self, transforms: Transforms, movable: Sequence[int]) -> Floats:
        """`(nudges, patches)`: the `gains` if the subject had moved a little more, from some image on.

        The nudges go each way along each axis, and start at each of the `movable` images in turn.
        """
        grid, gains = self.patches.grid, []
        for step in (*_nudges(grid), *-_nudges(grid)):
            nudged = dict(transforms)
            for index in sorted(movable, reverse=True):
                own = transforms.get(index, Transform(grid))
                nudged[index] = replace(own, moves=own.moves + step)
                gains.append(self.gains(nudged, transforms))
        return np.nan_to_num(np.array(gains))

    def single_step(self, moves: Mapping[int, Doubles]) -> dict[int, Doubles]:
        """The history nearest to rigid `moves`, in the order of acquisition, that has only one step.

        The decays say before which image it came, and mend its shift by up to a few nudges. They can see a
        step, though not a drift.
        """
        grid = self.patches.grid

        def cost(moved: Sequence[int], move: Doubles) -> float:
            gains = self.gains(dict.fromkeys(moved, Transform(grid, move[None])), {})
            return -float(np.nansum(gains))

        def mended(moved: list[int]) -> tuple[float, list[int], Doubles]:
            move = moves[moved[0]]
            for nudge in (*_nudges(grid), *_nudges(grid)):
                behind, here, ahead = (cost(moved, move + side * nudge) for side in (-1, 0, 1))
                curvature = max(ahead + behind - 2 * here, abs(ahead - behind) / 2, 1e-9)
                move = move - nudge * (ahead - behind) / (2 * curvature)
            return cost(moved, move), moved, move

        order = list(moves)
        tails = sorted((order[start:] for start in range(len(order))), key=lambda t: cost(t, moves[t[0]]))
        _, moved, move = min(map(mended, tails[:2]), key=lambda each: each[0])
        return {index: move * (index in moved) for index in order}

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

    def _signals(self, transforms: Transforms) -> dict[int, Floats]:
        """Every second voxel along each axis, since the sampler smooths: `(blocks, x, y, z, LANES)`."""
        patches, keys = self.patches, [(index, transforms.get(index)) for index in self.images]
        for index, transform in set(keys) - self._sampled.keys():
            nudge = jitter(patches.count, patches.grid)
            samples = sample_patches(self.images[index], patches, transform or Transform(patches.grid), nudge)
            self._sampled[index, transform] = samples[:, ::2, ::2, ::2].copy()
        return {key[0]: self._sampled[key] for key in keys}

    def _per_patch(self, values: Floats) -> Floats:
        return np.asarray(values.sum((1, 2, 3)).ravel()[: self.patches.count])


def _nudges(grid: Grid) -> Doubles:
    """A small shift along each long axis, as `(axes, 6)` moves."""
    return np.asarray(_NUDGE_VOXELS * grid.voxel_mm.min() * np.eye(3, 6)[grid.long_axes])


@kernel
def _add_residuals(signals: Floats, curves: Floats, total: Floats) -> None:
    """Adds to `total` what the best of `(curves, images)`, each of norm 1, leaves of `(images, ...)`."""
    keep_loops_plain()
    values, sums = as_lanes(signals), as_lanes(total)
    for voxel in range(len(sums)):
        energy = explained = broadcast(0.0)
        for image in range(len(values)):
            energy += values[image, voxel] * values[image, voxel]
        for first in range(0, len(curves), 4):
            a = b = c = d = broadcast(0.0)
            for image in range(len(values)):
                value = values[image, voxel]
                a, b = a + curves[first, image] * value, b + curves[first + 1, image] * value
                c, d = c + curves[first + 2, image] * value, d + curves[first + 3, image] * value
            explained = larger(explained, larger(larger(a * a, b * b), larger(c * c, d * d)))
        sums[voxel] += energy - explained
