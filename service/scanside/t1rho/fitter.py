"""Fits one tile: start, refine, report."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from scanside.t1rho.kernels import reporting
from scanside.t1rho.kernels.cpu import Floats, compiled, rows, table
from scanside.t1rho.kernels.fitting import NOISE_SHARE, PEAK, RELATIVE_NOISE
from scanside.t1rho.kernels.packing import gains_by_packing
from scanside.t1rho.kernels.whole import Variant, fit_voxel
from scanside.t1rho.solver import Data, Solver
from scanside.t1rho.tiles import Tile

# The kernels' tests run without pydantic and ONNX Runtime.
if TYPE_CHECKING:
    from scanside.t1rho.network import Starter
    from scanside.t1rho.options import T1rhoOptions

_AIR_MARGIN = 2.0


def map_names(options: "T1rhoOptions", *, is_complex: bool) -> tuple[str, ...]:
    """The float32 maps of a fit."""
    parameters = dict.fromkeys(p.name for model in options.signal_models for p in model.parameters)
    estimates = [*parameters, "amplitude", *["phase_deg"] * is_complex]
    errors = [f"{name}_se" for name in estimates if options.uncertainty]
    return (*estimates, *errors, "nrmsr")


def relative_variance(tile: Tile, sigma: float) -> Floats:
    """The noise's variance in each voxel's own unit."""
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        relative = np.float32(sigma) / tile.scales[PEAK]
    variance: Floats = np.square(np.fmin(np.fmax(relative, RELATIVE_NOISE[0]), RELATIVE_NOISE[1]))
    return variance


class Fitter:
    """Holds one request's solvers and networks. Any thread may use it."""

    def __init__(self, tsl_ms: NDArray[np.float64], options: "T1rhoOptions", *, is_complex: bool) -> None:
        self.options, self.tsl_ms, self.is_complex = options, tsl_ms, is_complex
        models = options.signal_models
        self.solvers = [Solver(model, tsl_ms, options.bounds_for(model)) for model in models]
        self.networks = [] if options.method == "nls" else self._load_networks()
        self._starts: list[Callable[[Floats], Floats]] = [*self.networks] or [
            solver.closed_form_start for solver in self.solvers
        ]
        self.names = map_names(options, is_complex=is_complex)
        self.codes = ("model_choice", "status") if len(models) > 1 else ("status",)
        self._report = compiled(reporting.report, models=models, names=(*self.names, *self.codes))
        self.ends = tuple(
            table(*solver.low, *solver.high, *np.array([*options.bounds_for(solver.model).values()]).T.flat)
            for solver in self.solvers
        )

    def fit(self, tile: Tile, sigma: float | None, pooled: Tile | None = None) -> Floats:
        """A row for each of `names`, then of `codes`. `pooled` holds the neighbours' mean signals."""
        maps = rows(len(self.names) + len(self.codes), tile.scales.shape[1])
        if pooled is None and not gains_by_packing(self.solvers[-1].model):
            # No voxels are set aside, so one kernel does it all, and the solver's state stays in registers.
            starts = tuple(network(tile.parts[0]) for network in self.networks)
            kernel = compiled(fit_voxel, variant=self.variant(sigma))
            kernel(
                maps, tile.scales, tile.parts, starts, self.solvers[0].times, self.ends, self.settings(sigma)
            )
            return maps[:, : tile.count]
        if self.options.method != "rnls" or not sigma:
            states = self._solve(tile, sigma)
        else:
            states = self._regularised(tile, pooled or tile, sigma)
        self._report(maps, tuple(states), tile.scales, self.ends, self.settings(sigma))
        return maps[:, : tile.count]

    def settings(self, sigma: float | None) -> Floats:
        """As `fit_voxel` takes them. `report` takes the first two."""
        air = reporting.air_energy(len(self.tsl_ms), _AIR_MARGIN)
        caps = map(self.options.iteration_cap, self.options.signal_models)
        return table(math.nan if sigma is None else sigma, air, self.options.prior_weight, *caps)

    def variant(self, sigma: float | None) -> Variant:
        """Which single kernel does the work of `fit`, where nothing is pooled."""
        options = self.options
        return Variant(
            options.signal_models,
            (*self.names, *self.codes),
            closed_form=not self.networks,
            rician=bool(sigma) and options.noise == "rician",
            regularised=bool(sigma) and options.method == "rnls",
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

    def _load_networks(self) -> list["Starter"]:
        from scanside.t1rho.network import starter

        options = self.options
        return [
            starter(model, self.tsl_ms, options.bounds_for(model), unrefined=options.method == "dl")
            for model in options.signal_models
        ]

    def _solve(self, tile: Tile, sigma: float | None) -> list[Floats]:
        states = self.least_squares(tile)
        return self.above_floor(tile, states, sigma) if sigma and self.options.noise == "rician" else states

    def _regularised(self, tile: Tile, pooled: Tile, sigma: float) -> list[Floats]:
        """The parameters from the pooled signal and the prior; then the amplitude from the voxel's own."""
        (solver,), (state,) = self.solvers, self._solve(pooled, sigma)
        cap, rician = self.options.iteration_cap(solver.model), self.options.noise == "rician"
        if self.options.prior_weight:
            # A Gaussian midway between the bounds, each of which is one standard deviation away.
            low, high = (table(*ends)[:, None] for ends in (solver.low, solver.high))
            variance = relative_variance(pooled, sigma)
            weights = self.options.prior_weight * 4 / (high - low) ** 2 * variance * tile.scales[NOISE_SHARE]
            data = Data(pooled.parts, prior=(np.repeat((low + high) / 2, len(variance), axis=1), weights))
            state = solver.resume(data, state, cap, floor=variance if rician else None)
        floor = relative_variance(tile, sigma) if rician else None
        return [solver.amplitude_alone(tile.parts, Data(pooled.parts), state, cap, floor=floor)]
