"""Streams, copies and launches, straight on NVIDIA's driver API.

numba-cuda only compiles. Its own arrays and launches cost hundreds of Python calls each, and between them the
GPU stood idle.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Self

import numpy as np
from cuda.bindings import driver as cu
from numpy.typing import NDArray

from scanside.errors import DeviceError
from scanside.runtime.gpu.layout import Place
from scanside.runtime.simd.cpu import Program
from scanside.runtime.simd.cuda import Indexed, machine_code
from scanside.runtime.simd.tracing import Nest, leaves, rebuilt

_THREADS_PER_BLOCK = 128
# A kernel's arguments are at most 32 KiB.
_MOST_WORDS = 4096


class Launch(NamedTuple):
    """A kernel with its arguments, for any channel."""

    function: object
    words: NDArray[np.int64]
    """The arguments, with offsets into the block in place of addresses."""
    is_offset: NDArray[np.int64]


class Context:
    """One GPU. A thread calls the driver inside `with context`, and then has its own GPU back."""

    def __init__(self, index: int) -> None:
        _call(cu.cuInit, 0)
        device, attributes = _call(cu.cuDeviceGet, index), cu.CUdevice_attribute
        self._capability = (
            _call(cu.cuDeviceGetAttribute, attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device),
            _call(cu.cuDeviceGetAttribute, attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device),
        )
        self._context = _call(cu.cuDevicePrimaryCtxRetain, device)
        self._functions: dict[Hashable, object] = {}

    def __enter__(self) -> Self:
        _call(cu.cuCtxPushCurrent, self._context)
        return self

    def __exit__(self, *error: object) -> None:
        cu.cuCtxPopCurrent()

    def pin(self, memory: NDArray[np.uint8]) -> None:
        """Locks whole pages of the host's memory, so that the GPU can copy them while the host works."""
        with self:
            _call(cu.cuMemHostRegister, memory.ctypes.data, memory.nbytes, 0)

    def unpin(self, memory: NDArray[np.uint8]) -> None:
        """The reverse of `pin`."""
        with self:
            _call(cu.cuMemHostUnregister, memory.ctypes.data)

    def prepare(self, program: Program | Indexed, *places: Nest, **constants: Hashable) -> Launch:
        """`program` on the arrays at `places`, which may nest. It is compiled the first time."""
        arrays = leaves(places)
        kinds = rebuilt(places, (array.kind for array in arrays))
        if (key := (program, kinds, *constants.items())) not in self._functions:
            code, name = machine_code(program, kinds, self._capability, **constants)
            with self:
                module = _call(cu.cuModuleLoadData, code)
                self._functions[key] = _call(cu.cuModuleGetFunction, module, name.encode())
        words, offsets = [0], []
        for array in arrays:
            # As numba passes an array: two owners, its size, its item's size, its data, shape and strides.
            offsets.append(len(words) + 4)
            words += (0, 0, math.prod(array.shape), array.dtype.itemsize, array.offset)
            words += array.shape + array.strides
        return Launch(self._functions[key], np.array(words), np.bincount(offsets, minlength=len(words)))


class Channel:
    """A stream, a block of the GPU's memory, and a pinned block on the host. For one thread at a time.

    Inside `with channel`, the methods only queue their work. It is done, or its fault is raised, at the end.
    """

    def __init__(self, context: Context, host: NDArray[np.uint8], device_bytes: int) -> None:
        self.host, self._host_address, self._context = host, host.ctypes.data, context
        with context:
            self._stream = _call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
            self._address = int(_call(cu.cuMemAlloc, device_bytes))
        self._words = np.zeros(_MOST_WORDS, np.int64)
        self._pointers = self._words.ctypes.data + self._words.itemsize * np.arange(_MOST_WORDS)
        self._arguments = self._pointers.ctypes.data

    def __enter__(self) -> Self:
        self._context.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        try:
            _call(cu.cuStreamSynchronize, self._stream)
        finally:
            self._context.__exit__()

    def upload(self, size_bytes: int) -> None:
        """Copies the start of the host's block to the start of the GPU's."""
        _call(cu.cuMemcpyHtoDAsync, self._address, self._host_address, size_bytes, self._stream)

    def upload_array(self, place: Place, source: NDArray[Any]) -> None:
        """Copies pinned `source` to the top left of `place`. Both are in C order, or have dense columns."""
        start = source.__array_interface__["data"][0]
        if place.strides[0] > place.strides[1]:
            _call(cu.cuMemcpyHtoDAsync, self._address + place.offset, start, source.nbytes, self._stream)
            return
        copy = cu.CUDA_MEMCPY2D()
        copy.srcMemoryType, copy.srcPitch = cu.CUmemorytype.CU_MEMORYTYPE_HOST, source.strides[1]
        copy.dstMemoryType, copy.dstPitch = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE, place.strides[1]
        copy.srcHost, copy.dstDevice = start, self._address + place.offset
        copy.Height, copy.WidthInBytes = source.shape[1], source.shape[0] * source.itemsize
        _call(cu.cuMemcpy2DAsync, copy, self._stream)

    def launch(self, launch: Launch, voxels: int) -> None:
        """Runs a kernel with a thread for each of the first `voxels`."""
        self._words[: launch.words.size] = launch.words + self._address * launch.is_offset
        self._words[0] = voxels
        grid, block = (-(-voxels // _THREADS_PER_BLOCK), 1, 1), (_THREADS_PER_BLOCK, 1, 1)
        _call(cu.cuLaunchKernel, launch.function, *grid, *block, 0, self._stream, self._arguments, 0)

    def download(self, place: Place, target: NDArray[Any]) -> None:
        """Fills `target`, `(rows, voxels)` with contiguous rows, from the top left of `place`."""
        copy = cu.CUDA_MEMCPY2D()
        copy.srcMemoryType, copy.srcPitch = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE, place.strides[0]
        copy.dstMemoryType, copy.dstPitch = cu.CUmemorytype.CU_MEMORYTYPE_HOST, target.strides[0]
        copy.srcDevice, copy.dstHost = self._address + place.offset, target.__array_interface__["data"][0]
        copy.Height, copy.WidthInBytes = target.shape[0], target.shape[1] * target.itemsize
        _call(cu.cuMemcpy2DAsync, copy, self._stream)


def _call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """The result of a function of the driver's, if it has one."""
    status, *result = function(*arguments)
    if status:
        raise DeviceError(f"{function.__name__} gave {status.name}")
    return result[0] if result else None
