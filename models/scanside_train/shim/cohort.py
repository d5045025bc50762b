"""The subjects that a command works on: a site's, or simulated ones."""

import hashlib
from collections.abc import Sequence

from rich.progress import track

from scanside_train.device import training_device
from scanside_train.shim.recipe import Cohort
from scanside_train.shim.simulator.cohorts import COILS_PER_BODY, one_coil_cohort, varied_cohort
from scanside_train.shim.subjects import Subject, read_subjects


def gather(cohort: Cohort, *, varied: bool = False) -> tuple[list[Subject], str]:
    """Reads or simulates the subjects, and describes them in words. Unless `varied`, they share a coil."""
    if cohort.data is not None:
        subjects = read_subjects(cohort.data, cohort.voxel_mm)
        return (
            subjects,
            f"A site's maps of {len(subjects)} subjects in one {subjects[0].channels}-channel coil",
        )
    simulate, coils = (varied_cohort, COILS_PER_BODY) if varied else (one_coil_cohort, 1)
    simulated = simulate(cohort.subjects, cohort.seed, training_device(), cohort.cells)
    what = (
        f"bodies (heads at 7 and 9.4 T, torsos at 3 T), each in {coils} random coils of 2 to 32 channels"
        if varied
        else "heads at 7 T in one 8-channel coil, in sagittal slices"
    )
    subjects = list(track(simulated, "Simulating", cohort.subjects * coils))
    return subjects, f"{cohort.subjects} simulated {what}"


def identity(cohort: Cohort, subjects: Sequence[Subject]) -> dict[str, object]:
    """Returns the settings that a checkpoint must share with the run that resumes it."""
    digest = hashlib.sha256(" ".join(subject.name for subject in subjects).encode())
    return cohort.model_dump(mode="json") | {"data": digest.hexdigest()}
