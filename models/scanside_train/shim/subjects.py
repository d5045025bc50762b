"""The subjects that a network learns from, and their split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.cli.subjects import PartPaths, find_subjects
from scanside.errors import InputError
from scanside.jobs.job import Job
from scanside.jobs.shim import SHIM
from scanside.jobs.shim.solve import design_shim
from scanside_train.shim.recipe import FEWEST_SUBJECTS


@dataclass(frozen=True)
class Subject:
    """One body's B1+ maps in one coil, with its mask `(x, y, z)` and baseline weights `(channels,)`."""

    name: str
    """Shared by all the maps of one body, which never fall on both sides of a split."""
    b1: NDArray[np.complex64]
    """`(x, y, z, channels)`, 0 outside the mask."""
    mask: NDArray[np.bool_]
    baseline: NDArray[np.complex128]
    voxel_mm: tuple[float, float, float] | None

    @property
    def channels(self) -> int:
        """The coil's count of transmit channels."""
        return int(self.b1.shape[-1])


class Split(NamedTuple):
    """Subjects in three sets that share no body."""

    training: list[Subject]
    validation: list[Subject]
    test: list[Subject]

    def describe(self) -> str:
        """Says in words how many bodies each set has."""
        training, validation, test = (len({subject.name for subject in part}) for part in self)
        return f"split by subject into {training} to train, {validation} to validate and {test} to test"


def split_subjects(subjects: Sequence[Subject], seed: int) -> Split:
    """Splits the bodies at random: 80% to train, 10% to validate and 10% to test."""
    names = np.random.default_rng(seed).permutation(sorted({subject.name for subject in subjects})).tolist()
    tenth = max(round(len(names) / 10), 1)
    parts = names[2 * tenth :], names[tenth : 2 * tenth], names[:tenth]
    return Split(
        *([subject for name in part for subject in subjects if subject.name == name] for part in parts)
    )


def subject_files(job: Job, folder: Path) -> dict[str, PartPaths]:
    """Returns each subject's files, as `--cohort` finds them. Raises `InputError` if there are too few."""
    if not folder.is_dir():
        raise InputError(f"data: {folder} is not a folder. Give one with a file or subfolder per subject.")
    subjects = find_subjects(job, folder, ())
    if len(subjects) < FEWEST_SUBJECTS:
        raise InputError(
            f"data: the count of subjects in {folder} is {len(subjects)}, and some must be held out. "
            f"Give at least {FEWEST_SUBJECTS}, each as one file or subfolder."
        )
    return subjects


def check_cohort(maps: Mapping[str, NDArray[np.complex64]]) -> None:
    """Raises `InputError` unless the subjects' maps, channels last, are of one coil and all differ."""
    named = list(maps.items())
    for index, (name, b1) in enumerate(named):
        if b1.shape[-1] != named[0][1].shape[-1]:
            raise InputError(
                f"data: {named[0][0]} has {named[0][1].shape[-1]} channels and {name} has {b1.shape[-1]}. "
                "Give the maps of one coil."
            )
        if twin := next((other for other, same in named[:index] if np.array_equal(same, b1)), None):
            raise InputError(
                f"data: {twin} and {name} hold the same maps, which would spoil the held-out figures. "
                "Remove one."
            )


def read_subjects(folder: Path, voxel_mm: float | None = None) -> list[Subject]:
    """Reads a folder as `scanside shim --cohort` does. `voxel_mm` is for files that give no voxel size."""
    subjects = [_read(*subject) for subject in subject_files(SHIM, folder).items()]
    check_cohort({subject.name: subject.b1 for subject in subjects})
    assumed = (voxel_mm,) * 3 if voxel_mm else None
    return [replace(subject, voxel_mm=subject.voxel_mm or assumed) for subject in subjects]


def _read(name: str, parts: PartPaths) -> Subject:
    try:
        arguments: dict[str, Any] = {"b1": None, **parts}
        solved = design_shim(**arguments, method="cnn").solved
    except InputError as error:
        raise InputError(f"data: {name} is not one subject's maps. {error}") from None
    b1, mask = solved.design.maps.b1, solved.design.mask
    cleaned = np.where(mask[..., None] & np.isfinite(b1), b1, 0).astype(np.complex64)
    return Subject(name, cleaned, mask, solved.design.baseline.weights, solved.grid.voxel_mm)
