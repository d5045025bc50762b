"""Finds an image's rigid move, coarse to fine, and tests whether the images bear it out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.run import Run
from scanside.t1rho.motion.grid import Floats, Grid, Integers
from scanside.t1rho.motion.levels import sample, shrink
from scanside.t1rho.motion.match import SIGNIFICANT, Match, Template
from scanside.t1rho.motion.patches import Patches, Samples, blanked, choose_patches, intensity

# Patches kept, and places tried. The strongest edges are the easiest to catch, but are often thin layers of
# three tissues, which the measure misplaces a little. The final stage thus takes edges of every kind.
_COARSE_PATCHES = 240, 1200
_FINE_PATCHES = 600, 3600
_FINAL_PATCHES = 3000, 6000
_MOST_STEPS = 20
_ROUGH_CELLS = 0.05
_EXACT_CELLS = 0.01
_PROBE_CELLS = 2.0
_FEWEST_PATCHES = 4


@dataclass(frozen=True)
class Motion:
    move: Floats
    displacement_mm: float
    """RMS over the patches, like the two below."""
    displacement_voxels: float
    error_voxels: float
    is_bent: bool = False
    """Whether part of the image is still misaligned after the move."""

    @classmethod
    def of(cls, move: Floats, patches: Patches, error_voxels: float, is_bent: bool = False) -> "Motion":
        squares = (patches.displacements(move) ** 2).mean(0)
        in_mm, in_voxels = np.sqrt([squares @ patches.grid.voxel_mm**2, squares.sum()]).tolist()
        return cls(move, in_mm, in_voxels, error_voxels, is_bent)

    @property
    def is_beyond_half_a_voxel(self) -> bool:
        return self.displacement_voxels > max(0.5, SIGNIFICANT * self.error_voxels)


AT_REST = Motion(np.zeros(6), 0.0, 0.0, 0.0)


class Registration:
    def __init__(self, reference: NDArray[Any], grid: Grid, near: Integers | None, run: Run) -> None:
        self._run = run
        self._pyramid = grid.pyramid()
        cells = shrink(intensity(reference), self._pyramid)

        @np.errstate(all="ignore")
        def prepare(stage: tuple[int, int, int]) -> tuple[int, Template, Samples]:
            depth, count, tries = stage
            patches = choose_patches(cells[depth], grid, self._pyramid[depth], near, count, tries)
            template = Template(patches, sample(cells[depth], patches, AT_REST.move))
            return depth, template, patches.cut(cells[depth][..., None])

        coarse = [(depth, *_COARSE_PATCHES) for depth in range(1, len(cells))]
        self._stages = run.map(prepare, [(0, *_FINAL_PATCHES), (0, *_FINE_PATCHES), *coarse])
        self.patches = self._stages[1][1].patches

    def find_each(self, stack: NDArray[Any], indices: list[int]) -> dict[int, Motion | None]:
        """None for an image that shares no structure with the reference."""
        motions = self._run.map(self._find, [stack[..., index] for index in indices])
        return dict(zip(indices, motions, strict=True))

    @np.errstate(all="ignore")
    def _find(self, image: NDArray[Any]) -> Motion | None:
        cells = shrink(intensity(image), self._pyramid)
        final, *levels = (_Level(template, zeros, cells[depth]) for depth, template, zeros in self._stages)
        move = AT_REST.move
        for level in reversed(levels):
            self._run.check()
            move, match = level.descend(level.better_start(move), _ROUGH_CELLS)
        held = levels[0].held_modes(move, match)
        if not held.size:
            return None
        modes = levels[0].patches.modes
        move, match = final.descend(move, _EXACT_CELLS)
        move = modes @ held @ held.T @ np.linalg.pinv(modes) @ move
        is_bent = bool(levels[0].match(move).has_stray_region()[0])
        return Motion.of(move, final.patches, float(match.rigid_step().error[0]), is_bent)


class _Level:
    """One image against the reference, at one resolution."""

    def __init__(self, template: Template, reference: Samples, cells: Samples) -> None:
        self.patches = template.patches
        self._template = template
        self._cells = cells
        self._blanked = blanked(reference, self.patches.cut(cells[..., None]))

    def match(self, move: Floats) -> Match:
        return self._template.match(sample(self._cells, self.patches, move)[None], self._blanked)

    def better_start(self, move: Floats) -> Floats:
        """Coarser cells mix many tissues, and can lead away from an image that never moved."""
        is_astray = move.any() and self._advantage(self.match(AT_REST.move), self.match(move)) > 0
        return AT_REST.move if is_astray else move

    def descend(self, move: Floats, tolerance_cells: float) -> tuple[Floats, Match]:
        for _ in range(_MOST_STEPS):
            match = self.match(move)
            step = match.rigid_step()
            move = move + self.patches.modes @ step.change[0] / max(1, step.length[0])
            if step.length[0] < tolerance_cells:
                break
        return move, match

    def held_modes(self, move: Floats, match: Match) -> Floats:
        """The directions in which the match is clearly worse a little way off, as columns.

        In the others, such as a disc's turn about its axis, or any in pure noise, the move is chance.
        """
        directions = np.linalg.eigh(match.rigid_curvature()[0]).eigenvectors
        probes = move + _PROBE_CELLS * (self.patches.modes @ directions).T
        return directions[:, [self._advantage(match, self.match(probe)) > SIGNIFICANT for probe in probes]]

    def _advantage(self, match: Match, rival: Match) -> float:
        """By how many standard errors `match` is the better, on the patches that both can use."""
        both = (match.information != 0) & (rival.information != 0)
        gains = (match.information - rival.information)[both]
        independent = len(gains) / self.patches.crowding
        if independent < _FEWEST_PATCHES:
            return 0.0
        return float(gains.mean() / (gains.std() + 1e-30) * np.sqrt(independent))
