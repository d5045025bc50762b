"""All that touches CUDA: a program as a kernel with a thread per voxel, and a stream with its memory."""

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import cuda
from numba.cuda import extending
from numba.cuda.core import config

from scanside.runtime.simd.cpu import Floats, Program, Tracer, lower, padded
from scanside.runtime.simd.tracing import Nest, Trace, leaves, rebuilt

_THREADS_PER_BLOCK = 128

# A stack's last chunk may be small, and nobody can act on a warning about that.
config.CUDA_LOW_OCCUPANCY_WARNINGS = False


@cache
def compiled(program: Program, **constants: Hashable) -> Any:
    """`program(*arrays, **constants)` as a kernel of the number of voxels and the arrays; a thread each."""

    def call(voxel: int, arguments: Nest) -> None:
        """Stands for the program inside the kernel. Only CUDA's simulator runs this body."""
        columns = (a[:, voxel : voxel + 1] if a.ndim == 2 else a for a in map(np.asarray, leaves(arguments)))
        with np.errstate(all="ignore"):
            program(*rebuilt(arguments, columns), **constants)

    def emit(_: object, builder: ir.IRBuilder, voxel: ir.Value, run: Tracer) -> None:
        # NVIDIA's compiler fuses unasked, and takes `contract` as leave to drop `0 * x`, which finds NaN.
        run(Trace(builder, 1, flags=()), voxel)

    lower(call, program, constants, emit, extending)

    def sweep(voxels: int, arguments: Nest) -> None:
        voxel = cuda.grid(1)
        if voxel < voxels:
            call(voxel, arguments)

    # One module has nothing to gain from link-time optimisation, and without it the PTX is what runs.
    return cuda.jit(sweep) if config.ENABLE_CUDASIM else cuda.jit(sweep, lto=False)


@dataclass(frozen=True)
class Place:
    """Where an array lies in a channel's flat block of float32. A single copy can so move many arrays."""

    span: slice
    shape: tuple[int, ...]

    def within(self, block: Floats) -> Floats:
        """The array, as a view of the host's block or the GPU's."""
        return block[self.span].reshape(self.shape)


class Layout:
    """Hands out a channel's block from its start, in whole cache lines."""

    def __init__(self, host: Floats) -> None:
        self._host, self.used = host, 0

    def empty(self, *shape: int) -> Place:
        """The next place for an array of this shape."""
        place = Place(slice(self.used, self.used + math.prod(shape)), shape)
        if place.span.stop > len(self._host):
            raise ValueError("A chunk is larger than its block, and a kernel checks no index.")
        self.used = padded(place.span.stop)
        return place

    def holding(self, array: Floats) -> Place:
        """The next place, with a copy of `array` in the host's block."""
        place = self.empty(*array.shape)
        place.within(self._host)[:] = array
        return place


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
        """Returns when all queued work is done."""
        self._stream.synchronize()

    def upload(self, span: slice) -> None:
        """Queues a copy of this part of the block to the GPU."""
        self._memory[span].copy_to_device(self.host[span], stream=self._stream)

    def download(self, span: slice) -> None:
        """Queues a copy of this part of the block from the GPU."""
        self._memory[span].copy_to_host(self.host[span], stream=self._stream)

    def address(self, place: Place) -> int:
        """The array's address in the GPU's memory."""
        return int(self._memory.__cuda_array_interface__["data"][0] + self.host.itemsize * place.span.start)

    def launch(self, program: Program, *places: Nest, **constants: Hashable) -> None:
        """Queues a program on the arrays at `places`, which may nest. The first counts the voxels."""
        voxels = places[0].shape[1]
        arrays = rebuilt(places, (place.within(self._memory) for place in leaves(places)))
        blocks = math.ceil(voxels / _THREADS_PER_BLOCK)
        compiled(program, **constants)[blocks, _THREADS_PER_BLOCK, self._stream](voxels, arrays)
