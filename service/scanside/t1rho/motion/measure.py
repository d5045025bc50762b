"""Decides which images moved, and by how much, at no more cost than the series calls for."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.run import Run
from scanside.t1rho.motion.check import check
from scanside.t1rho.motion.decay import decays_better
from scanside.t1rho.motion.grid import Floats
from scanside.t1rho.motion.patches import mask_points
from scanside.t1rho.motion.register import AT_REST, Motion, Registration
from scanside.t1rho.motion.report import Findings

Found = dict[int, Motion | None]


def measure(stack: NDArray[Any], findings: Findings, run: Run, mask: NDArray[np.bool_] | None) -> Findings:
    """Fills in the motions, the images to correct, and those that found no match."""
    grid, reference, is_auto = findings.grid, findings.reference, findings.mode == "auto"
    tsl_ms = np.array(findings.tsl_ms)
    near = None if mask is None else mask_points(mask.reshape(stack.shape[:3]))
    glance = check(stack, reference, grid, near)
    motions: Found = {**dict(enumerate(glance.motions)), reference: AT_REST}
    others = [index for index in motions if index != reference]
    doubtful = [index for index in others if glance.doubtful[index] or not is_auto]
    if not doubtful:
        return replace(findings, motions=list(motions.values()))

    def moves(found: Found) -> Floats:
        return np.array([(found.get(index) or AT_REST).move for index in motions])

    registration = Registration(stack[..., reference], grid, near, run)
    patches = registration.patches
    found = registration.find_each(stack, doubtful)
    if _moved(found) or not is_auto:
        # The subject seems to move, so the images that the check cleared get the closer look too.
        found |= registration.find_each(stack, [index for index in others if index not in found])
        if near is not None:
            # A small region gives a rough answer. If it moved with the rest, the whole image gives a better one.
            whole = Registration(stack[..., reference], grid, None, run).find_each(stack, others)
            if decays_better(stack, tsl_ms, patches, moves(whole), moves(found)):
                for index, motion in whole.items():
                    is_bent = (found[index] or AT_REST).is_bent
                    found[index] = motion and Motion.of(motion.move, patches, motion.error_voxels, is_bent)

    corrected = _moved(found) if is_auto else {index: motion for index, motion in found.items() if motion}
    if is_auto and corrected and decays_better(stack, tsl_ms, patches, moves({}), moves(corrected)):
        found |= dict.fromkeys(corrected)
        corrected = {}
    lost = sorted(index for index, motion in found.items() if motion is None)
    return replace(findings, motions=list((motions | found).values()), corrected=sorted(corrected), lost=lost)


def _moved(found: Found) -> Found:
    return {index: motion for index, motion in found.items() if motion and motion.is_beyond_half_a_voxel}
