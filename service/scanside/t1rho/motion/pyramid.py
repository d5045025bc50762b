"""The reference's patches at each resolution, and an image held against them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from scanside.runtime.run import Run
from scanside.t1rho.motion.grid import Booleans, Floats, Grid
from scanside.t1rho.motion.patches import Patches, choose_patches
from scanside.t1rho.motion.sampling import sample_patches, shrink
from scanside.t1rho.motion.similarity import Match
from scanside.t1rho.motion.transform import Transform

Outcome = TypeVar("Outcome")

# Patches chosen, and places tried. The strongest edges are the easiest to catch, but are often thin layers of
# three tissues, which the measure misplaces a little. So the final stage keeps a larger share.
_COARSE_PATCHES = 500, 1500
_FINE_PATCHES = 800, 4000
_FINAL_PATCHES = 3500, 9000


def for_images(run: Run, work: Callable[[int], Outcome], indices: Iterable[int]) -> dict[int, Outcome]:
    """`work` on each image's index, on the pool. Flat or missing patches give NaN there without a warning."""
    listed = list(indices)
    return dict(zip(listed, run.map(np.errstate(all="ignore")(work), listed), strict=True))


@dataclass(frozen=True)
class Stage:
    """One image against one set of the reference's patches."""

    patches: Patches
    reference: Floats
    level: Floats
    """The reference and the image, at the patches' resolution."""
    template: Floats
    """The reference's samples."""
    ignored: Booleans
    """`(1, patches)`."""
    run: Run

    def match(self, transform: Transform) -> Match:
        """The measure once the image is moved back by `transform`."""
        self.run.check()
        samples = sample_patches(self.level, self.patches, transform)
        return Match.of(self.patches, self.template, samples[None], self.ignored)

    def subset(self, chosen: Booleans) -> "Stage":
        """The same on some of the patches."""
        patches = self.patches.subset(chosen)
        template = sample_patches(self.reference, patches, Transform(patches.grid))
        return replace(self, patches=patches, template=template, ignored=self.ignored[:, chosen])


def match_all(stages: Iterable[Stage], transforms: Iterable[Transform]) -> Match:
    """One chained `Match` of several images on the same patches, each moved back by its own transform."""
    first, *_ = listed = list(stages)
    pairs = list(zip(listed, transforms, strict=True))
    samples = first.run.map(lambda pair: sample_patches(pair[0].level, first.patches, pair[1]), pairs)
    ignored = np.concatenate([stage.ignored for stage in listed])
    return Match.of(first.patches, first.template, np.array(samples), ignored, chained=True)


class Reference:
    """The `(x, y, z)` image that others are registered to. Given `within`, only that part of it counts."""

    def __init__(self, image: Floats, grid: Grid, run: Run, within: Booleans | None = None) -> None:
        self.image, self.grid, self._run = image, grid, run
        self._pyramid = grid.pyramid()
        self._levels = levels = shrink(image, self._pyramid)

        @np.errstate(all="ignore")
        def prepare(stage: tuple[int, int, int]) -> tuple[int, Patches, Floats, Floats | None]:
            depth, count, places = stage
            patches = choose_patches(levels[depth], grid, self._pyramid[depth], count, places, within)
            template = sample_patches(levels[depth], patches, Transform(grid))
            plain = patches.cut(levels[depth][..., None], [0])[0]
            return depth, patches, template, None if plain.all() else plain

        coarse = [(depth, *_COARSE_PATCHES) for depth in range(len(levels) - 1, 0, -1)]
        self._templates = run.map(prepare, [*coarse, (0, *_FINE_PATCHES), (0, *_FINAL_PATCHES)])

    def stages(self, image: Floats) -> list[Stage]:
        """The stages of an image's registration, coarse to fine. The last two are at full resolution."""
        levels, stages = shrink(image, self._pyramid), []
        for depth, patches, template, with_zeros in self._templates:
            ignored = np.zeros((1, patches.count), bool)
            if with_zeros is not None:
                ignored = patches.blanked(with_zeros, patches.cut(levels[depth][..., None], [0]))
            stages.append(Stage(patches, self._levels[depth], levels[depth], template, ignored, self._run))
        return stages
