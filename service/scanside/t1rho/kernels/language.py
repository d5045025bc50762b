"""What a program may use besides operators. Each function takes traced values or NumPy arrays."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import add, or_
from typing import Any

import numpy as np
from llvmlite import ir

from scanside.t1rho.kernels.tracing import FLOAT, INDEX, INT, State, Value, leaves, rebuilt
from scanside.t1rho.models.base import Number

# Below this exp gives 0, so that the square of any result is a normal float32: subnormals are slow.
_EXP_RANGE = 40.0
_ROUNDER = 1.5 * 2**23
_MANTISSA_BITS = 23
_SQRT_HALF_BITS = 0x3F3504F3
# Minimax on |x| <= ln(2) / 2, highest power first; off by 1e-7 at most.
_EXP_SERIES = (0.008312512, 0.041890144, 0.16667115, 0.49999232, 1.0, 1.0)
_ATAN_SERIES = (0.00665659, -0.03310015, 0.07899399, -0.13195584, 0.19796808, -0.33315993, 0.99999562)
_ATANH_SERIES = (2 / 7, 2 / 5, 2 / 3, 2.0)


def where(condition: Number, chosen: Any, otherwise: Any) -> Any:
    """A choice between two numbers, or between two like nests of tuples."""
    if isinstance(chosen, tuple):
        pairs = zip(leaves(chosen), leaves(otherwise), strict=True)
        return rebuilt(chosen, (where(condition, *pair) for pair in pairs))
    if not isinstance(condition, Value):
        return np.where(condition, np.float32(chosen), np.float32(otherwise))
    trace = condition.trace
    return Value(trace, trace.builder.select(condition.code, trace.operand(chosen), trace.operand(otherwise)))


def at_least(number: Number, low: Number) -> Number:
    """NaN gives `low`."""
    return where(number > low, number, low)


def at_most(number: Number, high: Number) -> Number:
    """NaN gives `high`."""
    return where(number < high, number, high)


def clip(number: Number, low: Number, high: Number) -> Number:
    return at_most(at_least(number, low), high)


def total(numbers: Iterable[Number]) -> Number:
    return reduce(add, numbers)


def dot(first: Iterable[Number], second: Iterable[Number]) -> Number:
    return total(a * b for a, b in zip(first, second, strict=True))


def either(conditions: Iterable[Number]) -> Number:
    return reduce(or_, conditions)


def polynomial(coefficients: Sequence[float], x: Number) -> Number:
    return reduce(lambda value, coefficient: value * x + coefficient, coefficients)


def sqrt(x: Number) -> Number:
    return x.trace.call("sqrt", x) if isinstance(x, Value) else np.sqrt(x)


def exp(x: Number) -> Number:
    bounded = at_most(x, _EXP_RANGE)
    return where(x < -_EXP_RANGE, 0.0, _traced_exp(bounded) if isinstance(x, Value) else np.exp(bounded))


def _traced_exp(x: Value) -> Value:
    trace, builder = x.trace, x.trace.builder
    # Adding the rounder leaves the nearest whole power of two in the low bits.
    rounded = x * (1 / math.log(2)) + _ROUNDER
    rest = polynomial(_EXP_SERIES, x - (rounded - _ROUNDER) * math.log(2))
    power = builder.shl(builder.bitcast(rounded.code, trace.wide(INT)), trace.constant(INT, _MANTISSA_BITS))
    bits = builder.add(builder.bitcast(rest.code, trace.wide(INT)), power)
    return Value(trace, builder.bitcast(bits, trace.wide(FLOAT)))


def log(x: Number) -> Number:
    """Of a positive, normal number."""
    if not isinstance(x, Value):
        return np.log(x)
    trace, builder = x.trace, x.trace.builder
    bits, shift = builder.bitcast(x.code, trace.wide(INT)), trace.constant(INT, _MANTISSA_BITS)
    power = builder.ashr(builder.sub(bits, trace.constant(INT, _SQRT_HALF_BITS)), shift)
    near_one = Value(trace, builder.bitcast(builder.sub(bits, builder.shl(power, shift)), trace.wide(FLOAT)))
    ratio = (near_one - 1) / (near_one + 1)
    whole = Value(trace, builder.sitofp(power, trace.wide(FLOAT)))
    return whole * math.log(2) + ratio * polynomial(_ATANH_SERIES, ratio * ratio)


def angle(cosine: Number, sine: Number) -> Number:
    """In radians, from -π to π. Only the ratio and the signs matter."""
    across, up = abs(cosine), abs(sine)
    slope = at_most(across, up) / at_least(at_least(across, up), 1e-30)
    turn = slope * polynomial(_ATAN_SERIES, slope * slope)
    turn = where(up > across, math.pi / 2 - turn, turn)
    turn = where(cosine < 0, math.pi - turn, turn)
    return where(sine < 0, -turn, turn)


def over_rows(array: Any, step: Callable[[Any, State], State], state: State) -> State:
    """`state = step(row, state)` for each row of `array`, which has at least one."""
    if isinstance(array, np.ndarray):
        return reduce(lambda state, row: step(row, state), range(len(array)), state)
    builder = array.trace.builder

    def body(row: Any, state: State) -> tuple[State, Any]:
        return step(row, state), builder.icmp_signed("<", builder.add(row, INDEX(1)), array.length)

    return array.trace.loop(body, state)  # type: ignore[no-any-return]


def repeat(step: Callable[[State], tuple[State, Number]], state: State, leave: Number) -> State:
    """`state, unfinished = step(state)`, until at most the share `leave` of the voxels is unfinished.

    The voxels that share an instruction stop together, so `step` must leave a finished voxel as it is.
    """
    if not isinstance(leave, Value):
        state, unfinished = step(state)
        while np.mean(unfinished) > leave:
            state, unfinished = step(state)
        return state
    trace, builder = leave.trace, leave.trace.builder

    def body(_: Any, state: State) -> tuple[State, Any]:
        state, unfinished = step(state)
        if trace.lanes == 1:
            return state, unfinished.code
        count = builder.uitofp(
            builder.ctpop(builder.bitcast(unfinished.code, ir.IntType(trace.lanes))), FLOAT
        )
        return state, builder.extract_element((trace.spread(count) > leave * trace.lanes).code, INT(0))

    return trace.loop(body, state)


def read(array: Any, like: State) -> State:
    """The first rows of `array`, nested as `like` is."""
    return rebuilt(like, (array[row] for row in range(len(leaves(like)))))


def write(array: Any, numbers: Any) -> None:
    for row, number in enumerate(leaves(numbers)):
        array[row] = number
