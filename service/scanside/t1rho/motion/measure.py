"""Decides which images moved, and by how much, at no more cost than the series calls for."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.run import Run
from scanside.t1rho.motion.check import check
from scanside.t1rho.motion.decay import FEWEST_TIMES, decay_advantage, decays_confirm
from scanside.t1rho.motion.grid import Integers, chained
from scanside.t1rho.motion.match import SIGNIFICANT
from scanside.t1rho.motion.patches import intensity, mask_points
from scanside.t1rho.motion.register import AT_REST, Found, Motion, Registration
from scanside.t1rho.motion.report import Findings

_REFUTED = 6.0
"""Standard errors. A true, steady drift can leave the decays a little better than no motion does."""


def find_motion(
    stack: NDArray[Any],
    findings: Findings,
    run: Run,
    mask: NDArray[np.bool_] | None,
    on_doubt: Callable[[], None],
) -> Findings:
    """Fills in the motions, the images to correct, and those that found no match."""
    grid, reference, is_auto = findings.grid, findings.reference, findings.mode == "auto"
    near = None if mask is None else mask_points(mask.reshape(stack.shape[:3]))
    rough, doubtful = check(stack, reference, grid, near)
    motions: Found = {index: rough.get(index, AT_REST) for index in range(stack.shape[3])}
    if not is_auto:
        doubtful = list(rough)
    if not doubtful:
        return replace(findings, motions=list(motions.values()))

    on_doubt()
    study = _Study(stack, findings, run, near)
    found = study.find(doubtful)
    if _moved(found) or None in found.values() or not is_auto:
        # The subject may have moved, so the images that the check cleared get the closer look too.
        found |= study.find([index for index in rough if index not in found])
        found |= study.bridge(found)
        found |= study.review({index: motion for index, motion in found.items() if motion})
        found |= study.at_rest(found)
    measured = [index for index, motion in found.items() if motion and motion is not AT_REST]
    corrected = _moved(found) if is_auto else measured
    lost = [index for index, motion in found.items() if motion is None]
    return replace(
        findings, motions=list((motions | found).values()), corrected=sorted(corrected), lost=sorted(lost)
    )


def _moved(found: Found) -> list[int]:
    return [index for index, motion in found.items() if motion and motion.has_moved]


class _Study:
    """The closer look at a series."""

    def __init__(self, stack: NDArray[Any], findings: Findings, run: Run, near: Integers | None) -> None:
        self._findings, self._run, self._near = findings, run, near
        self._image = cache(lambda index: intensity(stack[..., index]))
        self._registration = Registration(self._image(findings.reference), findings.grid, near, run)

    def find(self, indices: list[int], registration: Registration | None = None) -> Found:
        @np.errstate(all="ignore")
        def find_one(index: int) -> Motion | None:
            return (registration or self._registration).find(self._image(index))

        return dict(zip(indices, self._run.map(find_one, indices), strict=True))

    def bridge(self, found: Found) -> Found:
        """Tries each lost image again, by way of the matched one nearest in time and so in contrast."""
        grid, tsl_ms = self._findings.grid, self._findings.tsl_ms
        matched = {index: motion for index, motion in found.items() if motion}
        for index in sorted(found.keys() - matched.keys(), key=tsl_ms.__getitem__) if matched else ():
            neighbour = min(matched, key=lambda other: abs(tsl_ms[other] - tsl_ms[index]))
            image = self._image(index)
            onward = Registration(self._image(neighbour), grid, self._near, self._run).find(image)
            motion = onward and self._registration.find(image, chained(matched[neighbour].move, onward.move))
            if motion is None:
                break  # Later images are fainter still.
            matched[index] = motion
        return {**matched}

    def at_rest(self, found: Found) -> Found:
        """The lost images that the decays show to be in place, as where the anatomy has no sharp edges."""
        series = [self._findings.reference, *found]
        tsl_ms = np.array(self._findings.tsl_ms)[series]
        lost = [place for place, index in enumerate(series) if place and found[index] is None]
        if not lost or len(set(tsl_ms)) < FEWEST_TIMES:
            return {}
        images = [self._image(index) for index in series]
        moves = np.array([(found.get(index) or AT_REST).move for index in series])
        confirm = partial(decays_confirm, images, tsl_ms, self._registration.patches, moves)
        # Together first, or images that moved as one would vouch for each other.
        if not confirm(lost):
            return {}
        return {series[place]: AT_REST for place in lost if len(lost) == 1 or confirm([place])}

    def review(self, found: dict[int, Motion]) -> Found:
        """Holds the moves that the edges gave against the voxels' decays. None for one that they refute."""
        series = [self._findings.reference, *found]
        tsl_ms = np.array(self._findings.tsl_ms)[series]
        if len(set(tsl_ms)) < FEWEST_TIMES:
            return {}
        images = [self._image(index) for index in series]

        def advantage(motions: Found, rivals: Found) -> float:
            moves = (np.array([(each.get(i) or AT_REST).move for i in series]) for each in (motions, rivals))
            return decay_advantage(images, tsl_ms, self._registration.patches, *moves)

        best: Found = {**found}
        if self._near is not None:
            # A small region gives a rough answer. Unless it moved on its own, the whole image tells best.
            whole = self.find(list(found), Registration(images[0], self._findings.grid, None, self._run))
            if advantage(best, whole) < SIGNIFICANT:
                describe = self._registration.describe
                best |= {i: describe(self._image(i), m.move, m.is_rough) for i, m in whole.items() if m}
        slight = [motion.could_be_contrast for motion in best.values() if motion and motion.has_moved]
        if slight and all(slight) and advantage({}, best) > _REFUTED:
            best |= dict.fromkeys(_moved(best))
        return best
