"""The memory that registration takes. A series that the check clears needs none of it."""

import math

from scanside.errors import LimitError
from scanside.runtime.run import Run
from scanside.t1rho.motion.patches import Image

_PYRAMID_BYTES = 6
"""Per voxel of each image, while motion is measured."""
_WARP_BYTES = 24
"""Per voxel of the image that is being resampled, and as much again if it is complex."""
_MOST_SAMPLES, _MOST_SAMPLES_PER_VOXEL = 2**20, 12
"""In the final patches, or about a joint."""
_RIGID_BYTES, _BONES_BYTES = (4, 6, 5), (30, 12, 20)
"""Per sample: once, for each image, and for each thread at work."""


def matching_bytes(voxels: int, images: int, threads: int, *, with_bones: bool) -> int:
    """About the most that the patches of so many images take, beside the images and their pyramids."""
    shared, held, working = _BONES_BYTES if with_bones else _RIGID_BYTES
    samples = min(_MOST_SAMPLES, _MOST_SAMPLES_PER_VOXEL * voxels)
    return samples * (shared + held * images + working * min(threads, images))


def claim_memory(stack: Image, run: Run, *, with_bones: bool) -> None:
    """Claims what registering `(x, y, z, n)` images takes, or else resampling a copy of them."""
    voxels, count, parts = math.prod(stack.shape[:3]), stack.shape[3], 1 + (stack.dtype.kind == "c")
    matching = matching_bytes(voxels, count - 1, run.pool.threads, with_bones=with_bones)
    try:
        run.claim(
            max(stack.size * _PYRAMID_BYTES + matching, parts * (4 * stack.size + _WARP_BYTES * voxels))
        )
    except LimitError as error:
        raise LimitError(f"{error} The images may have moved, and motion=none would need less.") from None
