"""One kT-points pulse for a cohort: the service's own design, over the pooled voxels of all its subjects.

It is a universal pulse (Gras et al., Magn Reson Med 77:635, 2017): played in the same volts for everybody,
with no map. So the subjects are not scaled to one another, and its error includes how their loads differ.
"""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.jobs.arguments import split_arguments
from scanside.jobs.pulse import PULSE
from scanside.jobs.pulse.axes import FileAxes
from scanside.jobs.pulse.options import PulseRequest
from scanside.jobs.pulse.result import PulseResult
from scanside.jobs.pulse.solve import PulseScan
from scanside.ptx.result import Baseline
from scanside.pulse.design import design, required
from scanside.pulse.result import PulseDesign
from scanside.runtime.run import Run
from scanside_train.shim.subjects import check_cohort
from scanside_train.shim.universal import MOST_FOLDS, mean_baseline, sampled

_TESLA_PER_UNIT = 1e-9
_LIMITS = ("vops", "global_q", "scanner")
# A weight of 0 would take a held-out subject out of the mask. With this it is simulated, and steers nothing.
_HELD_OUT_WEIGHT = 1e-12


class Subject(NamedTuple):
    """A sample of one subject's voxels, and what a design for that subject alone gave."""

    name: str
    b1: NDArray[np.complex64]
    """`(voxels, channels)`, in nT/V."""
    positions_mm: NDArray[np.float64]
    b0_hz: NDArray[np.floating] | None
    baseline: Baseline
    limits: dict[str, Any]
    """The SAR matrices and the scanner's limits, as `design` takes them."""
    options: PulseRequest
    axes: FileAxes
    nrmse: dict[str, float]
    warnings: list[str]


def read_cohort(scans: Mapping[str, Mapping[str, object]], shared: Mapping[str, object]) -> list[Subject]:
    """Reads each subject's parts. `shared` holds the parts and options of `design_pulse` that all have."""
    subjects = []
    for name, parts in scans.items():
        try:
            subjects.append(_read(name, {**shared, **parts}))
        except InputError as error:
            raise InputError(f"{error} (in {name})") from None
    check_cohort({subject.name: subject.b1 for subject in subjects})
    first, *others = subjects
    for other in others:
        if (other.b0_hz is None) != (first.b0_hz is None):
            raise InputError(f"b0_hz: only one of {first.name} and {other.name} has it. Give all, or none.")
        if pickle.dumps(other.limits) != pickle.dumps(first.limits):
            raise InputError(
                f"data: {first.name} and {other.name} have different SAR files or scanner limits. "
                "Take them out of the folder, and give the strictest as --vops and --baseline."
            )
    return subjects


def universal_pulse(subjects: Sequence[Subject]) -> PulseResult:
    """Returns the pulse for all the subjects. Its waveforms can be saved; its images are of no use."""
    pooled = _design(subjects, np.ones(len(subjects)))
    read = [warning for subject in subjects for warning in subject.warnings]
    if any(subject.baseline.estimated for subject in subjects):
        read.append("The ratios are against a baseline estimated from the maps. Give --baseline.")
    pooled = replace(pooled, warnings=list(dict.fromkeys([*read, *pooled.warnings])))
    return PulseResult.of(pooled, np.eye(4), pooled.mask.shape, subjects[0].axes)


def cross_validate(subjects: Sequence[Subject]) -> dict[str, dict[str, float]]:
    """Returns each subject's NRMSE under a universal pulse made without it, beside its other NRMSEs."""
    folds, held_out = min(len(subjects), MOST_FOLDS), np.empty(len(subjects))
    target_deg, _ = required(subjects[0].options, subjects[0].b1.shape[-1])
    for fold in range(folds):
        unseen = np.arange(len(subjects)) % folds == fold
        flip_deg = _design(subjects, np.where(unseen, _HELD_OUT_WEIGHT, 1)).flip_deg[:, unseen, 0]
        held_out[unseen] = np.sqrt(np.mean((flip_deg / target_deg - 1) ** 2, axis=0))
    return {
        subject.name: subject.nrmse | {"universal": error}
        for subject, error in zip(subjects, held_out.tolist(), strict=True)
    }


def _read(name: str, arguments: Mapping[str, object]) -> Subject:
    parts, options = split_arguments(PULSE, arguments)
    if options.kind != "kt-points":
        raise InputError("kind: a universal pulse is made of kT-points. Leave it out.")
    scan, run = PulseScan(parts, options), Run()
    scan.axes.require()
    loaded = scan.load(run)
    if profile := next((part for part in ("voxel_weights", "target_map") if part in loaded), None):
        raise InputError(f"{profile}: has no effect on a universal pulse. Leave it out.")
    own = design(options=options, run=run, **loaded)
    voxels = tuple(sampled(np.argwhere(own.mask)).T)
    return Subject(
        name,
        (loaded["b1"][voxels] * (loaded["tesla_per_unit"] / _TESLA_PER_UNIT)).astype(np.complex64),
        (scan.affine[:3, :3] @ voxels).T + scan.affine[:3, 3],
        None if loaded["b0_hz"] is None else loaded["b0_hz"][voxels],
        own.baseline,
        {part: loaded[part] for part in _LIMITS if part in loaded},
        options.model_copy(update={"box_mm": None}),
        scan.axes,
        {
            "baseline": own.overall_baseline.nrmse,
            "own static shim": own.pulses[0].static_nrmse,
            "own pulse": own.overall.nrmse,
        },
        scan.inputs.reading.warnings,
    )


def _design(subjects: Sequence[Subject], weights: NDArray[np.float64]) -> PulseDesign:
    """The maps are `(voxels, subjects, 1, channels)`."""

    def pooled(name: str) -> NDArray[Any]:
        return np.stack([getattr(subject, name) for subject in subjects], axis=1)[:, :, None]

    first, b1 = subjects[0], pooled("b1")
    return design(
        b1,
        first.options,
        Run(),
        tesla_per_unit=_TESLA_PER_UNIT,
        affine=np.eye(4),
        positions_mm=pooled("positions_mm"),
        b0_hz=None if first.b0_hz is None else pooled("b0_hz"),
        mask=np.ones(b1.shape[:3], bool),
        voxel_weights=np.broadcast_to(weights[:, None], b1.shape[:3]),
        baseline=mean_baseline([subject.baseline.weights for subject in subjects]),
        **first.limits,
    )
