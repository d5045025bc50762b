"""Measures a model as it is served: through the solver's own door, limits included."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from scanside.runtime.run import Run
from scanside.shim.design import design
from scanside.shim.options import ShimOptions
from scanside.shim.result import Metrics, ShimDesign
from scanside_train.shim.subjects import Subject

# Slices that graze the body are left out, since so few voxels fit any shim.
_FEWEST_VOXELS = 100


class Score(NamedTuple):
    """How even some shims are."""

    cov: float
    """The mean over the shims."""
    null_rate: float
    """The fraction of shims that have nulls."""

    @classmethod
    def of(cls, shims: Sequence[Metrics]) -> "Score":
        """Returns the score of shims with these metrics."""
        return cls(*np.mean([(shim.cov, shim.null_voxels > 0) for shim in shims], axis=0).tolist())


def design_for(subject: Subject, **options: Any) -> ShimDesign:
    """Returns the service's design for a subject, under these options."""
    return design(
        subject.b1,
        ShimOptions(**options),
        Run(),
        mask=subject.mask,
        baseline=subject.baseline,
        voxel_mm=subject.voxel_mm,
    )


def score(subjects: Sequence[Subject], **options: Any) -> tuple[Score, Score]:
    """Returns the scores of one shim per slice, and of the baseline in the same slices.

    Each slice is first scaled to the same baseline field, so that none trades evenness for reaching a target.
    """
    shims = []
    for subject in subjects:
        field = np.abs(subject.b1 @ subject.baseline) * subject.mask
        means = field.sum(axis=(0, 1)) / np.maximum(subject.mask.sum(axis=(0, 1)), 1)
        levelled = subject.b1 / np.where(means > 0, means, 1)[:, None]
        designed = design_for(
            replace(subject, b1=levelled.astype(np.complex64)), mode="slice", **options
        ).shims
        fewest = min(_FEWEST_VOXELS, max(shim.voxels for shim in designed))
        shims += [shim for shim in designed if shim.voxels >= fewest]
    return Score.of([shim.metrics for shim in shims]), Score.of([shim.baseline for shim in shims])
