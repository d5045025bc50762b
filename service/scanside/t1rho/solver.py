"""Refines a tile of voxels to their bounded least-squares minima."""

import itertools
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.t1rho.kernels import fitting
from scanside.t1rho.kernels.cpu import Floats, compiled, padded, rows, table
from scanside.t1rho.kernels.step import RUNNING, Search, blank_search
from scanside.t1rho.kernels.tracing import leaves, rebuilt
from scanside.t1rho.models import Bounds, SignalModel
from scanside.t1rho.models.base import log_times

# A vector stops once this share of its voxels is left; those are packed together and go on.
_STRAGGLERS = 0.2
_TOO_FEW_TO_PACK = 4096


class Data(NamedTuple):
    """What is fitted: arrays with one column per voxel, as `fitting.descend` takes them."""

    parts: tuple[Floats, ...]
    floor: tuple[Floats, ...] = ()
    prior: tuple[Floats, ...] = ()

    def of(self, voxels: NDArray[np.intp]) -> "Data":
        return Data(*(tuple([array.take(voxels, axis=1) for array in arrays]) for arrays in self))


class _Layout(NamedTuple):
    """Where a state keeps what the host reads."""

    height: int
    outcome: int
    amplitude: int
    parameters: slice
    cost: int


@cache
def _layout(model: SignalModel, parts: int) -> _Layout:
    row = rebuilt(blank_search(model, parts), itertools.count())
    amplitudes, parameters = row.best.point
    span = slice(parameters[0], parameters[-1] + 1)
    return _Layout(len(leaves(row)), row.outcome, amplitudes[0], span, row.best.cost)


class Solver:
    """For one model, list of times and set of bounds. A voxel's result depends on nothing but its data."""

    def __init__(self, model: SignalModel, tsl_ms: NDArray[np.float64], bounds: Bounds) -> None:
        self.model = model
        self.low, self.high = (ends[1:] for ends in model.solver_bounds(bounds))
        self.times = (table(*tsl_ms), table(*log_times(tsl_ms, np.log)))
        self._descend = compiled(fitting.descend, model=model)
        self._start = compiled(fitting.log_linear_start, model=model)

    def closed_form_start(self, signal: Floats) -> Floats:
        start = rows(len(self.low), signal.shape[1])
        self._start(start, signal, self.times[0])
        return start

    def refine(
        self, data: Data, start: Floats, iteration_cap: int, *, held: tuple[int, float] | None = None
    ) -> Floats:
        """The solver's state, a column per voxel, which `view` names. `held` fixes one parameter."""
        if start.shape != (len(self.low), data.parts[0].shape[1]):
            raise ValueError(
                f"The start has shape {start.shape}, not a row per parameter and a column per voxel."
            )
        low, high = list(self.low), list(self.high)
        if held is not None:
            low[held[0]] = high[held[0]] = held[1]
        state = rows(_layout(self.model, len(data.parts)).height, start.shape[1])
        self._finish(state, data, start, (*low, *high, iteration_cap))
        return state

    def search(self, data: Data, start: Floats, iteration_cap: int) -> Floats:
        """`refine`, and then a look at the other minima that a model with two times can have.

        They lie where a time that the data hardly fix is on one of its bounds. Such a voxel is fitted again
        with that time held there, and goes on from the better result.
        """
        state, parts = self.refine(data, start, iteration_cap), len(data.parts)
        times = [at for at, parameter in enumerate(self.model.parameters) if parameter.is_time]
        if len(times) < 2 or iteration_cap == 0:
            return state
        variances = rows(len(self.low), state.shape[1])
        compiled(fitting.looseness, model=self.model, parts=parts)(variances, state)
        row = _layout(self.model, parts)
        rivals, costs = state[row.parameters].copy(), state[row.cost] * (1 - fitting.CLEARLY_BETTER)
        beaten = np.zeros(state.shape[1], bool)
        for at in times:
            loose = _whole_vectors(variances[at] > (fitting.LOOSE * (self.high[at] - self.low[at])) ** 2)
            if loose.size == 0:
                continue
            doubted, first = data.of(loose), rivals.take(loose, axis=1)
            for end in (self.low[at], self.high[at]):
                held = self.refine(doubted, first, iteration_cap, held=(at, end))
                won = np.flatnonzero(held[row.cost] < costs[loose])
                voxels = loose[won]
                rivals[:, voxels] = held[row.parameters, won]
                costs[voxels], beaten[voxels] = held[row.cost, won], True
        if (voxels := _whole_vectors(beaten)).size:
            state[:, voxels] = self.refine(data.of(voxels), rivals.take(voxels, axis=1), iteration_cap)
        return state

    def resume(self, data: Data, state: Floats, iteration_cap: int, *, floor: Floats | None = None) -> Floats:
        """Refines from where `state` ended, on other data or with the variance of a noise `floor`."""
        row = _layout(self.model, len(data.parts))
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
        row = _layout(self.model, len(fitted.parts))
        parameters = state[row.parameters]
        held = Data(parts, prior=(parameters, np.full_like(parameters, fitting.IMMOVABLE)))
        own = self.refine(held, parameters, iteration_cap)
        if floor is not None:
            own = self.resume(held, own, iteration_cap, floor=floor)
        own[_layout(self.model, len(parts)).outcome] = state[row.outcome]
        return own

    def view(self, state: Floats, parts: int) -> Search:
        return rebuilt(blank_search(self.model, parts), iter(state))

    def _finish(self, state: Floats, data: Data, start: Floats | None, limits: tuple[float, ...]) -> None:
        # With one parameter, voxels finish so nearly together that packing costs more than it saves.
        leave = _STRAGGLERS if state.shape[1] > _TOO_FEW_TO_PACK and len(self.low) > 1 else 0.0
        settings = table(*limits, start is not None, leave)
        self._descend(state, state if start is None else start, *data, self.times, settings)
        if (
            leave
            and (left := _whole_vectors(state[_layout(self.model, len(data.parts)).outcome] == RUNNING)).size
        ):
            packed = state.take(left, axis=1)
            self._finish(packed, data.of(left), None, limits)
            state[:, left] = packed


def _whole_vectors(chosen: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The chosen voxels, with the last repeated to fill a vector."""
    voxels = np.flatnonzero(chosen)
    return voxels.take(np.arange(padded(voxels.size)), mode="clip")
