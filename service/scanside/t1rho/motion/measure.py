"""Decides which images moved, and by how much, at no more cost than the series calls for."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.run import Run
from scanside.t1rho.motion.check import check
from scanside.t1rho.motion.decay import FEWEST_TIMES, decay_advantage
from scanside.t1rho.motion.grid import Integers
from scanside.t1rho.motion.match import SIGNIFICANT
from scanside.t1rho.motion.patches import intensity, mask_points
from scanside.t1rho.motion.register import AT_REST, Motion, Registration
from scanside.t1rho.motion.report import Findings

Found = dict[int, Motion | None]


def measure(stack: NDArray[Any], findings: Findings, run: Run, mask: NDArray[np.bool_] | None) -> Findings:
    """Fills in the motions, the images to correct, and those that found no match."""
    grid, reference, is_auto = findings.grid, findings.reference, findings.mode == "auto"
    near = None if mask is None else mask_points(mask.reshape(stack.shape[:3]))
    glance = check(stack, reference, grid, near)
    motions: Found = {**dict(enumerate(glance.motions)), reference: AT_REST}
    others = [index for index in motions if index != reference]
    doubtful = [index for index in others if glance.doubtful[index] or not is_auto]
    if not doubtful:
        return replace(findings, motions=list(motions.values()))

    study = _Study(stack, findings, run, near)
    found = study.find(doubtful)
    if _moved(found) or not is_auto:
        # The subject seems to move, so the images that the check cleared get the closer look too.
        found |= study.find([index for index in others if index not in found])
        found |= study.review({index: motion for index, motion in found.items() if motion})
    corrected = _moved(found) if is_auto else [index for index, motion in found.items() if motion]
    lost = [index for index, motion in found.items() if motion is None]
    return replace(
        findings, motions=list((motions | found).values()), corrected=sorted(corrected), lost=sorted(lost)
    )


def _moved(found: Found) -> list[int]:
    return [index for index, motion in found.items() if motion and motion.has_moved]


class _Study:
    """The closer look at a series."""

    def __init__(self, stack: NDArray[Any], findings: Findings, run: Run, near: Integers | None) -> None:
        self._findings, self._run, self._is_masked = findings, run, near is not None
        self._image = cache(lambda index: intensity(stack[..., index]))
        self._registration = Registration(self._image(findings.reference), findings.grid, near, run)

    def find(self, indices: list[int], registration: Registration | None = None) -> Found:
        find = (registration or self._registration).find
        return dict(zip(indices, self._run.map(lambda index: find(self._image(index)), indices), strict=True))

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
        if self._is_masked:
            # A small region gives a rough answer. Unless it moved on its own, the whole image tells best.
            whole = self.find(list(found), Registration(images[0], self._findings.grid, None, self._run))
            if advantage(best, whole) < SIGNIFICANT:
                describe = self._registration.describe
                best |= {i: describe(self._image(i), m.move) for i, m in whole.items() if m}
        if _moved(best) and advantage({}, best) > SIGNIFICANT:
            best |= dict.fromkeys(_moved(best))
        return best
