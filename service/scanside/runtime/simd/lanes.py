"""Sixteen float32 values as one number, for kernels.

The solver's inner loops are sums over voxels. A compiler may vectorise a sum only by reordering it, which
makes the result depend on the build. With this type the order is written down, and the sums stay in
registers. LLVM splits the vectors on processors whose registers are narrower.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array

LANES = 16
_BYTES = 4 * LANES
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDICES = ir.VectorType(ir.IntType(32), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_lanes = _LanesType()
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def _lane_array(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any], owner: Any) -> Any:
    strides = [context.get_constant(types.intp, _BYTES)]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    populate_array(array, builder.bitcast(data, array.data.type), shape, strides, strides[-1], owner)
    return array._getvalue()


@_intrinsic
def as_lanes(_: Any, array: Any) -> Any:
    """A contiguous `(..., LANES)` float32 array as an array of vectors. It lives as long as the original."""
    kind = types.Array(_lanes, array.ndim - 1, "C", aligned=False)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        shape = cgutils.unpack_tuple(builder, source.shape)[:-1]
        context.nrt.incref(builder, array, values[0])
        return _lane_array(context, builder, kind, source.data, shape, source.meminfo)

    return (kind(array), generate) if array.layout == "C" and array.dtype == types.float32 else None


@_intrinsic
def new_lanes(_: Any, rows: Any, columns: Any) -> Any:
    """An uninitialised two-dimensional array of vectors."""
    kind = types.Array(_lanes, 2, "C", aligned=False)

    def generate(context: Any, builder: Any, _: Any, shape: Any) -> Any:
        size = builder.mul(builder.mul(*shape), context.get_constant(types.intp, _BYTES))
        owner = context.nrt.meminfo_alloc_aligned(builder, size, _BYTES)
        return _lane_array(context, builder, kind, context.nrt.meminfo_data(builder, owner), [*shape], owner)

    return kind(types.intp, types.intp), generate


@_intrinsic
def stack_lanes(_: Any, rows: Any, columns: Any) -> Any:
    """Like `new_lanes`, for a few kilobytes that last until the calling function returns."""
    kind = types.Array(_lanes, 2, "C", aligned=False)

    def generate(context: Any, builder: Any, _: Any, shape: Any) -> Any:
        return _lane_array(
            context, builder, kind, builder.alloca(_VECTOR, builder.mul(*shape)), [*shape], None
        )

    return kind(types.intp, types.intp), generate


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Starts to bring an item of a flat array into the cache."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        item = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        to_read, keep, as_data = map(cgutils.int32_t, (0, 3, 1))
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, [builder.bitcast(item, cgutils.voidptr_t), to_read, keep, as_data])

    return types.void(array, index), generate


@_intrinsic
def keep_loops_plain(_: Any) -> Any:
    """Stops LLVM unrolling and vectorising the loops of the function that calls it.

    That gains nothing where loops are short or already in lanes, and it doubles the time to compile.
    """
    return types.void(), lambda _, builder, *__: builder.function.attributes.add("optsize")


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    single = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_VECTOR(ir.Undefined), single, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INDICES(None))


def _generator(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *operand) for operand in operands))

    return generate


def _unary(emit: Callable[..., Any], result: Any = _lanes) -> Any:
    return intrinsic(lambda _, value: (result(value), _generator(emit)))


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, left, right: (_lanes(left, right), _generator(emit)))


def _sqrt(builder: Any, value: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32"), [value]
    )


def _total(builder: Any, value: Any) -> Any:
    for distance in (8, 4, 2, 1):
        partners = _INDICES([lane ^ distance for lane in range(LANES)])
        value = builder.fadd(value, builder.shuffle_vector(value, value, partners))
    return builder.fpext(builder.extract_element(value, ir.IntType(32)(0)), ir.DoubleType())


@_intrinsic
def totals(_: Any, *vectors: Any) -> Any:
    """The `total` of each of four vectors, at a third of the cost."""
    kind = types.UniTuple(types.float64, 4)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def fold(left: Any, right: Any, run: int) -> Any:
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


# Each of these also takes plain numbers, which fill every lane.
broadcast = _unary(lambda _, value: value)
sqrt = _unary(_sqrt)
total = _unary(_total, types.float64)
larger = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smaller = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
one_if_above = _binary(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), _VECTOR))


def _define_operator(instruction: str, *symbols: Any) -> None:
    generate = _generator(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))

    def result_type(_: Any) -> Any:
        return lambda left, right: _lanes if _lanes in (left, right) else None

    for symbol in symbols:
        type_callable(symbol)(result_type)
        for operands in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
            lower_builtin(symbol, *operands)(generate)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)
