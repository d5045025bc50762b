"""One fixed shim for a cohort: the service's own design, over the pooled voxels of all its subjects."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from scanside.formats.shim.convention import Convention
from scanside.jobs.shim.result import ShimResult
from scanside.jobs.shim.solve import design_shim
from scanside_train.shim.subjects import Subject

_VOXELS_PER_SUBJECT = 5000
MOST_FOLDS = 5

Weights: TypeAlias = str | NDArray[np.complex128]
"""One complex weight per channel, or text or a path as the option `baseline` takes them."""


def universal_shim(
    subjects: Sequence[Subject], baseline: Weights | None, options: Mapping[str, Any]
) -> ShimResult:
    """Designs one shim over 5,000 voxels of each subject, under the shim's `options`.

    Each subject is first scaled to the same mean baseline field, as by the scanner's own transmit adjustment.
    Without a `baseline`, the mean of the subjects' is used.
    """
    baseline = _mean_baseline(subjects) if baseline is None else baseline
    pooled = [sampled(each.b1[each.mask]) / _measure(each, baseline).overall.mean_field for each in subjects]
    b1 = np.stack(pooled, axis=1)
    return design_shim(b1, np.ones(b1.shape[:-1], bool), baseline=baseline, **options)


def cross_validate(
    subjects: Sequence[Subject], baseline: Weights | None, options: Mapping[str, Any]
) -> dict[str, float]:
    """Returns the mean CoV of the baseline, of a universal shim made without the subject, and of its own."""
    baseline = _mean_baseline(subjects) if baseline is None else baseline
    folds = min(len(subjects), MOST_FOLDS)
    covs = []
    for fold in range(folds):
        others = [subject for index, subject in enumerate(subjects) if index % folds != fold]
        weights = universal_shim(others, baseline, options).weights[0]
        for subject in subjects[fold::folds]:
            own = design_shim(subject.b1, subject.mask, baseline=baseline, **options)
            results = _measure(subject, baseline), _measure(subject, weights), own
            covs.append([result.overall.cov for result in results])
    return dict(zip(("baseline", "universal", "subject's own"), np.mean(covs, axis=0).tolist(), strict=True))


def sampled(voxels: NDArray[Any]) -> NDArray[Any]:
    """Returns 5,000 of a subject's voxels, at random, so that each subject counts alike."""
    return voxels[np.resize(np.random.default_rng(0).permutation(len(voxels)), _VOXELS_PER_SUBJECT)]


def mean_baseline(baselines: Sequence[NDArray[np.complex128]]) -> NDArray[np.complex128]:
    """Each baseline has a common phase of its own, which the principal vector ignores."""
    principal = np.linalg.svd(baselines, full_matrices=False)[2][0]
    return np.asarray(np.abs(baselines).mean(0) * np.exp(1j * np.angle(principal * principal[0].conj())))


def _measure(subject: Subject, weights: Weights) -> ShimResult:
    return design_shim(subject.b1, subject.mask, baseline=weights, weights=weights)


def _mean_baseline(subjects: Sequence[Subject]) -> NDArray[np.complex128]:
    mean = mean_baseline([subject.baseline for subject in subjects])
    return np.asarray(Convention.of_site(len(mean)).weights_out(mean), np.complex128)
