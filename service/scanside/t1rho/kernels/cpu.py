"""Runs a program over every voxel of a tile, a vector of voxels at a time."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numpy.typing import NDArray

from scanside.runtime.kernels import empty_aligned, kernel
from scanside.t1rho.kernels import tracing

LANES = 32

Floats: TypeAlias = NDArray[np.float32]
Program: TypeAlias = Callable[..., None]
"""Takes float32 arrays, or tuples of them: `(rows, voxels)` for a column per voxel, or a shared vector."""


def padded(voxels: int) -> int:
    """Kernels take whole vectors only."""
    return -(-voxels // LANES) * LANES


def rows(count: int, voxels: int) -> Floats:
    return empty_aligned((count, voxels), np.float32)


def table(*numbers: float) -> Floats:
    return np.array(numbers, np.float32)


def on_vector(
    program: Program, lanes: int = LANES, **constants: Any
) -> Callable[[int, tuple[Any, ...]], None]:
    """For kernels: `program(*arguments, **constants)` on the vector that starts at a voxel."""

    def call(voxel: int, arguments: tuple[Any, ...]) -> None:
        """Stands for the program inside a kernel."""

    @type_callable(call)  # type: ignore[untyped-decorator]
    def _(context: Any) -> Any:
        return lambda voxel, arguments: types.none

    @lower_builtin(call, types.Integer, types.BaseTuple)  # type: ignore[untyped-decorator]
    def _(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        trace = tracing.Trace(builder, lanes)
        program(*traced(context, trace, values[0], signature.args[1], values[1]), **constants)
        return context.get_dummy_value()

    # A kernel's place in the disk cache follows from the names of what it calls.
    call.__name__ = (
        program.__name__ + hashlib.sha256(_sources() + repr((lanes, constants)).encode()).hexdigest()
    )
    return call


@cache
def compiled(program: Program, lanes: int = LANES, **constants: Any) -> Program:
    """`program(*arrays, **constants)` as a kernel of the arrays. The first says how many voxels there are."""
    call = on_vector(program, lanes, **constants)

    def sweep(voxels: int, arguments: tuple[Any, ...]) -> None:
        for voxel in range(0, voxels, lanes):
            call(voxel, arguments)

    sweep.__name__ = program.__name__
    sweep_kernel = kernel(sweep)

    def run(*arguments: Any) -> None:
        if (voxels := arguments[0].shape[1]) % lanes:
            raise ValueError(f"{voxels} voxels are not whole vectors, and a kernel checks no index.")
        sweep_kernel(voxels, arguments)

    return run


@cache
def _sources() -> bytes:
    """Keys the disk cache, which cannot see what tracing runs."""
    package = Path(__file__).parents[1]
    sources = sorted([*package.glob("kernels/*.py"), *package.glob("models/*.py"), package / "status.py"])
    return b"".join(path.read_bytes() for path in sources)


def traced(context: Any, trace: tracing.Trace, voxel: Any, kind: Any, value: Any) -> Any:
    """A kernel's arguments, of the numba type `kind`, as a program takes them."""
    if isinstance(kind, types.BaseTuple):
        parts = zip(kind, cgutils.unpack_tuple(trace.builder, value, len(kind)), strict=True)
        return tuple(traced(context, trace, voxel, *part) for part in parts)
    if kind.dtype != types.float32 or kind.layout != "C":
        raise TypeError(f"A program takes C-ordered float32 arrays, not {kind}.")
    array = context.make_array(kind)(context, trace.builder, value)
    shape = cgutils.unpack_tuple(trace.builder, array.shape)
    if kind.ndim == 1:
        return tracing.Table(trace, array.data, *shape)
    return tracing.Column(trace, array.data, shape[0], shape[1], voxel)
