"""What the matrix needs to know of each job, so that the rest of it never asks which job it has."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks import formats, peers, subjects
from scanside.jobs.job import Job
from scanside.jobs.pulse import PULSE
from scanside.jobs.shim import SHIM
from scanside.jobs.t1rho import T1RHO
from tests.t1rho.reference import BOUNDS

_HEAD_TITLES = {"slice": "one slice", "whole": "a head", "tenfold": "ten times a head"}
_PEER_SLICES = {"slice": 1, "whole": 4, "tenfold": 1}
_SCIPY_BUDGET_S = 0.25


@dataclass(frozen=True, eq=False)
class Bench:
    job: Job
    function: str
    """Its name in the package, and in the client."""
    subject: Callable
    """That of a case that names none."""
    plain: dict
    """The plain call's arguments, which each case changes."""
    kept: tuple[str, ...]
    """The options that choose the work. A case's floor is the plain call with the case's values of these."""
    arrays: Callable
    """From a result to its arrays, by name."""
    titles: dict[str, str]
    """Of the sizes."""
    peer: str
    peer_seconds: Callable
    """From a request, and a process of its own for the peer. None where the peer has no such feature."""


def values(subject):
    return subject.values


def regions(subject):
    return subject.regions


def _scipy_seconds(request, _):
    """With `auto`, the loop would fit all three models."""
    subject, models = request.subject, request.job.options.parse(request.options).signal_models
    if any(model.name not in BOUNDS for model in models):
        return None
    return sum(
        request.shelf.figure(
            (request.case.subject, model.name),
            lambda name=model.name: peers.scipy_seconds(
                name, subject.values, subject.tsl_ms, _SCIPY_BUDGET_S
            ),
        )
        for model in models
    )


def _by_slice_seconds(cost, request, process):
    arguments = request.subject.values, request.subject.regions, _PEER_SLICES[request.shelf.size]
    return request.shelf.figure(
        (request.case.subject, cost), lambda: process.submit(cost, *arguments).result().seconds
    )


def _spokes_seconds(request, process):
    if request.options.get("kind") == "spokes" and "points" not in request.options:
        return _by_slice_seconds(peers.spokes_cost, request, process)
    return None


FITS = Bench(
    T1RHO,
    "fit_t1rho",
    subjects.knee,
    plain={"images": values, "tsl_ms": lambda subject: subject.tsl_ms},
    kept=("model",),
    arrays=lambda result: result.maps,
    titles={"slice": "one slice", "whole": "a knee", "tenfold": "ten knees"},
    peer="SciPy loop",
    peer_seconds=_scipy_seconds,
)
SHIMS = Bench(
    SHIM,
    "design_shim",
    subjects.head,
    plain={"b1": values, "mask": regions, "mode": "slice"},
    kept=("mode", "multiband", "slice_groups"),
    arrays=lambda result: {"field": result.field},
    titles=_HEAD_TITLES,
    peer="SigPy",
    peer_seconds=lambda request, process: _by_slice_seconds(peers.sigpy_cost, request, process),
)
PULSES = Bench(
    PULSE,
    "design_pulse",
    subjects.head,
    # An array has no position, which a pulse needs.
    plain={"b1": formats.HEAD_NII, "mask": regions, "b1_unit": "nt/v", "flip_angle_deg": 8, "pulse_ms": 1},
    kept=("kind", "points", "flip_angle_deg", "pulse_ms"),
    arrays=lambda result: {"flip_deg": result.flip_deg, "baseline_flip_deg": result.baseline_flip_deg},
    titles=_HEAD_TITLES,
    peer="pypulseqpp",
    peer_seconds=_spokes_seconds,
)
BENCHES = (FITS, SHIMS, PULSES)
