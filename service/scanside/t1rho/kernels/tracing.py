"""Numbers, arrays and loops that record what a program does with them, as LLVM IR."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from llvmlite import ir

State = TypeVar("State")

FLOAT, INT, INDEX, FLAG = ir.FloatType(), ir.IntType(32), ir.IntType(64), ir.IntType(1)
_ALL_BUT_SIGN = 0x7FFFFFFF


@dataclass(frozen=True)
class Trace:
    builder: Any
    lanes: int
    """Voxels per instruction."""
    flags: tuple[str, ...] = ("contract",)
    """Fusing a multiply with an add is the only liberty taken: NaN checks and the order of sums stay."""

    def wide(self, element: Any) -> Any:
        return ir.VectorType(element, self.lanes) if self.lanes > 1 else element

    def constant(self, element: Any, number: float) -> Any:
        return ir.Constant(self.wide(element), [number] * self.lanes if self.lanes > 1 else number)

    def operand(self, number: Any) -> Any:
        """A Python number becomes float32, so no literal can widen the arithmetic."""
        if isinstance(number, Value):
            return number.code
        return (
            self.constant(FLAG, number) if isinstance(number, bool) else self.constant(FLOAT, float(number))
        )

    def spread(self, scalar: Any) -> "Value":
        if self.lanes == 1:
            return Value(self, scalar)
        first = self.builder.insert_element(self.operand(0.0), scalar, INT(0))
        return Value(self, self.builder.shuffle_vector(first, first, self.constant(INT, 0)))

    def call(self, intrinsic: str, *operands: Any) -> "Value":
        kind = self.wide(FLOAT)
        name = f"llvm.{intrinsic}.{f'v{self.lanes}' if self.lanes > 1 else ''}f32"
        signature = ir.FunctionType(kind, [kind] * len(operands))
        function = self.builder.module.declare_intrinsic(name, fnty=signature)
        return Value(self, self.builder.call(function, [self.operand(each) for each in operands]))

    def loop(self, body: Callable[[Any, State], tuple[State, Any]], state: State) -> State:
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
        builder.cbranch(again, inside, after)
        builder.position_at_end(after)
        return state


def _arithmetic(instruction: str, *, swapped: bool = False) -> Callable[["Value", Any], "Value"]:
    def operate(self: "Value", other: Any) -> "Value":
        operands = (self.code, self.trace.operand(other))[:: -1 if swapped else 1]
        return Value(self.trace, getattr(self.trace.builder, instruction)(*operands, flags=self.trace.flags))

    return operate


def _comparison(sign: str) -> Callable[["Value", Any], "Value"]:
    return lambda self, other: Value(
        self.trace, self.trace.builder.fcmp_ordered(sign, self.code, self.trace.operand(other))
    )


@dataclass(frozen=True, eq=False)
class Value:
    """One voxel's float32 number, or its answer to a comparison."""

    trace: Trace
    code: Any

    __add__ = __radd__ = _arithmetic("fadd")
    __mul__ = __rmul__ = _arithmetic("fmul")
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", swapped=True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))

    def __neg__(self) -> "Value":
        # NVIDIA's compiler has no `fneg`. LLVM turns this into one.
        return Value(self.trace, self.trace.builder.fsub(self.trace.operand(-0.0), self.code))

    def __abs__(self) -> "Value":
        trace, builder = self.trace, self.trace.builder
        if trace.lanes > 1:
            return trace.call("fabs", self)
        # NVIDIA's compiler has no `fabs` either.
        unsigned = builder.and_(builder.bitcast(self.code, INT), INT(_ALL_BUT_SIGN))
        return Value(trace, builder.bitcast(unsigned, FLOAT))

    def __and__(self, other: Any) -> "Value":
        return Value(self.trace, self.trace.builder.and_(self.code, self.trace.operand(other)))

    def __or__(self, other: Any) -> "Value":
        return Value(self.trace, self.trace.builder.or_(self.code, self.trace.operand(other)))

    def __invert__(self) -> "Value":
        return Value(self.trace, self.trace.builder.xor(self.code, self.trace.operand(True)))

    def __bool__(self) -> bool:
        raise TypeError("A program cannot branch on a voxel's value. Use `where`.")


@dataclass(frozen=True)
class Table:
    """A float32 vector that all voxels share, such as the spin-lock times."""

    trace: Trace
    data: Any
    length: Any

    def __getitem__(self, index: Any) -> Value:
        builder = self.trace.builder
        return self.trace.spread(builder.load(builder.gep(self.data, [_index(index)])))


@dataclass(frozen=True)
class Column:
    """The voxel's own column of a C-ordered float32 array of shape `(rows, voxels)`."""

    trace: Trace
    data: Any
    length: Any
    voxels: Any
    voxel: Any

    def __getitem__(self, row: Any) -> Value:
        return Value(self.trace, self.trace.builder.load(self._address(row), align=4))

    def __setitem__(self, row: Any, number: Any) -> None:
        self.trace.builder.store(self.trace.operand(number), self._address(row), align=4)

    def _address(self, row: Any) -> Any:
        builder = self.trace.builder
        element = builder.gep(self.data, [builder.add(builder.mul(_index(row), self.voxels), self.voxel)])
        return builder.bitcast(element, self.trace.wide(FLOAT).as_pointer())


def _index(index: Any) -> Any:
    return INDEX(index) if isinstance(index, int) else index


def leaves(nest: Any) -> list[Any]:
    """The numbers in nested tuples, in order."""
    return [leaf for part in nest for leaf in leaves(part)] if isinstance(nest, tuple) else [nest]


def rebuilt(like: State, numbers: Iterator[Any]) -> State:
    """Nested tuples of the same kinds and lengths as `like`, holding `numbers`."""
    if not isinstance(like, tuple):
        return next(numbers)  # type: ignore[no-any-return]
    return getattr(like, "_make", tuple)([rebuilt(part, numbers) for part in like])  # type: ignore[return-value]
