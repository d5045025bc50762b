"""NVIDIA's driver played by the host, so that everything but the driver and the compiled code runs anywhere.

It is as strict as the real one and as late: work is done only when its stream is waited for, memory starts as
garbage, and a copy must lie in pinned memory.
"""

import ctypes
import threading
from collections import Counter
from functools import cache, partial, wraps

import numba
import numpy as np
from cuda.bindings import driver as cu
from numpy.lib.stride_tricks import as_strided

from scanside.runtime.gpu import driver
from scanside.runtime.gpu.layout import Kind
from scanside.runtime.simd.cpu import compiled, two_registers
from scanside.runtime.simd.cuda import Indexed
from scanside.t1rho.fitter import fit_kernel
from scanside.t1rho.gpu import chunks, plan
from scanside.t1rho.kernels.perceptron import predict
from scanside.t1rho.kernels.scaling import normalise


def memory_at(address, size):
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


@cache
def over_voxels(step):
    step = numba.njit(step, boundscheck=True)

    @numba.njit
    def sweep(voxels, arrays):
        for voxel in range(voxels):
            step(voxel, arrays)

    return sweep


def call(method):
    @wraps(method)
    def with_status(self, *arguments):
        assert getattr(self.thread, "depth", 0), "The thread has no context."
        return cu.CUresult.CUDA_SUCCESS, method(self, *arguments)

    return with_status


class Driver:
    """`calls` counts the steps. `faults` maps one to a function that is given its work, to do or not."""

    def __init__(self):
        self.calls, self.faults, self.thread = Counter(), {}, threading.local()
        self.pinned, self.blocks, self.kernels, self.uploaded_bytes = {}, {}, [], 0

    def __getattr__(self, name):
        if name in ("cuInit", "cuDeviceGet", "cuDeviceGetAttribute", "cuDevicePrimaryCtxRetain"):
            return lambda *arguments: (0, 0)
        return getattr(cu, name)

    def step(self, name, work):
        self.calls[name] += 1
        return self.faults[name](work) if name in self.faults else work()

    def machine_code(self, program, kinds, capability, **constants):
        self.kernels.append((program, kinds, constants))
        return self.kernels[-1], "kernel"

    def cuCtxPushCurrent(self, context):
        self.thread.depth = getattr(self.thread, "depth", 0) + 1
        return (0,)

    def cuCtxPopCurrent(self):
        self.thread.depth -= 1

    cuModuleLoadData = call(lambda self, code: code)
    cuModuleGetFunction = call(lambda self, module, name: module)
    cuStreamCreate = call(lambda self, flags: [])
    cuMemHostRegister = call(lambda self, address, size, flags: self.pinned.update({address: size}))
    cuMemHostUnregister = call(lambda self, address: self.pinned.pop(address))

    @call
    def cuMemAlloc(self, size):
        block = self.step("allocate", partial(np.full, size, 0x41, np.uint8))
        self.blocks[block.ctypes.data] = block
        return block.ctypes.data

    @call
    def cuStreamSynchronize(self, stream):
        queued, stream[:] = stream[:], []
        for name, work in queued:
            self.step(name, work)

    @call
    def cuMemcpyHtoDAsync(self, to, source, size, stream):
        self.uploaded_bytes += size
        stream.append(("upload", partial(np.copyto, self.on_gpu(to, size), self.on_host(source, size))))

    @call
    def cuMemcpy2DAsync(self, copy, stream):
        def rows(memory, address, pitch):
            assert pitch >= copy.WidthInBytes
            extent = memory(int(address), pitch * (copy.Height - 1) + copy.WidthInBytes)
            return as_strided(extent, (copy.Height, copy.WidthInBytes), (pitch, 1))

        if copy.srcMemoryType == cu.CUmemorytype.CU_MEMORYTYPE_HOST:
            self.uploaded_bytes += copy.Height * copy.WidthInBytes
            to = rows(self.on_gpu, copy.dstDevice, copy.dstPitch)
            stream.append(("upload", partial(np.copyto, to, rows(self.on_host, copy.srcHost, copy.srcPitch))))
            return
        to, source = (
            rows(self.on_host, copy.dstHost, copy.dstPitch),
            rows(self.on_gpu, copy.srcDevice, copy.srcPitch),
        )
        stream.append(("download", partial(np.copyto, to, source)))

    @call
    def cuLaunchKernel(self, kernel, blocks, _y, _z, threads, _ty, _tz, shared, stream, pointers, extra):
        program, kinds, constants = kernel
        pointer = ctypes.cast(pointers, ctypes.POINTER(ctypes.POINTER(ctypes.c_int64)))
        words = (pointer[at][0] for at in range(4096))

        def arrays_of(kind):
            if not isinstance(kind, Kind):
                return tuple(map(arrays_of, kind))
            *_, address = (next(words) for _ in range(5))
            shape, strides = ([next(words) for _ in range(kind.axes)] for _ in range(2))
            extent = int(np.dot(np.subtract(shape, 1), strides)) + kind.dtype.itemsize
            return np.ndarray(shape, kind.dtype, self.on_gpu(address, extent), 0, strides)

        voxels, arrays = next(words), arrays_of(kinds)
        assert voxels <= blocks * threads
        if isinstance(program, Indexed):
            stream.append(("convert", partial(over_voxels(program.step), voxels, arrays)))
        else:
            stream.append(("launch", partial(self.run, program, arrays, constants)))

    def run(self, program, arrays, constants):
        program(*arrays, **constants)

    def on_host(self, address, size):
        assert any(0 <= address - start <= length - size for start, length in list(self.pinned.items()))
        return memory_at(address, size)

    def on_gpu(self, address, size):
        assert any(0 <= address - start <= block.size - size for start, block in self.blocks.items())
        return memory_at(address, size)


class OneLaneDriver(Driver):
    """Runs the instructions that are traced for a CUDA thread. That takes a compilation for each case."""

    def run(self, program, arrays, constants):
        compiled(program, lanes=1, **constants)(*arrays)


def install(monkeypatch, kind=Driver, host_bytes=2**16):
    """Returns the driver. The plain one borrows the CPU's kernels, so that it compiles none."""
    monkeypatch.setattr(driver, "cu", stand_in := kind())
    monkeypatch.setattr(driver, "machine_code", stand_in.machine_code)
    monkeypatch.setattr(plan, "HOST_BYTES", host_bytes)
    monkeypatch.setattr(plan, "DEVICE_BYTES", 4 * host_bytes)
    monkeypatch.setattr(chunks, "_FEWEST_CHUNK_VOXELS", host_bytes // 128)
    if kind is Driver:
        monkeypatch.setattr(plan, "normalise", compiled(normalise))
        monkeypatch.setattr(
            plan,
            "predict",
            lambda *arrays, widths: compiled(predict, two_registers(), widths=widths)(*arrays),
        )
        monkeypatch.setattr(plan, "fit_voxel", lambda *arrays, variant: fit_kernel(variant)(*arrays))
    return stand_in
