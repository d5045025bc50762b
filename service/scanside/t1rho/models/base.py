"""What a signal model is. Models are plain arithmetic, so NumPy, torch and the kernels share them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

Number: TypeAlias = Any
"""A float, a NumPy array, a torch tensor or a value inside a kernel."""
Elementwise: TypeAlias = Callable[[Number], Number]
Bounds: TypeAlias = Mapping[str, tuple[float, float]]
"""The lowest and highest value of each map, in the map's own unit."""

# Stands for log(0): finite, so that it may be multiplied by 0, and low enough that exp(0.01 × it) is 0.
_LOG_OF_ZERO = -1e4


@dataclass(frozen=True)
class Parameter:
    name: str
    """Of its map. A time, named `*_ms`, is solved for as its natural logarithm."""
    low: float
    high: float
    natural_high: float | None = None
    """An upper bound at this value is a result like any other, not a limit that the fit ran into."""

    @property
    def is_time(self) -> bool:
        return self.name.endswith("_ms")

    def to_solver(self, value: Number, log: Elementwise = math.log) -> Number:
        return log(value) if self.is_time else value

    def from_solver(self, value: Number, exp: Elementwise = math.exp) -> Number:
        return exp(value) if self.is_time else value


@dataclass(frozen=True, eq=False, repr=False)
class SignalModel:
    """`amplitude × decay`. The solver's unknowns are the amplitude, then `parameters` in order."""

    name: str
    parameters: tuple[Parameter, ...]
    """The first is the main relaxation time, whose standard error says whether a voxel is determined."""
    decay: Callable[[Sequence[Number], Number, Number, Elementwise], tuple[Number, tuple[Number, ...]]]
    """`(parameters, tsl_ms, log_tsl, exp)` to the decay from 1, and its derivative by each parameter."""
    like_mono: Callable[[Number], tuple[Number, ...]]
    """The start for a voxel whose mono-exponential time has this logarithm."""

    def __repr__(self) -> str:
        return self.name

    @property
    def unknowns(self) -> int:
        return 1 + len(self.parameters)

    @property
    def default_bounds(self) -> dict[str, tuple[float, float]]:
        return {parameter.name: (parameter.low, parameter.high) for parameter in self.parameters}

    def solver_bounds(self, bounds: Bounds) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The lowest and the highest value of each unknown."""
        low, high = ([p.to_solver(bounds[p.name][side]) for p in self.parameters] for side in (0, 1))
        return (0.0, *low), (math.inf, *high)

    def signal(
        self, unknowns: Sequence[Number], tsl_ms: Number, exp: Elementwise, log: Elementwise
    ) -> Number:
        """The signal at `tsl_ms`; the unknowns and the times broadcast against each other."""
        return unknowns[0] * self.decay(unknowns[1:], tsl_ms, log_times(tsl_ms, log), exp)[0]


def log_times(tsl_ms: Number, log: Elementwise) -> Number:
    at_zero = tsl_ms == 0
    return log(tsl_ms + at_zero) + _LOG_OF_ZERO * at_zero
