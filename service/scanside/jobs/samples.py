"""Helps each job to make its simulated scan, and to judge its known answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import SetupError
from scanside.formats.files.outgoing import Encoded
from scanside.formats.files.zips import zipped
from scanside.runtime.run import Run
from scanside.volume import Affine, Grid

_TOLERANCE = 1e-3


def sample_zip(affine: Affine, others: Sequence[Encoded] = (), **images: NDArray[Any]) -> bytes:
    """A zip that a user could bring: each image as NIfTI, named after its part, and the `others`."""
    from scanside.formats.arrays import nifti

    files = [
        nifti.write(array, Grid(array.shape[:3], affine), f"{part}.nii", "Simulated", Run())
        for part, array in images.items()
    ]
    return b"".join(zipped([*files, *others], "", Run()).chunks)


def verdict(truth: str, error: np.floating, device: str) -> str:
    """A line for `doctor` on a relative `error`, or `SetupError` if it is too large."""
    if not error <= _TOLERANCE:
        raise SetupError(f"misses {truth} by {error:.2%} on {device}. Do not use this installation.")
    return f"finds {truth} within {error:.4%} on {device}"
