"""Finds an image's rigid move, coarse to fine, and tests whether the images bear it out."""

from dataclasses import dataclass, replace

import numpy as np

from scanside.runtime.run import Run
from scanside.t1rho.motion.grid import Doubles, Grid, Integers
from scanside.t1rho.motion.levels import sample, shrink
from scanside.t1rho.motion.match import LEAST_AGREEMENT, SIGNIFICANT, Match, Template
from scanside.t1rho.motion.patches import Patches, Samples, blanked, choose_patches

# Picks, and places tried. The strongest edges are the easiest to catch, but are often thin layers of
# three tissues, which the measure misplaces a little. The final stage thus keeps nearly every place.
_COARSE_PATCHES = 240, 1200
_FINE_PATCHES = 600, 3600
_FINAL_PATCHES = 9000, 4800
_MOST_STEPS = 20
_ROUGH_CELLS = 0.05
_EXACT_CELLS = 0.02
_PROBE_CELLS = 2.0
_SURE_LEVELS = 3
_MOVED_VOXELS = 0.5
_CERTAIN_VOXELS = 3.0
_ROUGH_ERROR_VOXELS = 0.065
"""A standard error. Tissue at a masked bone's border adds a bias, and the whole is about ten times this."""


@dataclass(frozen=True)
class Motion:
    move: Doubles
    displacement_mm: float
    """RMS over the patches, like the next."""
    displacement_voxels: float
    is_bent: bool = False
    """Whether part of the image is still misaligned after the move."""
    is_rough: bool = False
    """Whether the edges were so few or faint that the move may be a voxel out."""

    @classmethod
    def of(cls, moves: Doubles, patches: Patches) -> list["Motion"]:
        """One for each of `(images, 6)`."""
        squares = patches.mean_squares(moves)
        lengths = np.sqrt([squares @ patches.grid.voxel_mm**2, squares.sum(1)]).T.tolist()
        return [cls(move, mm, voxels) for move, (mm, voxels) in zip(moves, lengths, strict=True)]

    @property
    def has_moved(self) -> bool:
        return self.displacement_voxels > _MOVED_VOXELS

    @property
    def could_be_contrast(self) -> bool:
        """Whether it would be corrected, yet is small enough for a change of contrast to feign."""
        return _MOVED_VOXELS < self.displacement_voxels < _CERTAIN_VOXELS


Found = dict[int, Motion | None]
"""By the image's index."""

AT_REST = Motion(np.zeros(6), 0.0, 0.0)


class Registration:
    def __init__(self, reference: Samples, grid: Grid, near: Integers | None, run: Run) -> None:
        self._run = run
        self._pyramid = grid.pyramid()
        cells = shrink(reference, self._pyramid)

        @np.errstate(all="ignore")
        def prepare(stage: tuple[int, int, int]) -> tuple[int, Template, Samples]:
            depth, count, tries = stage
            patches = choose_patches(cells[depth], grid, self._pyramid[depth], near, count, tries)
            template = Template(patches, sample(cells[depth], patches, AT_REST.move))
            return depth, template, patches.cut(cells[depth][..., None])

        coarse = [(depth, *_COARSE_PATCHES) for depth in range(1, len(cells))]
        self._stages = run.map(prepare, [(0, *_FINAL_PATCHES), (0, *_FINE_PATCHES), *coarse])
        self.patches = self._stages[1][1].patches

    def find(self, image: Samples, guess: Doubles | None = None) -> Motion | None:
        """None if the image shares no structure with the reference, or if no move is clearly the best."""
        cells = shrink(image, self._pyramid)
        final, *levels = (_Level(template, zeros, cells[depth]) for depth, template, zeros in self._stages)
        # The coarsest levels see furthest, but shading misleads them. On failure, start again without them.
        sure = min(len(levels), _SURE_LEVELS)
        for depth in range(len(levels) if guess is None else sure, sure - 1, -1):
            move = AT_REST.move if guess is None else guess
            for level in reversed(levels[:depth]):
                self._run.check()
                move, match = level.descend(*level.better_start(move), _ROUGH_CELLS)
            if (keep_held := levels[0].hold(move, match)) is not None:
                break
        else:
            return None
        move, match = final.descend(move, final.match(move), _EXACT_CELLS)
        move = keep_held @ move
        motion = self.describe(image, move, match.rigid_error() > _ROUGH_ERROR_VOXELS)
        if motion.could_be_contrast and final.advantage(match, final.match(AT_REST.move)) < SIGNIFICANT:
            return None
        return motion

    def describe(self, image: Samples, move: Doubles, is_rough: bool) -> Motion:
        """What a move, wherever it was found, means for the tissue followed here."""
        _, template, zeros = self._stages[1]
        is_bent = bool(_Level(template, zeros, image).match(move).is_bent()[0])
        return replace(Motion.of(move[None], self.patches)[0], is_bent=is_bent, is_rough=is_rough)


class _Level:
    """One image against the reference, at one resolution."""

    def __init__(self, template: Template, reference: Samples, cells: Samples) -> None:
        self.patches = template.patches
        self._template = template
        self._cells = cells
        self._blanked = blanked(reference, self.patches.cut(cells[..., None]))

    def match(self, move: Doubles) -> Match:
        return self._template.match(sample(self._cells, self.patches, move)[None], self._blanked)

    def better_start(self, move: Doubles) -> tuple[Doubles, Match]:
        """Coarser cells mix many tissues, and can lead away from an image that never moved."""
        match = self.match(move)
        if move.any() and self.advantage(at_rest := self.match(AT_REST.move), match) > 0:
            return AT_REST.move, at_rest
        return move, match

    def descend(self, move: Doubles, match: Match, tolerance_cells: float) -> tuple[Doubles, Match]:
        for _ in range(_MOST_STEPS):
            step = match.rigid_step()
            move = move + self.patches.modes @ step.change[0] / max(1, step.length[0])
            if step.length[0] < tolerance_cells:
                break
            match = self.match(move)
        return move, match

    def hold(self, move: Doubles, match: Match) -> Doubles | None:
        """The matrix that keeps the part of a move which the images bear out; None if that is no match.

        A direction is held if the match is clearly worse a little way off. In the others, such as a disc's
        turn about its axis, or any in pure noise, the move is chance.
        """
        modes = self.patches.modes @ np.linalg.eigh(match.rigid_curvature()[0]).eigenvectors
        probes = move + _PROBE_CELLS * modes.T
        held = np.array([self.advantage(match, self.match(probe)) > SIGNIFICANT for probe in probes])
        keep: Doubles = (modes * held) @ np.linalg.pinv(modes)
        if held.all() or (held.any() and self.match(keep @ move).weakest_agreement[0] > LEAST_AGREEMENT):
            return keep
        return None

    def advantage(self, match: Match, rival: Match) -> float:
        """By how many standard errors `match` is the better, on the patches that both can use."""
        both = (match.information != 0) & (rival.information != 0)
        return self.patches.significance((match.information - rival.information)[both])
