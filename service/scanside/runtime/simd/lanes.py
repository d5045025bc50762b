"""Sixteen float32 values as one number in a numba kernel. Its arithmetic is the tracer's `Value`.

Some inner loops are sums over voxels. A compiler may vectorise a sum only by reordering it, which makes the
result depend on the build. With this type the order is written down, and the sums stay in registers. LLVM
splits the vectors on processors whose registers are narrower.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array

from scanside.runtime.simd import language
from scanside.runtime.simd.dual import Number
from scanside.runtime.simd.tracing import FLOAT, INT, Trace, Value, host_has

Lanes: TypeAlias = Any
"""For annotations: one vector. The type exists only inside a kernel."""
LaneArray: TypeAlias = Any
"""An array of vectors, from `as_lanes`, `new_lanes` or `stack_lanes`."""

LANES = 16
_BYTES = 4 * LANES
_VECTOR = ir.VectorType(FLOAT, LANES)
_INDICES = ir.VectorType(INT, LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_lanes = _LanesType()
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def _lane_array(
    context: BaseContext,
    builder: ir.IRBuilder,
    kind: types.Array,
    data: ir.Value,
    shape: list[ir.Value],
    owner: ir.Value,
) -> ir.Value:
    strides = [context.get_constant(types.intp, _BYTES)]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    populate_array(array, builder.bitcast(data, array.data.type), shape, strides, strides[-1], owner)
    return array._getvalue()


@_intrinsic
def as_lanes(_: object, array: Any) -> Any:
    """A contiguous `(..., LANES)` float32 array as an array of vectors. It lives as long as the original."""
    kind = types.Array(_lanes, array.ndim - 1, "C", aligned=False)

    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, values: Any) -> ir.Value:
        source = context.make_array(array)(context, builder, values[0])
        shape = cgutils.unpack_tuple(builder, source.shape)[:-1]
        context.nrt.incref(builder, array, values[0])
        return _lane_array(context, builder, kind, source.data, shape, source.meminfo)

    return (kind(array), generate) if array.layout == "C" and array.dtype == types.float32 else None


@_intrinsic
def new_lanes(_: object, rows: Any, columns: Any) -> Any:
    """An uninitialised two-dimensional array of vectors."""
    kind = types.Array(_lanes, 2, "C", aligned=False)

    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, shape: Any) -> ir.Value:
        size = builder.mul(builder.mul(*shape), context.get_constant(types.intp, _BYTES))
        owner = context.nrt.meminfo_alloc_aligned(builder, size, _BYTES)
        return _lane_array(context, builder, kind, context.nrt.meminfo_data(builder, owner), [*shape], owner)

    return kind(types.intp, types.intp), generate


@_intrinsic
def stack_lanes(_: object, rows: Any, columns: Any) -> Any:
    """Like `new_lanes`, for a few kilobytes that last until the calling function returns."""
    kind = types.Array(_lanes, 2, "C", aligned=False)

    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, shape: Any) -> ir.Value:
        return _lane_array(
            context, builder, kind, builder.alloca(_VECTOR, builder.mul(*shape)), [*shape], None
        )

    return kind(types.intp, types.intp), generate


@_intrinsic
def lanes_at(_: object, array: Any, index: Any) -> Any:
    """The `LANES` items of a flat, contiguous float32 array from `index` on."""

    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, values: Any) -> ir.Value:
        item = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        return builder.load(builder.bitcast(item, _VECTOR.as_pointer()), align=4)

    return _lanes(array, types.intp), generate


@_intrinsic
def prefetch(_: object, array: Any, index: Any) -> Any:
    """Starts to bring an item of a flat array into the cache."""

    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, values: Any) -> None:
        item = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        to_read, keep, as_data = map(cgutils.int32_t, (0, 3, 1))
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, [builder.bitcast(item, cgutils.voidptr_t), to_read, keep, as_data])

    return types.void(array, index), generate


@_intrinsic
def keep_loops_plain(_: object) -> Any:
    """Stops LLVM unrolling and vectorising the loops of the function that calls it.

    That gains nothing where loops are short or already in lanes, and it doubles the time to compile.
    """
    return types.void(), lambda _, builder, *__: builder.function.attributes.add("optsize")


@_intrinsic
def has_wide_registers(_: object) -> Any:
    """Whether the processor has 32 registers of a vector each, as a constant. AVX2's hold 8 vectors."""

    return types.boolean(), lambda context, *_: context.get_constant(types.boolean, host_has("avx512f"))


def _generator(function: Callable[..., Number]) -> Callable[..., ir.Value]:
    """numba's code generator for a traced function. A plain number among its operands fills every lane."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        trace = Trace(builder, LANES, ("contract",))  # Each operator is traced alone, so LLVM must fuse them.
        operands = (
            Value(trace, value)
            if kind == _lanes
            else trace.spread(context.cast(builder, value, kind, types.float32))
            for value, kind in zip(values, signature.args, strict=True)
        )
        return trace.operand(function(*operands))

    return generate


def _unary(function: Callable[[Value], Number], result: types.Type = _lanes) -> Any:
    return intrinsic(lambda _, value: (result(value), _generator(function)))


def _binary(function: Callable[[Value, Value], Number]) -> Any:
    return intrinsic(lambda _, left, right: (_lanes(left, right), _generator(function)))


def _total(vector: Value) -> Value:
    builder, value = vector.trace.builder, vector.code
    for distance in (8, 4, 2, 1):
        partners = _INDICES([lane ^ distance for lane in range(LANES)])
        value = builder.fadd(value, builder.shuffle_vector(value, value, partners))
    return Value(vector.trace, builder.fpext(builder.extract_element(value, INT(0)), ir.DoubleType()))


@_intrinsic
def totals(_: object, *vectors: Any) -> Any:
    """The `total` of each of four vectors, at a third of the cost."""
    kind = types.UniTuple(types.float64, 4)

    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, values: Any) -> ir.Value:
        def fold(left: ir.Value, right: ir.Value, run: int) -> ir.Value:
            """Halves each run of lanes by adding its halves: first the runs of `left`, then of `right`."""
            lower = [lane for lane in range(2 * LANES) if lane % run < run // 2]
            halves = (_INDICES([lane + shift for lane in lower]) for shift in (0, run // 2))
            return builder.fadd(*(builder.shuffle_vector(left, right, half) for half in halves))

        a, b, c, d = cgutils.unpack_tuple(builder, values[0])
        sums = fold(fold(a, b, 16), fold(c, d, 16), 8)
        for run in (4, 2):
            sums = fold(sums, sums, run)
        singles = (builder.extract_element(sums, cgutils.int32_t(lane)) for lane in range(4))
        return context.make_tuple(builder, kind, [builder.fpext(each, ir.DoubleType()) for each in singles])

    return kind(types.StarArgTuple.from_types(vectors)), generate


# For kernels. `total` adds the lanes up to a float64; the others work lane by lane.
broadcast = _unary(lambda value: value)
sqrt = _unary(language.sqrt)
total = _unary(_total, types.float64)
larger = _binary(language.at_least)
smaller = _binary(language.at_most)
angle = _binary(language.angle)
one_if_above = _binary(lambda a, b: language.where(a > b, 1, 0))

for _name in ("add", "sub", "mul", "truediv"):
    for _symbol in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        type_callable(_symbol)(lambda _: lambda left, right: _lanes if _lanes in (left, right) else None)
        for _operands in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
            lower_builtin(_symbol, *_operands)(_generator(getattr(operator, _name)))
