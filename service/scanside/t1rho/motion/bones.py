"""Bones that move on their own: finds the joint between them from the motion alone, and each bone's move.

Each outer quarter of the image is registered alone, and the decays are tried with small nudges. The move that
explains most of what the present transform does not becomes a new bone's. The joint is the surface that best
parts the tissue that matches under that move from the rest: first among the patches, then voxel by voxel.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy

from scanside.runtime.kernels import kernel
from scanside.runtime.run import Run
from scanside.runtime.simd.lanes import LANES
from scanside.t1rho.motion.decay import Decays, Transforms
from scanside.t1rho.motion.grid import Booleans, Doubles, Floats, Grid, Integers, Lattice
from scanside.t1rho.motion.patches import Patches
from scanside.t1rho.motion.pyramid import Stage, for_images
from scanside.t1rho.motion.rigid import coarse_to_fine, polish
from scanside.t1rho.motion.sampling import sample_lines
from scanside.t1rho.motion.transform import Joint, Transform

MOST_JOINTS = 2
"""Three bones, as in a knee."""
FEWEST_PATCHES = 12
_PATCH_STIFFNESS = 0.3
"""The cost of a step of one node between neighbouring lines of a joint, in units of information."""
_VOXEL_STIFFNESS = 6.0
"""The same for a step of one voxel, in units of the residual's variance."""
_SMOOTHING_NODES = 0.7
_OUTER_BANDS = (0, 3, 4, 7)
_NUDGE_WEIGHT = 3
"""A nudge goes only part of the way, and has no gain of the edges to add to its own."""
_BINS = 32
_EMPTY_BIN = 0.05
"""Of the mean count: added to each bin, so that a rare pair of values does not decide alone."""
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

    `decays`, on the last stage's patches, help to place the joint. The moves are the edges' alone.
    """
    joint = _rough_joint(stages, known, decays, run)
    at_rest = Transform(next(iter(known.values())).grid)
    lattice = _lines(at_rest.grid, joint.axis)
    fixed = sample_lines(reference, lattice, joint.axis, at_rest)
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
        ways = outside, Transform(both.grid, both.moves[-1:]), *[both] * (decays is None)
        return np.stack([sample_lines(stages[index][-1].level, lattice, joint.axis, way) for way in ways])

    found = {
        index: replace(each, moves=each.moves[[*range(len(each.moves)), 0]]) for index, each in known.items()
    }
    found = for_images(run, partial(refit, first_bone=-1), known)
    for _ in range(_ROUNDS):
        samples = for_images(run, sample, known)
        if decays is None:
            evidence = np.sum(run.map(partial(_intensity_evidence, fixed), list(samples.values())), axis=0)
        else:
            evidence = _decay_evidence(fixed, window, samples, decays)
        joint = _best_joint(evidence, lattice, joint.axis, joint.side, _VOXEL_STIFFNESS)[1]
        found = for_images(run, refit, known)
    return found


def bone_members(transform: Transform, patches: Patches) -> Booleans:
    """`(bones, patches)`: which patches lie wholly in each bone. The first is all that no joint parts."""
    within = _within(transform, patches.lattice, patches.size * patches.strides / 2)
    return within[:, patches.nodes[0], patches.nodes[1], patches.nodes[2]]


def bone_voxels(transform: Transform) -> Booleans:
    """The same for voxels: `(bones, x, y, z)`."""
    return _within(transform, transform.grid.lattice(), np.zeros(3))


def _within(transform: Transform, lattice: Lattice, margins: Doubles) -> Booleans:
    within = np.ones((len(transform.moves), *map(len, lattice)), bool)
    for bone, joint in enumerate(transform.joints, 1):
        depth = joint.depth(lattice)
        within[:bone] &= depth < -margins[joint.axis]
        within[bone] = depth > margins[joint.axis]
    return within


def _rough_joint(
    stages: Mapping[int, Sequence[Stage]], known: Transforms, decays: Decays | None, run: Run
) -> Joint:
    """The joint, among the patches, beyond which the moves of some outer band of the image gain most."""
    patches = next(iter(stages.values()))[-1].patches
    present = for_images(run, lambda index: stages[index][-1].match(known[index]), known)

    def follow_band(index: int, band: int) -> tuple[Transform, Floats]:
        *rough, final = stages[index]
        start = Transform(patches.grid, known[index].moves[:1])
        rigid = _follow(rough, [stage.patches.bands[band] > 0 for stage in rough], start)
        return rigid, final.match(rigid).gains(present[index])

    by_edges, by_decays = np.zeros((2, len(_OUTER_BANDS), patches.count), np.float32)
    for row, band in enumerate(_OUTER_BANDS):
        followed = for_images(run, partial(follow_band, band=band), known)
        by_edges[row] = np.sum([gains for _, gains in followed.values()], axis=0)
        if decays is not None:
            moved = {index: rigid for index, (rigid, _) in followed.items()}
            by_decays[row] = np.nan_to_num(decays.gains(moved, known))
    gains = max(by_edges + by_decays, key=patches.regional_gain)
    if decays is not None:
        # Fading layers can hide a slide of under a voxel from the edges, but not from the decays.
        nudged = max(decays.nudged_gains(known, list(known)), key=patches.regional_gain)
        if patches.regional_gain(nudged) > patches.regional_gain(by_decays).max():
            gains = _NUDGE_WEIGHT * nudged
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
        if last.sum() >= FEWEST_PATCHES:
            transform = transform.with_move(
                polish(stages[-1].subset(last), rigid, discount=True).moves[0], bone
            )
    return transform


def _follow(stages: Sequence[Stage], chosen: Sequence[Booleans], start: Transform) -> Transform:
    """The rigid move of the `chosen` patches of each stage."""
    pairs = zip(stages, chosen, strict=True)
    return coarse_to_fine(
        [stage.subset(part) for stage, part in pairs if part.sum() >= FEWEST_PATCHES], start, start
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


def _intensity_evidence(fixed: Floats, samples: Floats) -> Floats:
    """At each node, how much better the bone's move explains the reference than its surroundings' does.

    `samples` holds the image as its surroundings move, as the bone does, and as it is now moved. The last
    gives a joint histogram with the reference, and the evidence is the gain in pointwise mutual information.
    """
    known = np.isfinite(fixed + samples.sum(0))
    evidence = np.zeros(fixed.shape, np.float32)
    if known.any():
        rows, (outside, within, now) = _binned(fixed[known]), _binned(samples[:, known])
        counts = np.bincount(rows * _BINS + now, minlength=_BINS**2).reshape(_BINS, _BINS)
        density = scipy.ndimage.gaussian_filter(counts.astype(float), 1.0) + _EMPTY_BIN * len(rows) / _BINS**2
        information = np.log(density / density.sum(0))
        evidence[known] = information[rows, within] - information[rows, outside]
    return evidence


def _binned(values: Floats) -> Integers:
    low, high = np.percentile(values, [0.5, 99.5])
    return np.searchsorted(np.linspace(low, high, _BINS + 1)[1:-1], values)


def _decay_evidence(fixed: Floats, window: Integers, samples: Mapping[int, Floats], decays: Decays) -> Floats:
    """The same for all the images together, with an exponential decay as the prediction."""

    def residuals(way: int) -> Doubles:
        series = {next(iter(decays.images)): fixed} | {index: each[way] for index, each in samples.items()}
        rows = {index: np.resize(each, (-(-fixed.size // LANES), LANES)) for index, each in series.items()}
        return np.resize(decays.residuals(rows, _RATE_STRIDE), fixed.shape)

    outside, within = residuals(0), residuals(1)
    least = np.minimum(outside, within).astype(np.float32)
    return _bounded((outside - within) / _local_mean(np.isfinite(least), 2 * window - 1)(least))


def _local_mean(known: Booleans, window: Integers) -> Callable[[Floats], Floats]:
    count = scipy.ndimage.uniform_filter(known.astype(np.float32), window)
    return lambda values: scipy.ndimage.uniform_filter(np.where(known, values, 0), window) / count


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
    own = np.zeros((*lines.shape[:2], lines.shape[2] + 1), np.float32)
    np.cumsum(lines, axis=2, out=own[..., 1:])
    own = own - own[..., -1:] if side > 0 else -own
    costs = own
    for lateral in np.argsort(own.shape[:2]):
        rows = np.ascontiguousarray(np.moveaxis(costs, (lateral, 2), (0, 1)))
        costs = np.moveaxis(_path_costs(rows, np.float32(stiffness)), (0, 1), (lateral, 2))
    best = costs.argmin(2)[..., None]
    steps = sum(np.abs(np.diff(best, axis=lateral)).sum() for lateral in (0, 1))
    gain = -np.take_along_axis(own, best, 2).sum() - stiffness * steps
    nodes = lattice[axis]
    between = np.concatenate([[-1.0], (nodes[1:] + nodes[:-1]) / 2, [nodes[-1] + nodes[0] + 1]])
    heights = scipy.ndimage.gaussian_filter(between[best], _SMOOTHING_NODES, mode="nearest")
    return float(gain), Joint(axis, side, lattice, np.moveaxis(heights, 2, axis))


@kernel
def _path_costs(costs: Floats, stiffness: np.float32) -> Floats:
    """For `(steps, heights, lines)`, the least cost of a path through each entry, from end to end."""
    steps, heights, lines = costs.shape
    totals, path = costs.copy(), np.empty((heights + 2, lines), np.float32)
    for first, end, way in (0, steps - 1, 1), (steps - 1, 0, -1):
        path[:] = 0
        path[0] = path[-1] = np.inf
        for step in range(first, end, way):
            for height in range(heights):
                for line in range(lines):
                    own, below = (
                        path[height + 1, line] + costs[step, height, line],
                        path[height, line] + stiffness,
                    )
                    path[height + 1, line] = own if own < below else below
            for height in range(heights - 1, -1, -1):
                for line in range(lines):
                    own, above = path[height + 1, line], path[height + 2, line] + stiffness
                    path[height + 1, line] = least = own if own < above else above
                    totals[step + way, height, line] += least
    return totals
