"""Turns a program into a kernel that runs it over every voxel of a tile, a vector of voxels at a time."""

import dataclasses
import hashlib
import inspect
import itertools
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

from scanside.runtime.kernels import empty_aligned, inline, kernel
from scanside.runtime.simd.pointers import data_of
from scanside.runtime.simd.schedule import sweep
from scanside.runtime.simd.tracing import (
    FLOAT,
    INDEX,
    Column,
    Nest,
    Table,
    Trace,
    host_has,
    leaves,
    new_function,
    rebuilt,
)

LANES = 32
"""The widest vector, in voxels."""

Floats: TypeAlias = NDArray[np.float32]
Program: TypeAlias = Callable[..., None]
"""Takes float32 arrays, or tuples of them: `(rows, voxels)` for a column per voxel, or a shared vector."""
Tracer: TypeAlias = Callable[[Trace, ir.Value], None]
"""Writes a program's instructions for the voxels from a given index."""
Bound: TypeAlias = NDArray[np.int64]
"""A compiled program with its arguments: this array's length, the code's address, and then each array's
address and shape."""

_HEADER_WORDS = 2
_ENTRY_ARGUMENTS = (types.CPointer(types.int64), types.int64, types.int64)


def two_registers() -> int:
    """The lanes of a value that fills two of this processor's vector registers."""
    return LANES if host_has("avx512f") else LANES // 2


def padded(voxels: int) -> int:
    """The count rounded up to whole vectors, which are all that kernels take."""
    return -(-voxels // LANES) * LANES


def rows(count: int, voxels: int) -> Floats:
    """An uninitialised `(count, voxels)` array for a program."""
    return empty_aligned((count, voxels), np.float32)


def table(*numbers: float) -> Floats:
    """Numbers that all voxels share, for a program."""
    return np.array(numbers, np.float32)


class Compiled:
    """A program as a kernel. Python calls it with the arrays, and other kernels through `run_bound`."""

    def __init__(self, bind: Callable[[int, Nest], Bound], lanes: int) -> None:
        self._bind, self._lanes = bind, lanes

    def __call__(self, *arrays: Nest) -> None:
        """Runs it on as many voxels as the first array has."""
        if (voxels := arrays[0].shape[1]) % self._lanes:
            raise ValueError(f"{voxels} voxels are not whole vectors, and a kernel checks no index.")
        self._bind(voxels, arrays)

    def bound(self, *arrays: Nest) -> Bound:
        """The program with these arrays, which the caller must keep alive. Several may be concatenated."""
        return self._bind(0, arrays)


@cache
def compiled(program: Program, lanes: int = LANES, packed: bool = False, **constants: Hashable) -> Compiled:
    """`program(*arrays, **constants)` as a kernel of the arrays.

    `packed` gathers the slow voxels of each `repeat`, which pays where their iteration counts differ widely.
    `lanes` is the width of a vector. Neither changes a result.
    """

    def describe(_: object, arguments: Nest) -> Nest:
        """Compiles the program as a function of its own. Gives the words of its `Bound`."""

        def generate(context: BaseContext, builder: ir.IRBuilder, _: object, values: Nest) -> ir.Value:
            arrays = unpacked(context, builder, arguments, values[0])
            entry = new_function(builder.module, _entry_type(context), "entry")
            voxels, seen = _loaded(context, entry, arrays)
            sweep(context, Trace(entry, lanes), voxels, tracer(program, constants, seen), packed)
            context.call_conv.return_native_none(entry)
            words = [INDEX(size), entry.function, *(word for array in leaves(arrays) for word in array)]
            words = [word if word.type == INDEX else builder.ptrtoint(word, INDEX) for word in words]
            return cgutils.pack_array(builder, words)

        size = _HEADER_WORDS + _word_count(arguments)
        return types.UniTuple(types.int64, size)(arguments), generate

    # numba cannot see what tracing runs. A kernel's place in the disk cache follows from the names it calls.
    sources = _sources((sweep, program, *constants.values()), [])
    digest = hashlib.sha256(b"".join(sources) + repr((lanes, packed, constants)).encode()).hexdigest()
    describe.__name__ = digest
    words_of = extending.intrinsic(describe)

    def bind(voxels: int, arguments: Nest) -> Bound:
        words = words_of(arguments)
        bound = np.empty(len(words), np.int64)
        for at in range(len(words)):
            bound[at] = words[at]
        if voxels:
            run_bound(bound, voxels, 0)
        return bound

    bind.__name__ = program.__name__
    return Compiled(kernel(bind, may_fuse=False), lanes)  # The tracer has chosen what to fuse.


@inline
def run_bound(programs: Bound, voxels: int, shift: int) -> None:
    """In a kernel, runs each of the bound programs on the first `voxels` voxels, which are whole vectors.

    Each `(rows, voxels)` array is taken to lie `shift` items further on, where a thread has its own copy.
    """
    at = 0
    while at < len(programs):
        _enter(programs[at:], voxels, shift)
        at += programs[at]


def _entry_type(context: BaseContext) -> ir.FunctionType:
    return context.call_conv.get_function_type(types.none, _ENTRY_ARGUMENTS)


def _typed_entry(_: object, bound: Nest, voxels: Nest, shift: Nest) -> Nest:
    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, values: Nest) -> None:
        words = data_of(context, builder, bound, values[0])
        address = builder.load(builder.gep(words, [INDEX(1)]))
        function = builder.inttoptr(address, _entry_type(context).as_pointer())
        arguments = (words, *values[1:])
        status, _ = context.call_conv.call_function(
            builder, function, types.none, _ENTRY_ARGUMENTS, arguments
        )
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)

    return types.void(bound, types.int64, types.int64), generate


_enter = extending.intrinsic(_typed_entry)


def _word_count(kind: types.Type) -> int:
    return sum(map(_word_count, kind)) if isinstance(kind, types.BaseTuple) else int(1 + kind.ndim)


def _loaded(context: BaseContext, builder: ir.IRBuilder, arrays: Nest) -> tuple[ir.Value, Nest]:
    """Inside a program's function: the count of voxels, and the arrays as its `Bound` describes them."""
    bound, voxels, shift = context.call_conv.get_arguments(builder.function)
    words = (builder.load(builder.gep(bound, [INDEX(at)])) for at in itertools.count(_HEADER_WORDS))

    def load(like: list[ir.Value]) -> list[ir.Value]:
        address, *shape = itertools.islice(words, len(like))
        data = builder.inttoptr(address, FLOAT.as_pointer())
        return [builder.gep(data, [shift]) if len(shape) == 2 else data, *shape]

    return voxels, rebuilt(arrays, map(load, leaves(arrays)))


def unpacked(context: BaseContext, builder: ir.IRBuilder, kind: types.Type, value: ir.Value) -> Nest:
    """Nested numba arrays, each as a list of its pointer and its shape."""
    if isinstance(kind, types.BaseTuple):
        parts = zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True)
        return tuple(unpacked(context, builder, *part) for part in parts)
    if kind.dtype != types.float32 or kind.layout != "C":
        raise TypeError(f"A program takes C-ordered float32 arrays, not {kind}.")
    array = context.make_array(kind)(context, builder, value)
    return [array.data, *cgutils.unpack_tuple(builder, array.shape)]


def tracer(program: Program, constants: dict[str, Hashable], arrays: Nest) -> Tracer:
    """The program, to be traced on these `unpacked` arrays."""

    def run(trace: Trace, voxel: ir.Value) -> None:
        seen = (Table(trace, *a) if len(a) == 2 else Column(trace, *a, voxel) for a in leaves(arrays))  # type: ignore[call-arg]
        program(*rebuilt(arrays, seen), **constants)

    return run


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
