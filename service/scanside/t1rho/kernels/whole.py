"""The program that fits a voxel from start to finish, on a GPU, and for `mono` on the CPU too.

It takes the steps of `Solver` with the same programs, which here read and write lists, so that all
state stays in registers. Where the CPU picks voxels out for a further descent, the others sit it out.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from scanside.t1rho.kernels import fitting
from scanside.t1rho.kernels.algebra import Vector
from scanside.t1rho.kernels.language import clip, either, read, where
from scanside.t1rho.kernels.reporting import report
from scanside.t1rho.kernels.step import Search, blank_search
from scanside.t1rho.kernels.tracing import leaves
from scanside.t1rho.models import SignalModel
from scanside.t1rho.models.base import Number


class Variant(NamedTuple):
    """What a kernel is compiled for. Times, bounds, σ and iteration caps are its arguments."""

    models: tuple[SignalModel, ...]
    names: tuple[str, ...]
    closed_form: bool
    rician: bool
    regularised: bool


def fit_voxel(
    maps: Any,
    scales: Any,
    parts: tuple[Any, ...],
    starts: tuple[Any, ...],
    times: tuple[Any, Any],
    ends: tuple[Any, ...],
    settings: Any,
    *,
    variant: Variant,
) -> None:
    """Goes on from `normalise`. `starts` has an array for each model, unless they come in closed form.

    `settings` holds `report`'s noise, the prior's weight, and each model's iteration cap.
    """
    sigma, _, prior_weight, *caps = read(settings, (0.0,) * (3 + len(variant.models)))
    noise = clip(sigma / scales[fitting.PEAK], *fitting.RELATIVE_NOISE)
    floor = noise * noise if variant.rician else None
    states = []
    for at, model in enumerate(variant.models):
        vector = (0.0,) * len(model.parameters)
        problem = _Problem(model, parts, times, *read(ends[at], (vector, vector)), caps[at])
        start = list(vector) if variant.closed_form else starts[at]
        if variant.closed_form:
            fitting.log_linear_start(start, parts[0], times[0], model=model)
        search = _search(problem, read(start, vector))
        if variant.rician:
            search = problem.resume(search, floor)
        if variant.regularised:
            search = _regularised(problem, search, floor, prior_weight * noise * noise)
        states.append(leaves(search))
    report(maps, tuple(states), scales, ends, settings, models=variant.models, names=variant.names)


@dataclass(frozen=True)
class _Problem:
    model: SignalModel
    parts: tuple[Any, ...]
    times: tuple[Any, Any]
    low: Vector
    high: Vector
    cap: Number
    prior: tuple[Vector, ...] = ()

    def refine(self, start: Vector, wanted: Number, otherwise: Search, floor: tuple[Any, ...] = ()) -> Search:
        """The descent from `start` where it is `wanted`; elsewhere the finished search `otherwise`."""
        state, model, none_left = leaves(otherwise), self.model, 0 * self.cap
        settings = (*self.low, *self.high, self.cap, where(wanted, 1.0, 0.0), none_left)
        fitting.descend(state, start, self.parts, floor, self.prior, self.times, settings, model=model)
        return read(state, otherwise)

    @property
    def always(self) -> Number:
        """A traced `True`."""
        return self.cap >= 0

    def afresh(self, start: Vector) -> Search:
        return self.refine(start, self.always, blank_search(self.model, len(self.parts)))

    def resume(self, search: Search, floor: Number | None, wanted: Number | None = None) -> Search:
        amplitudes, parameters = search.best.point
        floors = () if floor is None else ((floor, amplitudes[0]),)
        return self.refine(parameters, self.always if wanted is None else wanted, search, floors)


def _search(problem: _Problem, start: Vector) -> Search:
    """As `packing.searcher`."""
    search, model = problem.afresh(start), problem.model
    times = [at for at, parameter in enumerate(model.parameters) if parameter.is_time]
    if len(times) < 2:
        return search
    variances: list[Number] = list(start)
    fitting.looseness(variances, leaves(search), model=model, parts=len(problem.parts))
    rival, cost, wins = search.best.point.parameters, search.best.cost * (1 - fitting.CLEARLY_BETTER), []
    for at in times:
        reach = fitting.LOOSE * (problem.high[at] - problem.low[at])
        loose, first = (variances[at] > reach * reach) & (problem.cap > 0), rival
        for end in (problem.low[at], problem.high[at]):
            low, high = ((*ends[:at], end, *ends[at + 1 :]) for ends in (problem.low, problem.high))
            held = replace(problem, low=low, high=high).refine(first, loose, search).best
            wins.append(loose & (held.cost < cost))
            rival, cost = where(wins[-1], (held.point.parameters, held.cost), (rival, cost))
    return problem.refine(rival, either(wins), search)


def _regularised(problem: _Problem, search: Search, floor: Number | None, strength: Number) -> Search:
    """As `Fitter._regularised`, for a voxel that is not pooled with its neighbours."""
    ends = list(zip(problem.low, problem.high, strict=True))
    centres = tuple((low + high) / 2 for low, high in ends)
    weights = tuple(4 * strength / ((high - low) * (high - low)) for low, high in ends)
    search = replace(problem, prior=(centres, weights)).resume(search, floor, strength > 0)
    parameters = search.best.point.parameters
    held = replace(problem, prior=(parameters, (fitting.IMMOVABLE,) * len(parameters)))
    own = held.afresh(parameters)
    if floor is not None:
        own = held.resume(own, floor)
    return own._replace(outcome=search.outcome)
