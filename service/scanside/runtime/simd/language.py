"""What a program may use besides operators. Each function takes traced values or NumPy arrays."""

import math
from collections.abc import Callable, Iterable
from functools import reduce
from operator import add, or_
from typing import Any, TypeAlias

import numpy as np

from scanside.runtime.simd.dual import Number as Number
from scanside.runtime.simd.dual import exp as exp
from scanside.runtime.simd.dual import log as log
from scanside.runtime.simd.dual import sqrt as sqrt
from scanside.runtime.simd.tracing import (
    FLOAT,
    INDEX,
    Column,
    Nest,
    State,
    Step,
    Table,
    Value,
    leaves,
    rebuilt,
)
from scanside.runtime.simd.tracing import polynomial as polynomial

Rows: TypeAlias = Any
"""An array as a program sees it, indexed by row: the voxel's own column, or a table that all voxels share."""

_ATAN_SERIES = (0.00665659, -0.03310015, 0.07899399, -0.13195584, 0.19796808, -0.33315993, 0.99999562)


def where(condition: Number, chosen: Nest, otherwise: Nest) -> Nest:
    """A choice between two numbers, or between two like nests of tuples."""
    if isinstance(condition, bool):
        return chosen if condition else otherwise
    if isinstance(chosen, tuple):
        pairs = zip(leaves(chosen), leaves(otherwise), strict=True)
        return rebuilt(chosen, (where(condition, *pair) for pair in pairs))
    if isinstance(condition, Value):
        return condition.select(chosen, otherwise)
    return np.where(condition, np.float32(chosen), np.float32(otherwise))


def at_least(number: Number, low: Number) -> Number:
    """The larger of the two. NaN gives `low`."""
    return where(number > low, number, low)


def at_most(number: Number, high: Number) -> Number:
    """The smaller of the two. NaN gives `high`."""
    return where(number < high, number, high)


def clip(number: Number, low: Number, high: Number) -> Number:
    """The nearest value from `low` to `high`. NaN gives `low`."""
    return at_most(at_least(number, low), high)


def total(numbers: Iterable[Number]) -> Number:
    """The sum of at least one number, from left to right."""
    return reduce(add, numbers)


def dot(first: Iterable[Number], second: Iterable[Number]) -> Number:
    """The sum of the products of two equally long lists."""
    return total(a * b for a, b in zip(first, second, strict=True))


def either(conditions: Iterable[Number]) -> Number:
    """Whether any of the conditions holds."""
    return reduce(or_, conditions, False)


def angle(cosine: Number, sine: Number) -> Number:
    """atan2(sine, cosine), from −π to π, to within 1e-6."""
    across, up = abs(cosine), abs(sine)
    slope = at_most(across, up) / at_least(at_least(across, up), 1e-30)
    turn = slope * polynomial(_ATAN_SERIES, slope * slope)
    turn = where(up > across, math.pi / 2 - turn, turn)
    turn = where(cosine < 0, math.pi - turn, turn)
    return where(sine < 0, -turn, turn)


def over_rows(array: Rows, step: Callable[[Number, State], State], state: State) -> State:
    """`state = step(row, state)` for each row of `array`, which has at least one. A tuple is unrolled."""
    if isinstance(array, np.ndarray | tuple):
        return reduce(lambda state, row: step(row, state), range(len(array)), state)
    builder = array.trace.builder

    def body(row: Number, state: State) -> tuple[State, Number]:
        return step(row, state), builder.icmp_signed("<", builder.add(row, INDEX(1)), array.length)

    return array.trace.loop(body, state)  # type: ignore[no-any-return]


def sum_over_rows(array: Rows, terms: Callable[[Number], State], zeros: State) -> State:
    """The sum of `terms(row)` over the rows of `array`. The terms nest as `zeros` does."""
    return over_rows(
        array, lambda row, sums: rebuilt(sums, map(add, leaves(terms(row)), leaves(sums))), zeros
    )


def repeat(
    step: Step[State], state: State, data: Nest, wanted: Number, keep: Callable[[State], Nest]
) -> Nest:
    """Iterates `state, more = step(state, data, unfinished)` in each `wanted` voxel while `more`.

    Returns `keep(state)`, which is meaningless in the other voxels.
    This is a *stage*: a scheduler may move the voxel elsewhere to finish it. So `step` is hashable, and takes
    every number and array from its arguments; `data` holds at least one table; `keep` only picks numbers;
    and a program writes no array before its last stage.
    """
    for array in leaves(data):
        if isinstance(array, Table):
            return array.trace.repeat(step, state, data, wanted, keep)
    while np.any(wanted):
        state, more = step(state, data, wanted)
        wanted = wanted & more
    return keep(state)


def only_where(wanted: Number, compute: Callable[[], State], otherwise: State) -> State:
    """`where(wanted, compute(), otherwise)`, at no cost in a vector that has no wanted voxel.

    `compute` holds no `repeat`.
    """
    found = wanted.trace.if_any(wanted, compute, otherwise) if isinstance(wanted, Value) else compute()
    return where(wanted, found, otherwise)  # type: ignore[no-any-return]


def stored(numbers: tuple[Number, ...]) -> Rows:
    """The numbers as rows that `over_rows` loops over, where the processor has too few registers for them."""
    if not isinstance(numbers[0], Value) or (trace := numbers[0].trace).lanes == 1:
        return numbers
    with trace.builder.goto_entry_block():
        memory = trace.builder.alloca(trace.wide(FLOAT), len(numbers))
    data = trace.builder.bitcast(memory, FLOAT.as_pointer())
    write(column := Column(trace, data, INDEX(len(numbers)), INDEX(trace.lanes), INDEX(0)), numbers)
    return column


def read(array: Rows, like: State) -> State:
    """The first rows of `array`, nested as `like` is."""
    return rebuilt(like, (array[row] for row in range(len(leaves(like)))))


def entry(table: Rows, row: Number, column: int, width: int) -> Number:
    """An entry of the matrix, `width` wide, that `table` holds in C order. `over_rows` may give `row`."""
    if isinstance(row, int):
        return table[row * width + column]
    builder = table.trace.builder
    return table[builder.add(builder.mul(row, INDEX(width)), INDEX(column))]


def write(array: Rows, numbers: Nest) -> None:
    """Stores nested numbers in the first rows of `array`."""
    for row, number in enumerate(leaves(numbers)):
        array[row] = number
