"""The device that the site chose, and ONNX Runtime sessions on it."""

import ctypes
import sys
import threading
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from scanside.errors import DeviceError, SetupError
from scanside.settings import settings

_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"
_FATAL_ONLY = 4
# Loose, because a network that iterates can magnify rounding in a few of its outputs.
_TOLERANCE, _AGREEING_SHARE = 1e-2, 0.9


def is_forced() -> bool:
    """Whether the site wants the GPU or nothing."""
    return settings().device.startswith("cuda")


def gpu_index() -> int | None:
    """The GPU that work may go to. If the site insists on one that cannot be used, raises with the cause."""
    if (choice := settings().device) == "cpu":
        return None
    index = int(choice.partition(":")[2] or 0)
    if (problem := gpu_problem(index)) and is_forced():
        raise SetupError(f"SCANSIDE_DEVICE={choice}, but {problem}")
    return None if problem else index


@cache
def gpu_problem(index: int) -> str | None:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed."
    if find_spec("numba_cuda") is None:
        return "numba-cuda is not installed. Install the `gpu` extra."
    count = ctypes.c_int()
    if code := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return f"the NVIDIA driver finds no usable GPU (CUDA error {code}). See what nvidia-smi says."
    return (
        None
        if index < count.value
        else f"there is no GPU {index}. The driver finds {count.value}, numbered from 0."
    )


def solved_on_cpu(network_device: str) -> str:
    """A reply's `device`, for a job whose solver ran on the CPU."""
    return "cpu" if network_device == "cpu" else f"cpu, network on {network_device}"


def open_session(graph: bytes, *, per_voxel: bool = False) -> tuple[Any, str]:
    """A session for the host's arrays, and where it runs: `cpu` or `cuda:N`.

    Under `auto` that is the CPU: for networks this small, the way to the GPU and back costs too much.
    """
    on_cpu = _PerThread(graph) if per_voxel else _session(graph, _CPU)
    if not is_forced() or (index := gpu_index()) is None:
        return on_cpu, "cpu"
    return _CheckedSession(cuda_session(graph, index), on_cpu), f"cuda:{index}"


def cuda_session(graph: bytes, index: int) -> Any:
    if _CUDA not in onnxruntime.get_available_providers():
        raise SetupError("This build of ONNX Runtime has no CUDA support. Install the `gpu` extra.")
    _load_libraries()
    options = {"device_id": index, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    try:
        session = _session(graph, (_CUDA, options))
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise SetupError(f"ONNX Runtime cannot use the GPU: {error}") from None
    if _CUDA not in session.get_providers():
        raise SetupError("ONNX Runtime cannot load CUDA 13 and cuDNN 9. Install the `gpu` extra.")
    return session


class _PerThread(threading.local):
    """One session would pass a tile's large buffers from thread to thread, and so from cache to cache."""

    def __init__(self, graph: bytes) -> None:
        self.run = _session(graph, _CPU).run


class _CheckedSession:
    """A session on the GPU, whose first answer must match the CPU's."""

    def __init__(self, session: Any, reference: Any) -> None:
        self._session, self._reference = session, reference

    def run(self, names: list[str] | None, inputs: dict[str, NDArray[Any]]) -> Any:
        try:
            outputs = self._session.run(names, inputs)
        except Exception as error:
            raise DeviceError(f"The GPU failed to run a network: {error}") from None
        if (reference := self._reference) is not None:
            if not all(map(_agree, outputs, reference.run(names, inputs))):
                raise DeviceError("A network's answer on the GPU differs from the CPU's.")
            self._reference = None
        return outputs


def _agree(found: NDArray[Any], expected: NDArray[Any]) -> bool:
    margin = _TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.isclose(found, expected, 0, margin, equal_nan=True).mean() >= _AGREEING_SHARE)


@cache
def _load_libraries() -> None:
    onnxruntime.preload_dlls()


def _session(graph: bytes, provider: Any) -> Any:
    options = onnxruntime.SessionOptions()
    # Tiles already run in parallel on our pool, and ONNX Runtime's idle threads would spin against it.
    options.intra_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    return onnxruntime.InferenceSession(graph, options, providers=[provider], enable_fallback=False)
