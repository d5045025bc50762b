"""A model's decay as data, which the console page evaluates to draw a voxel's curve."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from scanside.t1rho.models.base import SignalModel
from scanside.t1rho.protocol import Protocol

Formula: TypeAlias = "float | str | list[Formula]"
"""A number, the name of a map or `tsl_ms`, or a list of an operation and its operands."""


def formula(model: SignalModel) -> Formula:
    """The decay as a function of `tsl_ms` and the model's maps, found by running it on symbols."""
    parameters = (_Symbol(parameter.name) for parameter in model.parameters)
    decay: _Symbol = model.decay(*model.columns(Protocol(_Symbol("tsl_ms"))), *parameters)
    return decay.formula


def _operation(name: str, order: int = 1) -> Callable[..., _Symbol]:
    return lambda *operands: _Symbol([name, *(getattr(each, "formula", each) for each in operands[::order])])


class _Symbol:
    def __init__(self, formula: Formula) -> None:
        self.formula = formula

    __add__, __sub__, __mul__, __truediv__, __eq__ = map(_operation, "+-*/=")  # type: ignore[assignment]
    __radd__, __rsub__, __rmul__, __rtruediv__ = (_operation(sign, -1) for sign in "+-*/")
    __neg__, exp, log = map(_operation, ("neg", "exp", "log"))
