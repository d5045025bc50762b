"""Turns a program into a kernel that runs it over every voxel of a tile, a vector of voxels at a time."""

import dataclasses
import hashlib
import inspect
from collections.abc import Callable, Hashable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TypeAlias

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numpy.typing import NDArray

from scanside.runtime.kernels import empty_aligned, kernel
from scanside.runtime.simd.schedule import sweep
from scanside.runtime.simd.tracing import Column, Nest, Table, Trace, leaves, rebuilt

LANES = 32
"""The widest vector, in voxels."""

Floats: TypeAlias = NDArray[np.float32]
Program: TypeAlias = Callable[..., None]
"""Takes float32 arrays, or tuples of them: `(rows, voxels)` for a column per voxel, or a shared vector."""
Tracer: TypeAlias = Callable[[Trace, ir.Value], None]
"""Writes a program's instructions for the voxels from a given index."""


def padded(voxels: int) -> int:
    """The count rounded up to whole vectors, which are all that kernels take."""
    return -(-voxels // LANES) * LANES


def rows(count: int, voxels: int) -> Floats:
    """An uninitialised `(count, voxels)` array for a program."""
    return empty_aligned((count, voxels), np.float32)


def table(*numbers: float) -> Floats:
    """Numbers that all voxels share, for a program."""
    return np.array(numbers, np.float32)


@cache
def compiled(
    program: Program, lanes: int | None = None, packed: bool = False, **constants: Hashable
) -> Program:
    """`program(*arrays, **constants)` as a kernel of the arrays. The first says how many voxels there are.

    `packed` gathers the slow voxels of each `repeat`, which pays where their iteration counts differ widely.
    `lanes` overrides the width that suits the processor. Neither changes a result.
    """

    def call(voxels: int, arguments: Nest) -> None:
        """Stands for the program inside the kernel."""

    def emit(context: BaseContext, builder: ir.IRBuilder, voxels: ir.Value, run: Tracer) -> None:
        # A long iteration at four registers per value spills most of them, and runs a tenth slower.
        width = LANES // 2 if packed and "+avx512f" not in context.codegen().magic_tuple()[2] else LANES
        sweep(context, Trace(builder, lanes or width), voxels, run, packed)

    lower(call, program, constants, emit, extending)
    # numba cannot see what tracing runs. A kernel's place in the disk cache follows from the names it calls.
    sources = _sources((sweep, program, *constants.values()), [])
    call.__name__ = hashlib.sha256(b"".join(sources) + repr((lanes, packed, constants)).encode()).hexdigest()

    def over_tile(voxels: int, arguments: Nest) -> None:
        call(voxels, arguments)

    over_tile.__name__ = program.__name__
    tile_kernel = kernel(over_tile, may_fuse=False)  # The tracer has chosen what to fuse.

    def run(*arguments: Nest) -> None:
        if (voxels := arguments[0].shape[1]) % (lanes or LANES):
            raise ValueError(f"{voxels} voxels are not whole vectors, and a kernel checks no index.")
        tile_kernel(voxels, arguments)

    return run


def lower(
    call: Callable[[int, Nest], None],
    program: Program,
    constants: dict[str, Hashable],
    emit: Callable[[BaseContext, ir.IRBuilder, ir.Value, Tracer], None],
    target: ModuleType,
) -> None:
    """Has `emit` compile `call(index, arrays)`. `target` is numba's `extending` module, or CUDA's."""
    target.type_callable(call)(lambda _: lambda index, arguments: types.none)

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Nest, values: Nest) -> ir.Value:
        def unpacked(kind: types.Type, value: ir.Value) -> Nest:
            if isinstance(kind, types.BaseTuple):
                return tuple(map(unpacked, kind, cgutils.unpack_tuple(builder, value, len(kind))))
            if kind.dtype != types.float32 or kind.layout != "C":
                raise TypeError(f"A program takes C-ordered float32 arrays, not {kind}.")
            array = context.make_array(kind)(context, builder, value)
            return [array.data, *cgutils.unpack_tuple(builder, array.shape)]

        def run(trace: Trace, voxel: ir.Value) -> None:
            seen = (Table(trace, *a) if len(a) == 2 else Column(trace, *a, voxel) for a in leaves(arrays))  # type: ignore[call-arg]
            program(*rebuilt(arrays, seen), **constants)

        arrays = unpacked(signature.args[1], values[1])
        emit(context, builder, context.cast(builder, values[0], signature.args[0], types.int64), run)
        return context.get_dummy_value()

    target.lower_builtin(call, types.Integer, types.BaseTuple)(generate)


def _sources(values: tuple[object, ...], found: list[bytes]) -> list[bytes]:
    """Adds the source of each function among `values`, and of the parts of this package that it imports."""
    for value in leaves(values):
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            _sources(tuple(vars(value).values()), found)
        elif callable(value) and (module := inspect.getmodule(value)) and hasattr(module, "__file__"):
            source, imported = _contents(module)
            if source not in found:
                found.append(source)
                _sources(imported, found)
    return found


@cache
def _contents(module: ModuleType) -> tuple[bytes, tuple[object, ...]]:
    """A module's source with the numbers that it imports, and its functions and classes from this package."""
    values = vars(module).values()
    numbers = [value for value in values if isinstance(value, int | float)]
    ours = tuple(value for value in values if getattr(value, "__module__", "").startswith("scanside."))
    return hashlib.sha256(Path(inspect.getfile(module)).read_bytes() + repr(numbers).encode()).digest(), ours
