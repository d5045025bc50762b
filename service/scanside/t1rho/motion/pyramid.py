"""The reference's patches at each resolution, and an image held against them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from scanside.runtime.pool import shared_pool
from scanside.runtime.run import Run
from scanside.t1rho.motion.grid import Booleans, Floats, Grid
from scanside.t1rho.motion.patches import Patches, blanked, choose_patches
from scanside.t1rho.motion.sampling import sample_patches, sample_turned, shrink
from scanside.t1rho.motion.similarity import Match, Template
from scanside.t1rho.motion.transform import Transform

Outcome = TypeVar("Outcome")

# Patches chosen, and places tried. The strongest edges are the easiest to catch, but are often thin layers of
# three tissues, which the measure misplaces a little. So the final stage keeps a larger share.
_COARSE_PATCHES = 500, 1500
_FINE_PATCHES = 800, 4000
_FINAL_PATCHES = 3500, 9000
# Samples in the final patches or about a joint, and bytes for each.
_MOST_SAMPLES, _MOST_SAMPLES_PER_VOXEL = 2**20, 8
_SHARED_BYTES, _HELD_BYTES, _WORKING_BYTES = 60, 32, 70


def matching_bytes(voxels: int, images: int) -> int:
    """About the most memory that the patches of so many images take, beside the images and their pyramids."""
    samples = min(_MOST_SAMPLES, _MOST_SAMPLES_PER_VOXEL * voxels)
    return samples * (
        _SHARED_BYTES + _HELD_BYTES * images + _WORKING_BYTES * min(shared_pool().threads, images)
    )


def for_images(run: Run, work: Callable[[int], Outcome], indices: Iterable[int]) -> dict[int, Outcome]:
    """`work` on each image's index, on the pool. Flat or missing patches give NaN there without a warning."""
    listed = list(indices)
    return dict(zip(listed, run.map(np.errstate(all="ignore")(work), listed), strict=True))


@dataclass(frozen=True)
class Stage:
    """One image against one set of the reference's patches."""

    template: Template
    level: Floats
    """The image, at the patches' resolution."""
    ignored: Booleans
    """`(1, patches)`."""
    run: Run

    @property
    def patches(self) -> Patches:
        """Where the images are compared."""
        return self.template.patches

    def match(self, transform: Transform) -> Match:
        """The measure once the image is moved back by `transform`."""
        self.run.check()
        return self.template.match(sample_patches(self.level, self.patches, transform)[None], self.ignored)

    def exact_match(self, rigid: Transform) -> Match:
        """The same for a rigid move at full resolution, with the patches turned too."""
        self.run.check()
        return self.template.match(
            sample_turned(self.level, self.patches, rigid.moves[0])[None], self.ignored
        )

    def subset(self, chosen: Booleans) -> "Stage":
        """The same on some of the patches."""
        template = Template(self.patches.subset(chosen), self.template.samples.compress(chosen, -1))
        return Stage(template, self.level, self.ignored[:, chosen], self.run)


class Reference:
    """The `(x, y, z)` image that others are registered to. Given `within`, only that part of it counts."""

    def __init__(self, image: Floats, grid: Grid, run: Run, within: Booleans | None = None) -> None:
        self.image, self.grid, self._run = image, grid, run
        self._pyramid = grid.pyramid()
        levels = shrink(image, self._pyramid)

        @np.errstate(all="ignore")
        def prepare(stage: tuple[int, int, int]) -> tuple[int, Template, Floats]:
            depth, count, places = stage
            patches = choose_patches(levels[depth], grid, self._pyramid[depth], count, places, within)
            template = Template(patches, sample_patches(levels[depth], patches, Transform(grid)))
            return depth, template, patches.cut(levels[depth][..., None])

        coarse = [(depth, *_COARSE_PATCHES) for depth in range(len(levels) - 1, 0, -1)]
        self._templates = run.map(prepare, [*coarse, (0, *_FINE_PATCHES), (0, *_FINAL_PATCHES)])

    def stages(self, image: Floats) -> list[Stage]:
        """The stages of an image's registration, coarse to fine. The last two are at full resolution."""
        levels, stages = shrink(image, self._pyramid), []
        for depth, template, uninterpolated in self._templates:
            ignored = blanked(uninterpolated, template.patches.cut(levels[depth][..., None]))
            stages.append(Stage(template, levels[depth], ignored, self._run))
        return stages
