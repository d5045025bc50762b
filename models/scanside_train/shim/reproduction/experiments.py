"""Trains the paper's networks, and measures them, MLS and the shipped network on the test subjects."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from scanside.shim.region.metrics import NULL_FRACTION, null_mask
from scanside_train.served_models import serving
from scanside_train.shim import paper
from scanside_train.shim.assessment import design_for
from scanside_train.shim.cohort import gather, identity
from scanside_train.shim.paper import TARGET_DEG, PaperNetwork
from scanside_train.shim.recipe import Study
from scanside_train.shim.subjects import Split, Subject, split_subjects

MLS, CNN, SHIPPED = "MLS", "paper's CNN", "shipped network"
TRAINING_SIZES = (1, 2, 6, 15, 35, 86, 211, 514, 1254, 3059)


class Outcome(NamedTuple):
    """The field that one method gives in one test sample, and its metrics."""

    subject: str
    slices: list[int]
    rmse_deg: float
    cov: float
    energy: float
    null_voxels: int
    flip_deg: NDArray[np.float64]
    """`(x, y, slices)`, NaN outside the mask."""


Comparison = dict[str, list[Outcome]]
"""By method, for the same samples in the same order."""


class Experiments:
    """The paper's experiments, all on one cohort and one split of it."""

    def __init__(self, study: Study, checkpoints: Path) -> None:
        subjects, what = gather(study)
        split = split_subjects(subjects, study.seed)
        self.data = f"{what}, {split.describe()}"
        self._study, self._checkpoints, self._identity = study, checkpoints, identity(study, subjects)
        self._preprocessing = paper.Preprocessing.of(split.training)
        self._split = Split(*([self._preprocessing.apply(subject) for subject in part] for part in split))

    def compare(self, variant: str) -> tuple[Comparison, int]:
        """Returns each method's outcomes in the mode `variant`, and the CNN's count of training samples."""
        samples = self._samples(self._split.training, variant)
        with serving(None):
            designed = {MLS: self._designed(variant, "mls"), SHIPPED: self._designed(variant, "cnn")}
        learned = self._inferred(self._train(variant, samples), variant)
        return {MLS: designed[MLS], CNN: learned, SHIPPED: designed[SHIPPED]}, len(samples)

    def size_study(self) -> dict[int, tuple[float, list[Outcome]]]:
        """Returns the validation RMSE (°) and the test outcomes for each number of training slices."""
        samples = self._samples(self._split.training, "slice")
        validation = self._samples(self._split.validation, "slice")
        rows = {}
        for size in [*(size for size in TRAINING_SIZES if size < len(samples)), len(samples)]:
            network = self._train("slice", samples[:size])
            with torch.no_grad():
                loss = float(np.mean([network.rmse_deg(sample).item() for sample in validation]))
            rows[size] = loss, self._inferred(network, "slice")
        return rows

    def _samples(self, subjects: Sequence[Subject], variant: str) -> list[paper.Sample]:
        return paper.samples_of(subjects, variant, self._preprocessing.scale)

    def _train(self, variant: str, samples: Sequence[paper.Sample]) -> PaperNetwork:
        print(f"Training the {variant} network on {len(samples)} samples", flush=True)
        checkpoint, study = self._checkpoints / f"{variant}-{len(samples)}", self._study
        return paper.train_paper(
            variant, samples, self._preprocessing, study.epochs, study.seed, checkpoint, self._identity
        )

    @torch.no_grad()
    def _inferred(self, network: PaperNetwork, variant: str) -> list[Outcome]:
        samples = self._samples(self._split.test, variant)
        return self._outcomes(variant, [network.weights(sample).cpu().numpy() for sample in samples])

    def _designed(self, variant: str, method: str) -> list[Outcome]:
        """With no limits, as in the paper, and driven at the scale of least RMSE."""
        weights = []
        for subject in self._split.test:
            groups = paper.regions_of(subject, variant)
            options = {"mode": "multislice", "slice_groups": groups, "max_power_ratio": math.inf}
            for shim in design_for(subject, method=method, **options).shims:
                mean_deg = shim.metrics.mean_field / self._preprocessing.scale
                weights.append(shim.weights * TARGET_DEG / (mean_deg * (1 + shim.metrics.cov**2)))
        return self._outcomes(variant, weights)

    def _outcomes(self, variant: str, weights: Sequence[NDArray[np.complexfloating]]) -> list[Outcome]:
        places = [
            (subject, group) for subject in self._split.test for group in paper.regions_of(subject, variant)
        ]
        outcomes = []
        for (subject, slices), drive in zip(places, weights, strict=True):
            mask = subject.mask[:, :, slices]
            flip_deg = np.where(
                mask, np.abs(subject.b1[:, :, slices] @ drive) / self._preprocessing.scale, np.nan
            )
            inside = flip_deg[mask]
            outcomes.append(
                Outcome(
                    subject.name,
                    slices,
                    rmse_deg=float(np.sqrt(np.mean((inside - TARGET_DEG) ** 2))),
                    cov=float(inside.std() / inside.mean()),
                    energy=float(np.vdot(drive, drive).real / TARGET_DEG**2),
                    null_voxels=int(null_mask(flip_deg < NULL_FRACTION * TARGET_DEG).sum()),
                    flip_deg=flip_deg,
                )
            )
        return outcomes


def column(outcomes: Sequence[Outcome], metric: str) -> NDArray[np.float64]:
    """Returns one field of every outcome, `(outcomes,)`."""
    return np.array([getattr(outcome, metric) for outcome in outcomes], np.float64)
