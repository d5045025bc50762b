"""Forward-mode differentiation by dual numbers. It imports no array library, so that it loads at once."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

Number: TypeAlias = Any
"""Whatever has arithmetic: a float, a NumPy array, a torch tensor, a traced value or a `Dual` of those."""


def exp(x: Number) -> Number:
    """e to the power `x`, for any `Number`."""
    return _elementary("exp", x)


def log(x: Number) -> Number:
    """The natural logarithm of any positive `Number`."""
    return _elementary("log", x)


def sqrt(x: Number) -> Number:
    """The square root of any `Number` that is not a `Dual`."""
    return _elementary("sqrt", x)


def _elementary(name: str, x: Number) -> Number:
    if hasattr(x, name):
        return getattr(x, name)()
    return getattr(x.__array_namespace__() if hasattr(x, "__array_namespace__") else math, name)(x)


@dataclass(frozen=True)
class Dual:
    """A value with its derivatives, which each operation carries along by the chain rule."""

    value: Number
    slopes: Mapping[int, Number]
    """By the index of the unknown. Zeros are left out, so that no instruction is spent on them."""
    logarithm: Dual | None = None
    """Set by `exp`, so that `log` and division undo it exactly and for free."""

    # Makes NumPy leave `array * dual` to us.
    __array_ufunc__ = None

    def __add__(self, other: Number) -> Dual:
        if not isinstance(other, Dual):
            return Dual(self.value + other, self.slopes)
        both = {at: slope + other.slopes[at] for at, slope in self.slopes.items() if at in other.slopes}
        return Dual(self.value + other.value, {**self.slopes, **other.slopes, **both})

    def __mul__(self, other: Number) -> Dual:
        if not isinstance(other, Dual):
            return self._chained(self.value * other, other)
        return Dual(self.value * other.value, (self * other.value + other * self.value).slopes)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dual:
        return Dual(-self.value, {at: -slope for at, slope in self.slopes.items()})

    def __sub__(self, other: Number) -> Dual:
        return self.__add__(-other)

    def __rsub__(self, other: Number) -> Dual:
        return (-self).__add__(other)

    def __truediv__(self, other: Number) -> Dual:
        return self.__mul__(1 / other)

    def __rtruediv__(self, other: Number) -> Dual:
        return (-self.log()).exp().__mul__(other) if self.logarithm else self._inverse().__mul__(other)

    def exp(self) -> Dual:
        """See the function `exp`."""
        value = exp(self.value)
        return Dual(value, self._chained(value, value).slopes, self)

    def log(self) -> Dual:
        """See the function `log`."""
        return self.logarithm or self._chained(log(self.value), 1 / self.value)

    def _inverse(self) -> Dual:
        inverse = 1 / self.value
        return self._chained(inverse, -inverse * inverse)

    def _chained(self, value: Number, factor: Number) -> Dual:
        return Dual(value, {at: factor * slope for at, slope in self.slopes.items()})


def unknowns(values: tuple[Number, ...]) -> tuple[Dual, ...]:
    """The values as the independent variables 0, 1, ..."""
    return tuple(Dual(value, {at: 1.0}) for at, value in enumerate(values))


def gradient(result: Dual, count: int) -> tuple[Number, ...]:
    """The derivatives of a result by each of `count` unknowns."""
    return tuple(result.slopes.get(at, 0.0) for at in range(count))
