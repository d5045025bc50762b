"""Compiles a program for an NVIDIA GPU, as a kernel with a thread per voxel. It needs no GPU."""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache
from typing import Any

from cuda.bindings import nvjitlink
from llvmlite import ir
from numba import cuda, from_dtype, types
from numba.cuda import extending

from scanside.runtime.gpu.layout import Kind
from scanside.runtime.simd.cpu import Program, tracer, unpacked
from scanside.runtime.simd.tracing import Nest, Trace


@dataclass(frozen=True)
class Indexed:
    """Marks `step(voxel, arrays)` as plain Python for numba, where a program's float32 will not do."""

    step: Callable[[int, Nest], None]


class _Thread(Trace):
    def product(self, first: ir.Value, second: ir.Value) -> ir.Value:
        """NVIDIA's compiler would fuse a plain product with a sum that the CPU's has not."""
        return self.intrinsic("llvm.nvvm.mul.rn.f", first, second)


def machine_code(
    program: Program | Indexed, kinds: Nest, capability: tuple[int, int], **constants: Hashable
) -> tuple[bytes, str]:
    """The kernel of `ptx`, assembled, and its name there."""
    text = ptx(program, kinds, capability, **constants)
    linker = nvjitlink.create(1, ["-arch=sm_{}{}".format(*capability)])
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text.encode(), len(text), "kernel")
        nvjitlink.complete(linker)
        nvjitlink.get_linked_cubin(linker, code := bytearray(nvjitlink.get_linked_cubin_size(linker)))
    finally:
        nvjitlink.destroy(linker)
    return bytes(code), re.findall(r"\.entry (\S+?)\(", text)[0]


@cache
def ptx(program: Program | Indexed, kinds: Nest, capability: tuple[int, int], **constants: Hashable) -> str:
    """A kernel of the number of voxels and of arrays, whose `Kind`s nest as the program's arguments do."""
    if isinstance(program, Indexed):
        # numba-cuda would ask the driver for a GPU to compile it as a function of its own.
        call = cuda.jit(program.step, device=True, inline="always")
    else:
        call = _traced(program, constants)

    def sweep(voxels: int, arguments: Nest) -> None:
        voxel = cuda.grid(1)
        if voxel < voxels:
            call(voxel, arguments)

    return str(cuda.compile_ptx(sweep, types.void(types.int64, _numba_type(kinds)), cc=capability)[0])


def _traced(program: Program, constants: dict[str, Hashable]) -> Program:
    def call(voxel: int, arguments: Nest) -> None:
        """Stands for the program inside the kernel."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Nest, values: Nest) -> ir.Value:
        run = tracer(program, constants, unpacked(context, builder, signature.args[1], values[1]))
        run(_Thread(builder, 1), context.cast(builder, values[0], signature.args[0], types.int64))
        return context.get_dummy_value()

    extending.type_callable(call)(lambda _: lambda voxel, arguments: types.none)
    extending.lower_builtin(call, types.Integer, types.BaseTuple)(generate)
    return call


def _numba_type(kinds: Nest) -> Any:
    if isinstance(kinds, Kind):
        return types.Array(from_dtype(kinds.dtype), kinds.axes, "C" if kinds.is_c_ordered else "A")
    return types.BaseTuple.from_types([*map(_numba_type, kinds)])
