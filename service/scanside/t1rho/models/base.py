"""What a signal model declares. Models are plain arithmetic, so NumPy, torch and the kernels share them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from scanside.runtime.simd.dual import Dual, Number, exp, gradient, log, unknowns
from scanside.t1rho.protocol import Protocol

Bounds: TypeAlias = Mapping[str, tuple[float, float]]
"""The lowest and highest value of each map, in the map's own unit."""


@dataclass(frozen=True)
class Parameter:
    """A fitted value, and its map. A time is named `*_ms`, and is solved for as its natural logarithm."""

    name: str
    title: str
    """For the report and the page."""
    low: float
    high: float
    """The default bounds."""
    widest: tuple[float, float] = (1e-3, 1e6)
    """What a user's bounds may span, so that the model stays finite in float32."""
    natural_high: float | None = None
    """An upper bound at this value is a result like any other, not a limit that the fit ran into."""
    try_bounds: bool = False
    """Whether the cost can have other minima with this time on a bound, which the search must then try."""

    @property
    def is_time(self) -> bool:
        """Whether it is a relaxation time in ms."""
        return self.name.endswith("_ms")

    def to_solver(self, value: Number) -> Number:
        """From the map's unit to the solver's."""
        return log(value) if self.is_time else value

    def from_solver(self, value: Number) -> Number:
        """From the solver's unit to the map's."""
        return exp(value) if self.is_time else value


@dataclass(frozen=True)
class Derived:
    """A map that is computed from the fitted values. Its standard error follows by the delta method."""

    name: str
    title: str
    formula: Callable[..., Number]
    """Of the amplitude and then each parameter, in the maps' units."""
    is_signal: bool = False
    """Whether it is proportional to the amplitude, and so in the images' unit."""


@dataclass(frozen=True, eq=False, repr=False)
class SignalModel:
    """signal = amplitude × decay. The solver's unknowns are the amplitude, then `parameters` in order."""

    name: str
    parameters: tuple[Parameter, ...]
    """The first is the main relaxation time."""
    decay: Callable[..., Number]
    """Of one image's `columns` and then each parameter, in the maps' units. It may use `+ - * /` and the
    `exp` and `log` of `runtime.simd.dual`, which also take its derivatives."""
    start: Callable[[Number], tuple[Number, ...]]
    """The parameters to start from, for a voxel whose log-linear fit gives this time in ms."""
    columns: Callable[[Protocol], tuple[Number, ...]] = lambda protocol: (protocol.tsl_ms,)
    """What `decay` needs to know of each image. It is computed once for all voxels."""
    derived: tuple[Derived, ...] = ()
    main_times: int = 1
    """How many of the first parameters the data must determine for a voxel to count as determined."""
    auto_penalty: float | None = None
    """`auto` takes the model with the lowest cost / σ² + this. None keeps the model out of `auto`."""
    has_network: bool = False
    """Whether a trained model `t1rho-<name>` gives the start. If not, `start` does."""
    packed: bool = False
    """Whether voxels' iteration counts differ enough for packing the slow ones to pay."""
    standard_cap: int = 200
    """The iteration cap of `preset=standard`."""
    adjust_bounds: Callable[[Bounds, Protocol | None], Bounds] = lambda given, protocol: {}
    """The default bounds that change with the user's own, or with the protocol once that is known. Raises
    `ValueError` if the user's cannot be used."""

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self.default_bounds)})"

    def __str__(self) -> str:
        return self.name

    @property
    def unknowns(self) -> int:
        """The count of parameters, with the amplitude."""
        return 1 + len(self.parameters)

    @property
    def maps(self) -> tuple[Parameter | Derived, ...]:
        """The maps that it declares."""
        return (*self.parameters, *self.derived)

    @property
    def default_bounds(self) -> dict[str, tuple[float, float]]:
        """As the parameters declare them, before `adjust_bounds`."""
        return {parameter.name: (parameter.low, parameter.high) for parameter in self.parameters}

    def solver_bounds(self, bounds: Bounds) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The lowest and the highest value of each unknown, in the solver's units."""
        low, high = ([p.to_solver(bounds[p.name][side]) for p in self.parameters] for side in (0, 1))
        return (0.0, *low), (math.inf, *high)

    def in_map_units(self, parameters: Sequence[Number]) -> list[Number]:
        """The parameters, given in the solver's units, as `decay` takes them."""
        return [p.from_solver(value) for p, value in zip(self.parameters, parameters, strict=True)]

    def solver_start(self, time_ms: Number) -> tuple[Number, ...]:
        """`start`, in the solver's units."""
        return tuple(
            p.to_solver(value) for p, value in zip(self.parameters, self.start(time_ms), strict=True)
        )

    def signal(self, unknowns: Sequence[Number], protocol: Protocol) -> Number:
        """The signal of each image. The unknowns, in the solver's units, broadcast against the columns."""
        constants = self.in_map_units([Dual(value, {}) for value in unknowns[1:]])
        return unknowns[0] * self.decay(*self.columns(protocol), *constants).value

    def jacobian(self, parameters: Sequence[float], protocol: Protocol) -> Number:
        """`(unknowns, images)`: the derivatives of the signal at an amplitude of 1, in the solver's units."""
        decay, slopes = self.linearised(parameters, self.columns(protocol))
        return decay.__array_namespace__().asarray([decay, *slopes])

    def linearised(
        self, parameters: Sequence[Number], columns: Sequence[Number]
    ) -> tuple[Number, tuple[Number, ...]]:
        """The decay, and its derivative by each of the parameters, which are in the solver's units."""
        decay = self.decay(*columns, *self.in_map_units(unknowns(tuple(parameters))))
        # A constant derivative gets the decay's shape.
        slopes = gradient(decay, len(parameters))
        return decay.value, tuple(0 * decay.value + s if isinstance(s, float) else s for s in slopes)
