"""Rigid registration: Newton's method from coarse to fine, and a test that the images bear the move out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from scanside.t1rho.motion.grid import Booleans, Doubles
from scanside.t1rho.motion.pyramid import Stage
from scanside.t1rho.motion.similarity import LEAST_AGREEMENT, SIGNIFICANT, Match
from scanside.t1rho.motion.transform import Transform

_MOST_STEPS = 20
_ROUGH_CELLS = 0.05
_EXACT_CELLS = 0.02
_PROBE_CELLS = 2.0
_SURE_LEVELS = 3


def register(stages: Sequence[Stage], guess: Doubles | None = None) -> Transform | None:
    """The best rigid move. None if the image shares no structure with the reference, or none is clearly best.

    A `guess` must be within a few voxels.
    """
    *rough, final = stages
    at_rest = Transform(final.patches.grid)
    # The coarsest levels see furthest, but shading misleads them. On failure, start again without them.
    sure = max(len(rough) - _SURE_LEVELS, 0)
    for first in range(0 if guess is None else sure, sure + 1):
        start = at_rest if guess is None else at_rest.with_move(guess)
        transform = coarse_to_fine(rough[first:], start, at_rest)
        projection = _projection(rough[-1], transform)
        if projection is None and first == sure:
            projection = _projection(final, transform)  # More patches may prove what these could not.
        if projection is not None:
            transform = polish(final, transform)
            return transform.with_move(projection @ transform.moves[0])
    return None


def coarse_to_fine(stages: Sequence[Stage], start: Transform, fallback: Transform) -> Transform:
    """Descends through the stages, each from the last one's answer or from `fallback`, if that is better.

    Coarse cells mix many tissues, and can lead away from an image that never moved.
    """
    for stage in stages:
        match_at = cache(stage.match)
        if match_at(fallback).advantage(match_at(start)) > 0:
            start = fallback
        start = _descend(match_at, start, _ROUGH_CELLS)
    return start


def polish(stage: Stage, transform: Transform, *, discount: bool = False) -> Transform:
    """Makes exact a rigid move that is already within a voxel. `discount` asks for `Match.discounted`."""

    def match_at(moved: Transform) -> Match:
        match = stage.match(moved)
        return match.discounted() if discount else match

    return _descend(match_at, transform, _EXACT_CELLS)


def _descend(
    match_at: Callable[[Transform], Match], transform: Transform, tolerance_cells: float
) -> Transform:
    """Takes Newton steps of at most one cell, until one is shorter than the tolerance."""
    for _ in range(_MOST_STEPS):
        match = match_at(transform)
        step = match.rigid_step()[0]
        length = float(np.linalg.norm(step))
        transform = transform.with_move(transform.moves[0] + match.patches.modes @ step / max(1, length))
        if length < tolerance_cells:
            break
    return transform


def determined_directions(
    stage: Stage, transform: Transform, least: float = SIGNIFICANT
) -> tuple[Doubles, Booleans]:
    """Independent small moves, `(6, modes)`, and whether the images determine each.

    One is determined if the match is worse by `least` standard errors a little way along it. In the others,
    such as a disc's turn about its axis, or any in pure noise, the transform is chance.
    """
    match = stage.match(transform)
    modes = stage.patches.modes @ np.linalg.eigh(match.rigid_hessian[0]).eigenvectors
    probes = (replace(transform, moves=transform.moves + _PROBE_CELLS * mode) for mode in modes.T)
    return modes, np.array([match.advantage(stage.match(probe)) > least for probe in probes])


def _projection(stage: Stage, transform: Transform) -> Doubles | None:
    """The `(6, 6)` projection onto the directions that the images determine. None if that is no match."""
    modes, held = determined_directions(stage, transform)
    projection: Doubles = (modes * held) @ np.linalg.pinv(modes)
    if held.all():
        return projection
    agreement = stage.match(transform.with_move(projection @ transform.moves[0])).weakest_agreement[0]
    return projection if held.any() and agreement > LEAST_AGREEMENT else None
