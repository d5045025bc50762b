"""Fits one tile: start, refine, report."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from scanside.t1rho.kernels import fitting, reporting
from scanside.t1rho.kernels.cpu import Floats, compiled, rows, table
from scanside.t1rho.network import starter
from scanside.t1rho.options import T1rhoOptions
from scanside.t1rho.solver import Data, Solver
from scanside.t1rho.tiles import Tile

# Keeps the noise's variance, in units of a voxel's peak, a normal float32 with room for arithmetic.
_RELATIVE_NOISE = (1e-8, 1e8)


def map_names(options: T1rhoOptions, *, is_complex: bool) -> tuple[str, ...]:
    """The float32 maps of a fit."""
    parameters = dict.fromkeys(p.name for model in options.signal_models for p in model.parameters)
    estimates = [*parameters, "amplitude", *["phase_deg"] * is_complex]
    errors = [f"{name}_se" for name in estimates if options.uncertainty]
    return (*estimates, *errors, "nrmsr")


def relative_variance(tile: Tile, sigma: float) -> Floats:
    """The noise's variance in each voxel's own unit."""
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        relative = np.float32(sigma) / tile.scales[fitting.PEAK]
    variance: Floats = np.square(np.fmin(np.fmax(relative, _RELATIVE_NOISE[0]), _RELATIVE_NOISE[1]))
    return variance


class Fitter:
    """Holds one request's solvers and networks. Any thread may use it."""

    def __init__(self, tsl_ms: NDArray[np.float64], options: T1rhoOptions, *, is_complex: bool) -> None:
        self.options, self.tsl_ms = options, tsl_ms
        models = options.signal_models
        self.solvers = [Solver(model, tsl_ms, options.bounds_for(model)) for model in models]
        self.networks = [
            starter(model, tsl_ms, options.bounds_for(model), unrefined=options.method == "dl")
            for model in models
            if options.method != "nls"
        ]
        self._starts: list[Callable[[Floats], Floats]] = [*self.networks] or [
            solver.closed_form_start for solver in self.solvers
        ]
        self.names = map_names(options, is_complex=is_complex)
        self.codes = ("model_choice", "status") if len(models) > 1 else ("status",)
        self._report = compiled(reporting.report, models=models, names=(*self.names, *self.codes))
        self._ends = tuple(
            table(*solver.low, *solver.high, *np.array([*options.bounds_for(solver.model).values()]).T.flat)
            for solver in self.solvers
        )

    def least_squares(self, tile: Tile, iteration_cap: int | None = None) -> list[Floats]:
        """Each model's solver state. The cap is the options' unless given."""
        return [
            solver.search(
                Data(tile.parts),
                start(tile.parts[0]),
                self.options.iteration_cap(solver.model) if iteration_cap is None else iteration_cap,
            )
            for solver, start in zip(self.solvers, self._starts, strict=True)
        ]

    def above_floor(self, tile: Tile, states: list[Floats], sigma: float) -> list[Floats]:
        """Goes on from plain least squares to the fit of the Rician mean."""
        variance = relative_variance(tile, sigma)
        return [
            solver.resume(Data(tile.parts), state, self.options.iteration_cap(solver.model), floor=variance)
            for solver, state in zip(self.solvers, states, strict=True)
        ]

    def solve(self, tile: Tile, sigma: float | None) -> list[Floats]:
        states = self.least_squares(tile)
        return self.above_floor(tile, states, sigma) if sigma and self.options.noise == "rician" else states

    def report(self, tile: Tile, states: list[Floats], sigma: float | None) -> Floats:
        """A row for each of `names`, then for each of `codes`."""
        maps = rows(len(self.names) + len(self.codes), tile.scales.shape[1])
        self._report(
            maps, tuple(states), tile.scales, self._ends, table(math.nan if sigma is None else sigma)
        )
        return maps[:, : tile.count]
