"""Refines a tile of voxels to their bounded least-squares minima."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.t1rho.kernels import fitting
from scanside.t1rho.kernels.cpu import LANES, Floats, compiled, rows, table
from scanside.t1rho.kernels.packing import Descent, layout, refiner, searcher
from scanside.t1rho.kernels.step import Search, blank_search
from scanside.t1rho.kernels.tracing import rebuilt
from scanside.t1rho.models import Bounds, SignalModel
from scanside.t1rho.models.base import log_times


class Data(NamedTuple):
    """What is fitted: arrays with one column per voxel, as `fitting.descend` takes them."""

    parts: tuple[Floats, ...]
    floor: tuple[Floats, ...] = ()
    prior: tuple[Floats, ...] = ()


class Solver:
    """For one model, list of times and set of bounds. A voxel's result depends on nothing but its data."""

    def __init__(self, model: SignalModel, tsl_ms: NDArray[np.float64], bounds: Bounds) -> None:
        self.model = model
        self.low, self.high = (ends[1:] for ends in model.solver_bounds(bounds))
        self.times = (table(*tsl_ms), table(*log_times(tsl_ms, np.log)))
        self._start = compiled(fitting.log_linear_start, model=model)

    def closed_form_start(self, signal: Floats) -> Floats:
        start = rows(len(self.low), signal.shape[1])
        self._start(start, signal, self.times[0])
        return start

    def refine(self, data: Data, start: Floats, iteration_cap: int) -> Floats:
        """The solver's state at the nearest minimum, a column per voxel, which `view` names."""
        return self._descend(refiner(self.model, len(data.parts)), data, start, iteration_cap)

    def search(self, data: Data, start: Floats, iteration_cap: int) -> Floats:
        """The same at the best of the minima."""
        return self._descend(searcher(self.model, len(data.parts)), data, start, iteration_cap)

    def resume(self, data: Data, state: Floats, iteration_cap: int, *, floor: Floats | None = None) -> Floats:
        """Refines from where `state` ended, on other data or with the variance of a noise `floor`."""
        row = layout(self.model, len(data.parts))
        if floor is not None:
            data = data._replace(floor=(np.stack([floor, state[row.amplitude]]),))
        return self.refine(data, state[row.parameters], iteration_cap)

    def amplitude_alone(
        self,
        parts: tuple[Floats, ...],
        fitted: Data,
        state: Floats,
        iteration_cap: int,
        *,
        floor: Floats | None,
    ) -> Floats:
        """Fits the amplitude to `parts`. The parameters and outcome stay those of `state`, from `fitted`."""
        row = layout(self.model, len(fitted.parts))
        parameters = state[row.parameters]
        held = Data(parts, prior=(parameters, np.full_like(parameters, fitting.IMMOVABLE)))
        own = self.refine(held, parameters, iteration_cap)
        if floor is not None:
            own = self.resume(held, own, iteration_cap, floor=floor)
        own[layout(self.model, len(parts)).outcome] = state[row.outcome]
        return own

    def view(self, state: Floats, parts: int) -> Search:
        return rebuilt(blank_search(self.model, parts), iter(state))

    def _descend(self, descent: Descent, data: Data, start: Floats, iteration_cap: int) -> Floats:
        if start.shape != (len(self.low), data.parts[0].shape[1]) or start.shape[1] % LANES:
            raise ValueError(
                f"The start has shape {start.shape}, not a row per parameter and a column per voxel."
            )
        state = rows(layout(self.model, len(data.parts)).height, start.shape[1])
        descent(state, start, tuple(data), self.times, table(*self.low, *self.high, iteration_cap))
        return state
