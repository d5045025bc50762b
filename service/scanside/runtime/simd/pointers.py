"""What a numba kernel needs in order to work on without Python: shared counters, and numbers at addresses."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.extending import intrinsic

from scanside.runtime.simd.tracing import FLOAT, INDEX, keep_as_written

NUMBER_TYPES = tuple(
    dict.fromkeys(
        np.dtype(order + kind)
        for order in "<>"
        for kind in ("f4", "f8", "i2", "u2", "i4", "u4", "i8", "u8", "i1", "u1")
    )
)
"""Those that `read_numbers` converts."""
# The loops of the first few are worth the time that unrolling takes to compile.
_COMMON_TYPES = 4

_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def data_of(context: BaseContext, builder: ir.IRBuilder, kind: types.Array, array: ir.Value) -> ir.Value:
    """The pointer to the first item of a numba array."""
    return context.make_array(kind)(context, builder, array).data


@_intrinsic
def fetch_add(_: object, counter: Any, amount: Any) -> Any:
    """Adds to the first item of an int64 array, atomically. Returns its old value."""

    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, values: Any) -> ir.Value:
        return builder.atomic_rmw(
            "add", data_of(context, builder, counter, values[0]), values[1], "monotonic"
        )

    return types.int64(counter, types.int64), generate


@_intrinsic
def peek(_: object, counter: Any) -> Any:
    """The first item of an int64 array that other threads write, read afresh each time."""

    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, values: Any) -> ir.Value:
        return builder.load_atomic(data_of(context, builder, counter, values[0]), "monotonic", 8)

    return types.int64(counter), generate


@_intrinsic
def read_numbers(_: object, out: Any, number_type: Any, address: Any, offsets: Any) -> Any:
    """Fills contiguous float32 `out` with the numbers that lie at `address` plus each of `offsets`, in bytes.

    `number_type` is a place in `NUMBER_TYPES`. It is chosen as the kernel runs, so one kernel serves all.
    """

    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, values: Any) -> None:
        places = context.make_array(offsets)(context, builder, values[3])
        target, done = data_of(context, builder, out, values[0]), builder.append_basic_block()
        choice = builder.switch(values[1], done)
        for case, dtype in enumerate(NUMBER_TYPES):
            choice.add_case(INDEX(case), block := builder.append_basic_block())
            builder.position_at_end(block)
            kind, whole = from_dtype(dtype.newbyteorder("=")), ir.IntType(8 * dtype.itemsize)
            with cgutils.for_range(builder, places.nitems) as loop:
                at = builder.add(values[2], builder.load(builder.gep(places.data, [loop.index])))
                bits = builder.load(builder.inttoptr(at, whole.as_pointer()), align=1)
                bits = bits if dtype.isnative else builder.bswap(bits)
                number = builder.bitcast(bits, context.get_value_type(kind))
                number = (
                    number if number.type == FLOAT else context.cast(builder, number, kind, types.float32)
                )
                builder.store(number, builder.gep(target, [loop.index]))
                body = builder.block
            if case >= _COMMON_TYPES:
                keep_as_written(body.terminator)
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(out, types.int64, types.int64, offsets), generate
