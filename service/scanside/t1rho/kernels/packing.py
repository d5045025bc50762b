"""Descents on the CPU, where the voxels that need more work are packed together and go on without the rest.

Each is one kernel: threads that come back to Python between the steps lose a third of their speed to the GIL.
"""

import itertools
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from scanside.runtime.kernels import allocator, inline, kernel
from scanside.t1rho.kernels import fitting
from scanside.t1rho.kernels.cpu import LANES, Floats, on_vector
from scanside.t1rho.kernels.step import RUNNING, blank_search
from scanside.t1rho.kernels.tracing import leaves, rebuilt
from scanside.t1rho.models import SignalModel

# A vector stops once this share of its voxels is left.
_STRAGGLERS = 0.2
_TOO_FEW_TO_PACK = 4096

Descent = Callable[[Floats, Floats, Any, Any, Floats], None]
"""Fills a state from a start, the data, the times, and `descend`'s `Limits` as a table."""


class Layout(NamedTuple):
    """Where a state keeps what the host reads."""

    height: int
    outcome: int
    amplitude: int
    parameters: slice
    cost: int


@cache
def layout(model: SignalModel, parts: int) -> Layout:
    row = rebuilt(blank_search(model, parts), itertools.count())
    amplitudes, parameters = row.best.point
    span = slice(parameters[0], parameters[-1] + 1)
    return Layout(len(leaves(row)), row.outcome, amplitudes[0], span, row.best.cost)


def gains_by_packing(model: SignalModel) -> bool:
    """With one parameter, voxels finish so nearly together that it costs more than it saves."""
    return len(model.parameters) > 1


@cache
def refiner(model: SignalModel, parts: int) -> Descent:
    """To the nearest minimum."""
    descend, outcome = on_vector(fitting.descend, model=model), layout(model, parts).outcome
    stragglers = _STRAGGLERS * gains_by_packing(model)

    def refine(state: Any, start: Any, data: Any, times: Any, limits: Any) -> None:
        settings = np.ones(len(limits) + 2, np.float32)
        for at in range(len(limits)):
            settings[at] = limits[at]
        packed, some, voxels = state, data, np.empty(0, np.intp)
        while True:
            settings[-1] = stragglers if packed.shape[1] > _TOO_FEW_TO_PACK else 0
            # Made outside the loop, since each tuple counts references to its arrays.
            arguments = (packed, start, some[0], some[1], some[2], times, settings)
            for voxel in range(0, packed.shape[1], LANES):
                descend(voxel, arguments)
            _put(state, voxels, packed)
            voxels = _whole_vectors(state[outcome], np.float32(RUNNING), False)
            if len(voxels) == 0:
                return
            packed = start = _take(state, voxels)
            some, settings[-2] = _take(data, voxels), 0

    return kernel(refine)


@cache
def searcher(model: SignalModel, parts: int) -> Descent:
    """`refiner`, and then a look at the other minima that a model with two times can have.

    They lie where a time that the data hardly fix is on one of its bounds. Such a voxel is fitted again with
    that time held there, and goes on from the better result.
    """
    refine, size = refiner(model, parts), len(model.parameters)
    places = tuple(at for at, parameter in enumerate(model.parameters) if parameter.is_time)
    if len(places) < 2:
        return refine
    looseness, row = on_vector(fitting.looseness, model=model, parts=parts), layout(model, parts)
    height, first_parameter, cost = row.height, row.parameters.start, row.cost

    def search(state: Any, start: Any, data: Any, times: Any, limits: Any) -> None:
        refine(state, start, data, times, limits)
        if limits[-1] == 0:
            return
        variances, rivals = np.empty_like(start), state[first_parameter : first_parameter + size].copy()
        arguments = (variances, state)
        for voxel in range(0, state.shape[1], LANES):
            looseness(voxel, arguments)
        costs, beaten = np.empty(state.shape[1], np.float32), np.zeros(state.shape[1], np.float32)
        for voxel in range(len(costs)):
            costs[voxel] = state[cost, voxel] * np.float32(1 - fitting.CLEARLY_BETTER)
        for at in places:
            reach = np.float32(fitting.LOOSE) * (limits[size + at] - limits[at])
            loose = _whole_vectors(variances[at], reach * reach, True)
            doubted, first, narrowed = _take(data, loose), _take(rivals, loose), limits.copy()
            held = np.empty((height, len(loose)), np.float32)
            for end in (limits[at], limits[size + at]):
                narrowed[at] = narrowed[size + at] = end
                refine(held, first, doubted, times, narrowed)
                for place, voxel in enumerate(loose):
                    if held[cost, place] < costs[voxel]:
                        costs[voxel], beaten[voxel] = held[cost, place], 1
                        for parameter in range(size):
                            rivals[parameter, voxel] = held[first_parameter + parameter, place]
        voxels = _whole_vectors(beaten, np.float32(0), True)
        again = np.empty((height, len(voxels)), np.float32)
        refine(again, _take(rivals, voxels), _take(data, voxels), times, limits)
        _put(state, voxels, again)

    return kernel(search)


@allocator
def _whole_vectors(values: Any, level: Any, above: bool) -> Any:
    """The voxels that are above the level, or that are not; with the last repeated to fill a vector."""
    voxels, count = np.empty(len(values) + LANES, np.intp), 0
    for voxel in range(len(values)):
        voxels[count] = voxel
        count += (values[voxel] > level) == above
    while count % LANES:
        voxels[count] = voxels[count - 1]
        count += 1
    return voxels[:count]


@inline
def _put(array: Any, voxels: Any, packed: Any) -> None:
    for row in range(len(array)):
        for place in range(len(voxels)):
            array[row, np.uintp(voxels[place])] = packed[row, place]


def _take(nest: Any, voxels: Any) -> Any:
    """Those columns of an array, or of each array in nested tuples. For kernels only."""
    raise NotImplementedError


@overload(_take)  # type: ignore[untyped-decorator]
def _take_by_type(nest: Any, voxels: Any) -> Any:
    def of_array(nest: Any, voxels: Any) -> Any:
        packed = np.empty((len(nest), len(voxels)), np.float32)
        for row in range(len(nest)):
            for place in range(len(voxels)):
                packed[row, place] = nest[row, np.uintp(voxels[place])]
        return packed

    def of_tuple(nest: Any, voxels: Any) -> Any:
        return (_take(nest[0], voxels),) + _take(nest[1:], voxels)  # noqa: RUF005

    def of_nothing(nest: Any, voxels: Any) -> Any:
        return ()

    return of_array if isinstance(nest, types.Array) else of_tuple if len(nest) else of_nothing
