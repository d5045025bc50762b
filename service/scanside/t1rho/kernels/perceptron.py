"""The small network that gives a voxel its start: one definition, for training and for the fit."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain

from scanside.runtime.simd.algebra import Vector
from scanside.runtime.simd.language import Number, Rows, at_least, entry, over_rows, stored, write

# So many units, at two registers each, keep their sums in registers and the multipliers busy.
_AT_ONCE = 4


def perceptron(signals: Number, layers: tuple[Number, ...]) -> Number:
    """W₂ relu(W₁ relu(W₀ signals + b₀) + b₁) + b₂, where `layers` is (W₀, b₀, W₁, b₁, W₂, b₂).

    Training passes torch tensors, with voxels along the last axis; `predict` passes one voxel.
    """
    weight0, bias0, weight1, bias1, weight2, bias2 = layers
    hidden = (weight0 @ signals + bias0).relu()
    hidden = (weight1 @ hidden + bias1).relu()
    return weight2 @ hidden + bias2


def predict(start: Rows, signal: Rows, tables: tuple[Rows, ...], *, widths: tuple[int, ...]) -> None:
    """The program that writes the `perceptron` of a voxel's scaled `signal` to `start`.

    `tables` holds the layers, each transposed and flat, and `widths` their numbers of outputs.
    """
    layers = (
        part
        for weight, bias, width in zip(tables[::2], tables[1::2], widths, strict=True)
        for part in (_Weights(weight, width), bias)
    )
    write(start, perceptron(signal, tuple(layers)).values)


@dataclass(frozen=True)
class _Units:
    """A layer's values in one voxel."""

    values: Vector

    def __add__(self, bias: Rows) -> _Units:
        return _Units(tuple(value + bias[unit] for unit, value in enumerate(self.values)))

    def relu(self) -> _Units:
        return _Units(tuple(at_least(value, 0.0) for value in self.values))


@dataclass(frozen=True)
class _Weights:
    """A matrix with a row of `width` weights for each input."""

    table: Rows
    width: int

    def __matmul__(self, inputs: _Units | Rows) -> _Units:
        values = stored(inputs.values) if isinstance(inputs, _Units) else inputs

        def sums_of(units: range) -> Vector:
            def add(row: Number, sums: Vector) -> Vector:
                value, weights = values[row], (entry(self.table, row, unit, self.width) for unit in units)
                return tuple(so_far + weight * value for so_far, weight in zip(sums, weights, strict=True))

            return over_rows(values, add, (0.0,) * len(units))

        groups = (range(self.width)[first : first + _AT_ONCE] for first in range(0, self.width, _AT_ONCE))
        return _Units(tuple(chain.from_iterable(map(sums_of, groups))))
