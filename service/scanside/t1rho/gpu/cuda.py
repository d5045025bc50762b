"""All that touches CUDA: the loop around a program, and a stream with its memory."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numba import cuda, types
from numba.cuda.core import config
from numba.cuda.extending import lower_builtin, type_callable

from scanside.t1rho.gpu.layout import Place
from scanside.t1rho.kernels import tracing
from scanside.t1rho.kernels.cpu import Floats, Program, traced

_THREADS_PER_BLOCK = 128

# A stack's last chunk may be small, and nobody can act on a warning about that.
config.CUDA_LOW_OCCUPANCY_WARNINGS = False


@cache
def compiled(program: Program, **constants: Any) -> Any:
    """`program(*arrays, **constants)` as a kernel of the number of voxels and the arrays; a thread each."""

    def call(voxel: int, arguments: tuple[Any, ...]) -> None:
        """Stands for the program inside the kernel. Only CUDA's simulator runs this body."""
        with np.errstate(all="ignore"):
            program(*_columns(arguments, voxel), **constants)

    @type_callable(call)  # type: ignore[untyped-decorator]
    def _(context: Any) -> Any:
        return lambda voxel, arguments: types.none

    @lower_builtin(call, types.Integer, types.BaseTuple)  # type: ignore[untyped-decorator]
    def _(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        voxel = context.cast(builder, values[0], signature.args[0], types.int64)
        # NVIDIA's compiler fuses unasked, and takes `contract` as leave to drop `0 * x`, which finds NaN.
        trace = tracing.Trace(builder, 1, flags=())
        program(*traced(context, trace, voxel, signature.args[1], values[1]), **constants)
        return context.get_dummy_value()

    def sweep(voxels: int, arguments: tuple[Any, ...]) -> None:
        voxel = cuda.grid(1)
        if voxel < voxels:
            call(voxel, arguments)

    # One module has nothing to gain from link-time optimisation, and without it the PTX is what runs.
    return cuda.jit(sweep) if config.ENABLE_CUDASIM else cuda.jit(sweep, lto=False)


def _columns(arrays: Any, voxel: int) -> Any:
    if isinstance(arrays, tuple):
        return tuple(_columns(part, voxel) for part in arrays)
    array = np.asarray(arrays)
    return array[:, voxel : voxel + 1] if array.ndim == 2 else array


class Channel:
    """A stream, a block of the GPU's memory, and a pinned twin of it. For one thread at a time."""

    memory_kind = "cuda"
    """As ONNX Runtime names it."""

    def __init__(self, index: int, size: int) -> None:
        self._gpu = cuda.gpus[index]
        with self._gpu:
            self._stream = cuda.stream()
            self._memory = cuda.device_array(size, np.float32)
            self.host: Floats = cuda.pinned_array(size, np.float32)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """The other methods only queue their work. It is done, or its fault is raised, when this ends."""
        with self._gpu:
            try:
                yield
            finally:
                self.wait()

    def wait(self) -> None:
        self._stream.synchronize()

    def upload(self, span: slice) -> None:
        self._memory[span].copy_to_device(self.host[span], stream=self._stream)

    def download(self, span: slice) -> None:
        self._memory[span].copy_to_host(self.host[span], stream=self._stream)

    def address(self, place: Place) -> int:
        return int(self._memory.__cuda_array_interface__["data"][0] + self.host.itemsize * place.span.start)

    def launch(self, program: Program, *places: Any, **constants: Any) -> None:
        """The places may be nested in tuples. The first says how many voxels there are."""
        voxels = places[0].shape[1]
        arrays = tracing.rebuilt(places, (place.within(self._memory) for place in tracing.leaves(places)))
        blocks = math.ceil(voxels / _THREADS_PER_BLOCK)
        compiled(program, **constants)[blocks, _THREADS_PER_BLOCK, self._stream](voxels, arrays)
