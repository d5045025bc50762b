"""Bones that move on their own: finds the joint between them from the motion alone, and each bone's move.

Each outer quarter of the image is registered alone. The move that explains most of what the present
transform does not becomes a new bone's. The joint is the surface that best parts the tissue that matches
under that move from the rest: first among the patches, and then voxel by voxel.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage

from scanside.runtime.run import Run
from scanside.t1rho.motion.decay import Decays, Transforms
from scanside.t1rho.motion.grid import Booleans, Doubles, Floats, Grid, Integers, Lattice
from scanside.t1rho.motion.patches import Patches
from scanside.t1rho.motion.pyramid import Stage, for_images
from scanside.t1rho.motion.rigid import coarse_to_fine, polish
from scanside.t1rho.motion.sampling import sample_lattice
from scanside.t1rho.motion.transform import Joint, Transform

MOST_JOINTS = 2
"""Three bones, as in a knee."""
_FEWEST_PATCHES = 12
_PATCH_STIFFNESS = 0.3
"""The cost of a step of one node between neighbouring lines of a joint, in units of information."""
_VOXEL_STIFFNESS = 6.0
"""The same for a step of one voxel, in units of the residual's variance."""
_SMOOTHING_NODES = 0.7
_OUTER_BANDS = (0, 3, 4, 7)
_EDGE_DISCOUNT = 6
"""Edges misplace a joint more often than decays do, so with them it is kept smoother."""
_RATE_STRIDE = 3
_ROUNDS = 2
_MOST_LINES = 2500
_WINDOW_VOXELS = 11
_LARGEST_EVIDENCE = 16.0


def add_bone(
    reference: Floats,
    stages: Mapping[int, Sequence[Stage]],
    known: Transforms,
    decays: Decays | None,
    run: Run,
) -> dict[int, Transform]:
    """Each image's `known` transform with one more bone. The images share the joint, and pool their evidence.

    `decays`, on the last stage's patches, help to place the joint. They only choose between moves that the
    edges gave.
    """
    joint = _rough_joint(stages, known, decays, run)
    at_rest = Transform(next(iter(known.values())).grid)
    lattice = _lines(at_rest.grid, joint.axis)
    fixed = sample_lattice(reference, lattice, at_rest)
    spacing_mm = np.array([np.diff(nodes[:2]).sum() or 1 for nodes in lattice]) * at_rest.grid.voxel_mm
    window = (
        2 * np.ceil(_WINDOW_VOXELS * spacing_mm[joint.axis] / spacing_mm / 2 - 0.5).clip(1).astype(int) + 1
    )

    def refit(index: int, first_bone: int = 0) -> Transform:
        parted = replace(found[index], joints=(*known[index].joints, joint))
        return _fit_bones(stages[index][0 if first_bone else -2 :], parted, first_bone)

    def sample(index: int) -> Floats:
        both = found[index]
        outside = replace(both, moves=both.moves[:-1], joints=both.joints[:-1])
        ways = both, outside, Transform(both.grid, both.moves[-1:])
        return np.stack([sample_lattice(stages[index][-1].level, lattice, way) for way in ways])

    found = {
        index: replace(each, moves=each.moves[[*range(len(each.moves)), 0]]) for index, each in known.items()
    }
    found = for_images(run, partial(refit, first_bone=-1), known)
    for _ in range(_ROUNDS):
        samples = for_images(run, sample, known)
        if decays is None:
            evidence = np.sum(run.map(partial(_edge_evidence, fixed, window), list(samples.values())), axis=0)
        else:
            evidence = _decay_evidence(fixed, window, samples, decays)
        joint = _best_joint(evidence, lattice, joint.axis, joint.side, _VOXEL_STIFFNESS)[1]
        found = for_images(run, refit, known)
    return found


def bone_members(transform: Transform, patches: Patches) -> Booleans:
    """`(bones, patches)`: which patches lie wholly in each bone. The first is all that no joint parts."""
    members = np.ones((len(transform.moves), len(patches)), bool)
    for bone, joint in enumerate(transform.joints, 1):
        depth = patches.gather(joint.depth(patches.lattice))
        reach = patches.size[joint.axis] * patches.strides[joint.axis] / 2
        members[:bone] &= depth < -reach
        members[bone] = depth > reach
    return members


def _rough_joint(
    stages: Mapping[int, Sequence[Stage]], known: Transforms, decays: Decays | None, run: Run
) -> Joint:
    """The joint, among the patches, beyond which the moves of some outer band of the image gain most."""
    patches = next(iter(stages.values()))[-1].patches
    present = for_images(run, lambda index: stages[index][-1].match(known[index]), known)

    def follow_band(index: int, band: int) -> tuple[Transform, Doubles]:
        *rough, final = stages[index]
        start = Transform(patches.grid, known[index].moves[:1])
        rigid = _follow(rough, [stage.patches.bands[band] > 0 for stage in rough], start)
        return rigid, final.match(rigid).gains(present[index])

    def gains_of(band: int) -> Doubles:
        followed = for_images(run, partial(follow_band, band=band), known)
        gains: Doubles = np.sum([gains for _, gains in followed.values()], axis=0)
        if decays is not None:
            gains += np.nan_to_num(
                decays.gains({index: rigid for index, (rigid, _) in followed.items()}, known)
            )
        return gains

    gains = max(map(gains_of, _OUTER_BANDS), key=lambda each: np.maximum(patches.regions @ each, 0).sum())
    joints = [
        _best_joint(
            patches.scatter(gains), patches.lattice, int(axis), side, _PATCH_STIFFNESS * len(known) ** 0.5
        )
        for axis in np.flatnonzero(patches.grid.long_axes)
        for side in (1, -1)
    ]
    return max(joints, key=lambda joint: joint[0])[1]


def _fit_bones(stages: Sequence[Stage], transform: Transform, first_bone: int) -> Transform:
    """Registers each bone from `first_bone` on, on its own patches. The last stage makes the move exact."""
    members = [bone_members(transform, stage.patches) for stage in stages]
    for bone, move in list(enumerate(transform.moves))[first_bone:]:
        *rough, last = (within[bone] for within in members)
        rigid = _follow(stages[:-1], rough, Transform(transform.grid, move[None]))
        if last.sum() >= _FEWEST_PATCHES:
            transform = transform.with_move(
                polish(stages[-1].subset(last), rigid, discount=True).moves[0], bone
            )
    return transform


def _follow(stages: Sequence[Stage], chosen: Sequence[Booleans], start: Transform) -> Transform:
    """The rigid move of the `chosen` patches of each stage."""
    pairs = zip(stages, chosen, strict=True)
    return coarse_to_fine(
        [stage.subset(part) for stage, part in pairs if part.sum() >= _FEWEST_PATCHES], start, start
    )


def _lines(grid: Grid, axis: int) -> Lattice:
    """Every voxel along `axis`, on up to `_MOST_LINES` lines that are about equally far apart in mm."""
    across = np.arange(3) != axis
    spacing_mm = grid.voxel_mm.min()
    while True:
        strides = np.where(across, np.maximum(spacing_mm // grid.voxel_mm, 1), 1).astype(np.intp)
        if np.prod(grid.shape[across] / strides[across]) <= _MOST_LINES:
            return grid.lattice(strides)
        spacing_mm *= 1.2


@np.errstate(all="ignore")
def _edge_evidence(fixed: Floats, window: Integers, samples: Floats) -> Floats:
    """At each node, how much better the bone's move predicts the image than its surroundings' does.

    `samples` holds the image as it is now moved, as its surroundings move, and as the bone does. A prediction
    is a linear function of the reference, fitted in a `window` about the node. Fitted to the first, it stays
    sharp at the joint but favours the joint as it is; fitted to each of the others, it is fair but blurred.
    Both count, in units of the residual's variance.
    """
    mean = _local_mean(np.isfinite(fixed + samples.sum(0)), window)
    centred = fixed - mean(fixed)
    slopes = centred / mean(centred**2)
    predictions = [(level := mean(each)) + slopes * mean(centred * (each - level)) for each in samples]
    own = [(each - predicted) ** 2 for each, predicted in zip(samples, predictions, strict=True)]
    outside, within = (samples[1:] - predictions[0]) ** 2
    fair = (own[1] - own[2]) / np.minimum(mean(own[1]), mean(own[2]))
    return (_bounded((outside - within) / mean(own[0])) + _bounded(fair)) / _EDGE_DISCOUNT


def _decay_evidence(fixed: Floats, window: Integers, samples: Mapping[int, Floats], decays: Decays) -> Floats:
    """The same for all the images together, with an exponential decay as the prediction."""

    def residuals(way: int) -> Doubles:
        series = {next(iter(decays.images)): fixed} | {index: each[way] for index, each in samples.items()}
        rows = {index: values.reshape(len(fixed), -1) for index, values in series.items()}
        return decays.residuals(rows, _RATE_STRIDE).reshape(fixed.shape)

    outside, within = residuals(1), residuals(2)
    least = np.minimum(outside, within).astype(np.float32)
    return _bounded((outside - within) / _local_mean(np.isfinite(least), 2 * window - 1)(least))


def _local_mean(known: Booleans, window: Integers) -> Callable[[Floats], Floats]:
    count = ndimage.uniform_filter(known.astype(np.float32), window)
    return lambda values: ndimage.uniform_filter(np.where(known, values, 0), window) / count


def _bounded(evidence: Floats | Doubles) -> Floats:
    return np.asarray(np.nan_to_num(np.clip(evidence, -_LARGEST_EVIDENCE, _LARGEST_EVIDENCE)), np.float32)


def _best_joint(
    evidence: Floats, lattice: Lattice, axis: int, side: int, stiffness: float
) -> tuple[float, Joint]:
    """The surface that has the most `evidence` on its `side`, less `stiffness` times its steps, and that sum.

    This is dynamic programming along one lateral axis after the other, as in Hirschmüller, "Stereo processing
    by semiglobal matching and mutual information" (2008).
    """
    lines = np.moveaxis(evidence, axis, 2)
    before = np.pad(np.cumsum(lines, axis=2, dtype=float), [(0, 0), (0, 0), (1, 0)])
    own = before - before[..., -1:] if side > 0 else -before
    costs = own
    for lateral in np.argsort(own.shape[:2]):
        rows = np.moveaxis(costs, lateral, 0)
        both_ways = _path_costs(rows, stiffness) + _path_costs(rows[::-1], stiffness)[::-1] - rows
        costs = np.moveaxis(both_ways, 0, lateral)
    best = costs.argmin(2)[..., None]
    steps = sum(np.abs(np.diff(best, axis=lateral)).sum() for lateral in (0, 1))
    gain = -np.take_along_axis(own, best, 2).sum() - stiffness * steps
    nodes = lattice[axis]
    between = np.concatenate([[-1.0], (nodes[1:] + nodes[:-1]) / 2, [nodes[-1] + nodes[0] + 1]])
    heights = ndimage.gaussian_filter(between[best], _SMOOTHING_NODES, mode="nearest")
    return float(gain), Joint(axis, side, lattice, np.moveaxis(heights, 2, axis))


def _path_costs(costs: Doubles, stiffness: float) -> Doubles:
    """For `(steps, lines, heights)`, the least cost of a path from the first step to each entry."""
    ramp = stiffness * np.arange(costs.shape[2])
    totals = costs.copy()
    for step in range(1, len(costs)):
        last = totals[step - 1] - totals[step - 1].min(1, keepdims=True)
        rising = np.minimum.accumulate(last - ramp, axis=1) + ramp
        falling = np.minimum.accumulate((last + ramp)[:, ::-1], axis=1)[:, ::-1] - ramp
        totals[step] += np.minimum(rising, falling)
    return totals
