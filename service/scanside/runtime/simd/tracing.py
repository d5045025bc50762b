"""Numbers, arrays and loops that record what a program does with them, as LLVM IR.

Each instruction is one that IEEE 754 defines to the bit, and the tracer, not the compiler, decides which
products are fused with a sum. So a program gives the same bits at any vector width, and on a GPU.
"""

from __future__ import annotations

import math
import platform
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from numbers import Real
from typing import Any, TypeAlias, TypeVar

from llvmlite import ir
from numba.core import codegen, config

from scanside.runtime.simd.dual import Number

Nest: TypeAlias = Any
"""A number or an array, or tuples of them to any depth."""
State = TypeVar("State")
Step: TypeAlias = Callable[[State, Nest, Number], tuple[State, Number]]
"""One iteration: from a state, fixed data and whether the voxel is unfinished, to the next state and whether
it needs another. Finished voxels run along with the others, and the step must leave their results alone."""

FLOAT, INT, INDEX, FLAG = ir.FloatType(), ir.IntType(32), ir.IntType(64), ir.IntType(1)

CACHE_LINE = 64

_ALL_BUT_SIGN, _SQRT_HALF_BITS, _MANTISSA_BITS = 0x7FFFFFFF, 0x3F3504F3, 23
# Below this exp gives 0, so that the square of any result is a normal float32: subnormals are slow.
_EXP_RANGE = 40.0
_ROUNDER = 1.5 * 2**23
# Minimax on |x| <= ln(2) / 2, highest power first; off by 1e-7 at most.
_EXP_SERIES = (0.008312512, 0.041890144, 0.16667115, 0.49999232, 1.0, 1.0)
_ATANH_SERIES = (2 / 7, 2 / 5, 2 / 3, 2.0)


@dataclass(frozen=True)
class Trace:
    """Where instructions are written, and how wide they are."""

    builder: ir.IRBuilder
    lanes: int
    """Voxels per instruction."""
    flags: tuple[str, ...] = ()
    """The liberties that the compiler may take with arithmetic. A program gives it none."""

    def wide(self, element: ir.Type) -> ir.Type:
        """The type with one `element` per lane."""
        return ir.VectorType(element, self.lanes) if self.lanes > 1 else element

    def constant(self, element: ir.Type, number: float) -> ir.Constant:
        """`number` in every lane."""
        return ir.Constant(self.wide(element), [number] * self.lanes if self.lanes > 1 else number)

    def operand(self, number: Number) -> ir.Value:
        """The IR of a number. A Python number becomes float32, so no literal can widen the arithmetic."""
        if isinstance(number, Value):
            return number.code
        return self.constant(*((FLAG, number) if isinstance(number, bool) else (FLOAT, float(number))))

    def product(self, first: ir.Value, second: ir.Value) -> ir.Value:
        """The rounded product."""
        return self.builder.fmul(first, second, flags=self.flags)

    def intrinsic(self, name: str, *operands: ir.Value) -> ir.Value:
        """Calls a function of LLVM's whose operands and result have one type."""
        kinds = [operand.type for operand in operands]
        function = self.builder.module.declare_intrinsic(name, fnty=ir.FunctionType(kinds[0], kinds))
        return self.builder.call(function, operands)

    def spread(self, scalar: ir.Value) -> Value:
        """A float32 scalar in every lane."""
        if self.lanes == 1:
            return Value(self, scalar)
        first = self.builder.insert_element(self.operand(0.0), scalar, INT(0))
        return Value(self, self.builder.shuffle_vector(first, first, self.constant(INT, 0)))

    def bits(self, flag: Value) -> ir.Value:
        """An `INDEX` with a bit for each lane in which `flag` is set."""
        return self.builder.zext(self.builder.bitcast(flag.code, ir.IntType(self.lanes)), INDEX)

    def count(self, flag: Value) -> ir.Value:
        """The number of those lanes."""
        return self.builder.ctpop(self.bits(flag)) if self.lanes > 1 else self.bits(flag)

    def loop(self, body: Callable[[ir.Value, State], tuple[State, ir.Value]], state: State) -> State:
        """Runs `body(index, state)` once, and again for as long as the flag that it returns is set."""
        builder = self.builder
        before, inside, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
        entering = [INDEX(0), *map(self.operand, leaves(state))]
        builder.branch(inside)
        builder.position_at_end(inside)
        index, *carried = joins = [builder.phi(value.type) for value in entering]
        state, again = body(index, rebuilt(state, (Value(self, join) for join in carried)))
        leaving = [builder.add(index, INDEX(1)), *map(self.operand, leaves(state))]
        for join, first, later in zip(joins, entering, leaving, strict=True):
            join.add_incoming(first, before)
            join.add_incoming(later, builder.block)
        branch = builder.cbranch(again, inside, after)
        if self.lanes > 1:
            keep_as_written(branch)
        builder.position_at_end(after)
        return state

    def iterate(
        self, step: Step[State], state: State, data: Nest, unfinished: Number, leave: ir.Value
    ) -> tuple[State, Value]:
        """Steps the unfinished lanes until at most `leave` are left. Returns the state, and which remain."""
        # A scheduler that moves the voxel takes along a product's value, and not its factors.
        data = rebuilt(data, (replace(x, factors=None) if isinstance(x, Value) else x for x in leaves(data)))

        def body(_: ir.Value, carried: tuple[State, Value]) -> tuple[tuple[State, Value], ir.Value]:
            state, more = step(carried[0], data, going := carried[1] > 0)
            going = going & more
            return (state, going.select(1, 0)), self.builder.icmp_signed(">", self.count(going), leave)

        state, left = self.loop(body, (state, Value(self, self.operand(unfinished)).select(1, 0)))
        return state, left > 0

    def repeat(
        self, step: Step[State], state: State, data: Nest, wanted: Number, keep: Callable[[State], Nest]
    ) -> Nest:
        """`language.repeat` in place: the lanes that finish early wait for the others."""
        return self.if_any(
            wanted, lambda: keep(self.iterate(step, state, data, wanted, INDEX(0))[0]), keep(state)
        )

    def if_any(self, wanted: Number, compute: Callable[[], State], otherwise: State) -> State:
        """`compute()` if any lane is wanted. Else its instructions are skipped, and this is `otherwise`."""
        if wanted is True:
            return compute()
        builder, skipped = self.builder, [*map(self.operand, leaves(otherwise))]
        before = builder.block
        with builder.if_then(
            builder.icmp_signed(">", self.count(Value(self, self.operand(wanted))), INDEX(0))
        ):
            computed, last = [*map(self.operand, leaves(compute()))], builder.block
        joins = [builder.phi(value.type) for value in skipped]
        for join, first, later in zip(joins, skipped, computed, strict=True):
            join.add_incoming(first, before)
            join.add_incoming(later, last)
        return rebuilt(otherwise, (Value(self, join) for join in joins))


def keep_as_written(back_edge: ir.Instruction) -> None:
    """Stops LLVM unrolling or vectorising a loop, which takes long and can reorder sums until they spill."""
    module = back_edge.module
    hints = [
        module.add_metadata([hint]) for hint in ("llvm.loop.unroll.disable", "llvm.loop.disable_nonforced")
    ]
    loop = ir.MDValue(module, [], str(len(module.metadata)))
    loop.operands = (loop, *hints)
    back_edge.set_metadata("llvm.loop", loop)


def new_function(module: ir.Module, kind: ir.FunctionType, name: str) -> ir.IRBuilder:
    """Begins a function of its own for vector code."""
    function = ir.Function(module, kind, module.get_unique_name(name))
    function.linkage = "internal"
    function.attributes.add("noinline")
    # Else it is chance whether the vectors that it spills to the stack straddle cache lines.
    function.attributes.alignstack = CACHE_LINE
    return ir.IRBuilder(function.append_basic_block())


@cache
def host_has(feature: str) -> bool:
    """Whether kernels are compiled for this feature of a processor, by LLVM's name for it."""
    features = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return f"+{feature}" in features.split(",")


@cache
def _host_can_fuse() -> bool:
    """An x86 processor without FMA would emulate it, at many times the cost."""
    return platform.machine() not in ("x86_64", "AMD64") or host_has("fma")


def _sum(first: Value, second: Value) -> Value:
    for term, rest in ((second, first), (first, second)):
        if term.factors and _host_can_fuse():
            return term._call("fma", *term.factors, rest.code)
    return first._emit("fadd", first.code, second.code, flags=first.trace.flags)


def _difference(first: Value, second: Value) -> Value:
    if first.factors or second.factors:
        return _sum(first, -second)
    return first._emit("fsub", first.code, second.code, flags=first.trace.flags)


def _product(first: Value, second: Value) -> Value:
    return Value(first.trace, first.trace.product(first.code, second.code), (first.code, second.code))


def _quotient(first: Value, second: Value) -> Value:
    return first._emit("fdiv", first.code, second.code, flags=first.trace.flags)


def _arithmetic(
    operation: Callable[[Value, Value], Value], *, swapped: bool = False
) -> Callable[[Value, Number], Value]:
    def operate(self: Value, other: Number) -> Value:
        if isinstance(other, Real):
            other = Value(self.trace, self.trace.operand(other))
        if not isinstance(other, Value):
            return NotImplemented  # type: ignore[no-any-return]
        return operation(other, self) if swapped else operation(self, other)

    return operate


def _comparison(sign: str) -> Callable[[Value, Number], Value]:
    return lambda self, other: self._emit("fcmp_ordered", sign, self.code, self.trace.operand(other))


def _logic(instruction: str) -> Callable[[Value, Number], Value]:
    return lambda self, other: self._emit(instruction, self.code, self.trace.operand(other))


@dataclass(frozen=True, eq=False)
class Value:
    """A float32 number in each lane, or each lane's answer to a comparison."""

    trace: Trace
    code: ir.Value
    factors: tuple[ir.Value, ir.Value] | None = None
    """Of a product, so that a sum can take it unrounded, in one fused instruction."""

    __add__ = __radd__ = _arithmetic(_sum)
    __mul__ = __rmul__ = _arithmetic(_product)
    __sub__, __rsub__ = _arithmetic(_difference), _arithmetic(_difference, swapped=True)
    __truediv__, __rtruediv__ = _arithmetic(_quotient), _arithmetic(_quotient, swapped=True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __and__ = __rand__ = _logic("and_")
    __or__ = __ror__ = _logic("or_")

    def __invert__(self) -> Value:
        return self._emit("xor", self.code, self.trace.operand(True))

    def __neg__(self) -> Value:
        # NVIDIA's compiler has no `fneg`. LLVM turns this into one.
        negated = partial(self.trace.builder.fsub, self.trace.operand(-0.0))
        factors = self.factors and (negated(self.factors[0]), self.factors[1])
        return Value(self.trace, negated(self.code), factors)

    def __abs__(self) -> Value:
        if self.trace.lanes > 1:
            return self._call("fabs", self.code)
        # NVIDIA's compiler has no `fabs` either.
        return self._from_bits(self.trace.builder.and_(self._bits(), INT(_ALL_BUT_SIGN)))

    def __bool__(self) -> bool:
        raise TypeError("A program cannot branch on a voxel's value. Use `where`.")

    def select(self, chosen: Number, otherwise: Number) -> Value:
        """`chosen` in the lanes where this flag is set, and `otherwise` in the rest."""
        return self._emit("select", self.code, *map(self.trace.operand, (chosen, otherwise)))

    def sqrt(self) -> Value:
        """The correctly rounded square root."""
        return self._call("sqrt", self.code)

    def exp(self) -> Value:
        """eˣ = 2ᵏ e^(x − k ln 2), the second factor by a polynomial. 0 below e⁻⁴⁰, and at most e⁴⁰."""
        trace, x = self.trace, (self < _EXP_RANGE).select(self, _EXP_RANGE)
        # Adding the rounder leaves k, the nearest whole power of two, in the low bits.
        rounded = x * (1 / math.log(2)) + _ROUNDER
        rest = polynomial(_EXP_SERIES, x - (rounded - _ROUNDER) * math.log(2))
        power = trace.builder.shl(rounded._bits(), trace.constant(INT, _MANTISSA_BITS))
        return (self < -_EXP_RANGE).select(0.0, self._from_bits(trace.builder.add(rest._bits(), power)))

    def log(self) -> Value:
        """ln(2ᵏ m) = k ln 2 + 2 atanh((m − 1) / (m + 1)), for a positive, normal number."""
        trace, builder = self.trace, self.trace.builder
        bits, shift = self._bits(), trace.constant(INT, _MANTISSA_BITS)
        power = builder.ashr(builder.sub(bits, trace.constant(INT, _SQRT_HALF_BITS)), shift)
        near_one = self._from_bits(builder.sub(bits, builder.shl(power, shift)))
        ratio, whole = (near_one - 1) / (near_one + 1), self._emit("sitofp", power, trace.wide(FLOAT))
        return whole * math.log(2) + ratio * polynomial(_ATANH_SERIES, ratio * ratio)  # type: ignore[no-any-return]

    def _emit(self, instruction: str, *operands: object, **keywords: object) -> Value:
        return Value(self.trace, getattr(self.trace.builder, instruction)(*operands, **keywords))

    def _call(self, intrinsic: str, *operands: ir.Value) -> Value:
        width = f"v{self.trace.lanes}" if self.trace.lanes > 1 else ""
        return Value(self.trace, self.trace.intrinsic(f"llvm.{intrinsic}.{width}f32", *operands))

    def _bits(self) -> ir.Value:
        return self.trace.builder.bitcast(self.code, self.trace.wide(INT))

    def _from_bits(self, bits: ir.Value) -> Value:
        return self._emit("bitcast", bits, self.trace.wide(FLOAT))


@dataclass(frozen=True)
class Table:
    """A float32 vector that all voxels share, such as the spin-lock times."""

    trace: Trace
    data: ir.Value
    length: ir.Value

    def __getitem__(self, index: int | ir.Value) -> Value:
        builder = self.trace.builder
        return self.trace.spread(builder.load(builder.gep(self.data, [_index(index)])))


@dataclass(frozen=True)
class Column:
    """The voxel's own column of a C-ordered float32 array of shape `(length, voxels)`."""

    trace: Trace
    data: ir.Value
    length: ir.Value
    voxels: ir.Value
    voxel: ir.Value

    def __getitem__(self, row: int | ir.Value) -> Value:
        return Value(self.trace, self.trace.builder.load(self._address(row), align=4))

    def __setitem__(self, row: int | ir.Value, number: Number) -> None:
        self.trace.builder.store(self.trace.operand(number), self._address(row), align=4)

    def _address(self, row: int | ir.Value) -> ir.Value:
        builder = self.trace.builder
        element = builder.gep(self.data, [builder.add(builder.mul(_index(row), self.voxels), self.voxel)])
        return builder.bitcast(element, self.trace.wide(FLOAT).as_pointer())


def _index(index: int | ir.Value) -> ir.Value:
    return INDEX(index) if isinstance(index, int) else index


def polynomial(coefficients: Sequence[Number], x: Number) -> Number:
    """The polynomial at `x`. The highest power comes first.

    Horner's rule in x², on pairs of terms, so that each instruction waits for half as many others.
    """
    odd, square = len(coefficients) % 2, x * x
    pairs = [
        high * x + low for high, low in zip(coefficients[odd::2], coefficients[odd + 1 :: 2], strict=True)
    ]
    return reduce(lambda value, pair: value * square + pair, [*coefficients[:odd], *pairs])


def leaves(nest: Nest) -> list[Number]:
    """The numbers in nested tuples, in order."""
    if not isinstance(nest, tuple):
        return [nest]
    found = []
    for part in nest:
        found += leaves(part) if isinstance(part, tuple) else [part]
    return found


def rebuilt(like: State, numbers: Iterator[Number]) -> State:
    """Nested tuples of the same kinds and lengths as `like`, holding `numbers`."""
    if not isinstance(like, tuple):
        return next(numbers)  # type: ignore[no-any-return]
    return getattr(like, "_make", tuple)([rebuilt(part, numbers) for part in like])  # type: ignore[return-value]
