"""Figures 9 and 10, and what the network's start saves over a closed-form one."""

import timeit
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from scanside.t1rho.fitter import Fitter
from scanside.t1rho.kernels.descent import Solution
from scanside.t1rho.models import TRAINED_MODELS, Bounds
from scanside.t1rho.network import parameter_bounds, starter
from scanside.t1rho.options import T1rhoOptions
from scanside.t1rho.protocol import Protocol
from scanside.t1rho.tiles import normalised
from scanside_train.served_models import serving
from scanside_train.t1rho.reproduction.methods import paper_voxels
from scanside_train.t1rho.reproduction.report import Report, Row
from scanside_train.t1rho.reproduction.size import Size
from scanside_train.t1rho.reproduction.voxels import TIME_LISTS, TISSUE, Voxels, draw

Result = TypeVar("Result")
Start: TypeAlias = Callable[[NDArray[np.float32]], NDArray[np.float32] | None]
"""From scaled signals to a row per parameter; None leaves the start to the closed form."""

_CAPS = (0, 1, 2, 3, 5, 10, 20, 50, 200, 500)
_TIMING_ROUNDS = 3


class Outcome(NamedTuple):
    """What the solver reached from one start under one cap. `mnad` is in percent."""

    mnad: float
    relative_cost: NDArray[np.float64]
    """Over the voxel's summed squared signal: the square of its NRMSR."""
    iterations: float
    seconds: float


class Trial:
    """The solver alone, on one core, with any start and any cap."""

    def __init__(self, voxels: Voxels, bounds: Bounds) -> None:
        self.voxels, self.bounds = voxels, bounds
        options = T1rhoOptions(model=voxels.model.name, method="nls", bounds=dict(bounds))
        self.fitter = Fitter(Protocol(voxels.tsl_ms), options, is_complex=False)
        self.tile = normalised(voxels.signals.T)

    def network(self, folder: Path | None) -> Start:
        """Returns the start from the network in `folder`, or with None from the shipped one."""
        with serving(folder):
            return starter(self.voxels.model, self.voxels.tsl_ms, self.bounds)

    def middle_of_bounds(self, signals: NDArray[np.float32]) -> NDArray[np.float32]:
        """A start at the centre of the bounds, in the solver's units."""
        middle: NDArray[np.float32] = parameter_bounds(self.voxels.model, self.bounds).mean(
            0, dtype=np.float32
        )
        return middle[:, None].repeat(signals.shape[1], 1)

    def truth(self, signals: NDArray[np.float32]) -> NDArray[np.float32]:
        """A start at each voxel's true parameters."""
        start = self.middle_of_bounds(signals)
        for row, parameter in zip(start, self.voxels.model.parameters, strict=True):
            row[: self.tile.count] = parameter.to_solver(self.voxels.truth[parameter.name])
        return start

    def run(self, start: Start, caps: Iterable[int]) -> Iterator[Outcome]:
        """The outcome of this start under each iteration cap."""
        first, start_seconds = _timed(partial(start, self.tile.parts[0]))
        starts = [None if first is None else tuple(first)]
        for cap in caps:
            (solution,), seconds = _timed(partial(self.fitter.solve, self.tile, cap=cap, starts=starts))
            yield self._outcome(solution, start_seconds + seconds)

    def _outcome(self, solution: Solution, seconds: float) -> Outcome:
        parts, _, count = self.tile
        model, signals = self.voxels.model, parts[0][:, :count]
        unknowns = np.array([*solution.amplitudes, *solution.parameters], float)[:, :count]
        fitted = model.signal(tuple(unknowns), self.fitter.protocol.as_column())
        maps = {p.name: p.from_solver(row) for p, row in zip(model.parameters, unknowns[1:], strict=True)}
        cost = np.square(signals - fitted).sum(0) / np.square(signals).sum(0)
        return Outcome(self.voxels.mean_error(maps), cost, float(solution.iterations[:count].mean()), seconds)


def _closed_form(signals: NDArray[np.float32]) -> None:
    return None


def _timed(call: Callable[[], Result]) -> tuple[Result, float]:
    """The result, and the least of a few timings, since the first may load a kernel."""
    seconds = timeit.repeat(call, number=1, repeat=_TIMING_ROUNDS)
    return call(), min(seconds)


def error_against_iterations(report: Report, size: Size, paper_models: Path) -> None:
    """Adds the error and time of four starts under each iteration cap."""
    report.section(
        "Figures 9 and 10: error against iterations",
        "The voxels of Table 7, from four starts. With a cap of 0, a network's start is `dl`.",
    )
    rows: list[Row] = []
    for model in TRAINED_MODELS.values():
        trial = Trial(paper_voxels(model, size), T1rhoOptions(bounds="paper").bounds_for(model))
        starts: dict[str, Start] = {
            "published network": trial.network(paper_models),
            "shipped network": trial.network(None),
            "closed form": _closed_form,
            "middle of the bounds": trial.middle_of_bounds,
        }
        for name, start in starts.items():
            for cap, outcome in zip(_CAPS, trial.run(start, _CAPS), strict=True):
                rows.append(
                    {"model": model.name, "start": name, "cap": cap, "seconds": outcome.seconds}
                    | {"MNAD": outcome.mnad}
                    | {"NRMSR": float(np.median(np.sqrt(outcome.relative_cost)))}
                )
    for figure, measures in {"figure9": ("MNAD", "seconds"), "figure10": ("NRMSR",)}.items():
        with report.figure(figure, len(measures), len(TRAINED_MODELS)) as axes:
            for panels, measure in zip(axes, measures, strict=True):
                for panel, model_name in zip(panels, TRAINED_MODELS, strict=True):
                    for name in starts:
                        curve = [
                            row[measure] for row in rows if (row["model"], row["start"]) == (model_name, name)
                        ]
                        panel.semilogy([*map(str, _CAPS)], curve, ".-", label=name)
                    panel.set(xlabel="iteration cap", ylabel=measure, title=model_name)
            axes[0, 0].legend()
    report.table("iterations", rows, shown=False)


def savings(report: Report, size: Size) -> None:
    """Adds the iterations, time and missed minima of the network's start and of the closed form."""
    report.section(
        "What the shipped network's start saves",
        "The tissue voxels above, on one core, the start's own time included. A minimum is missed where the "
        "cost is over 1.01 times the lowest from three starts (these two and the truth), plus 1e-6 of the "
        "summed squared signal.",
    )
    rows: list[Row] = []
    for model in TRAINED_MODELS.values():
        for label, tsl_ms in TIME_LISTS.items():
            trial = Trial(draw(model, tsl_ms, TISSUE, size.voxels, size.seed), model.default_bounds)
            caps = [T1rhoOptions().iteration_cap(model)]
            starts: dict[str, Start] = {"network": trial.network(None), "closed form": _closed_form}
            outcomes = {name: next(trial.run(start, caps)) for name, start in starts.items()}
            lowest = np.min([o.relative_cost for o in (*outcomes.values(), *trial.run(trial.truth, caps))], 0)
            rows += [
                {"model": model.name, "times": label, "start": name, "iterations": outcome.iterations}
                | {"ns per voxel": 1e9 * outcome.seconds / size.voxels}
                | {"missed, %": 100 * float(np.mean(outcome.relative_cost > 1.01 * lowest + 1e-6))}
                for name, outcome in outcomes.items()
            ]
    report.table("starts", rows)
