"""ONNX Runtime sessions on the device that the site chose."""

import ctypes
import sys
from functools import cache
from typing import Any

import onnxruntime

from scanside.errors import SetupError
from scanside.settings import settings

_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"
_FATAL_ONLY = 4


def open_session(graph: bytes) -> tuple[Any, str]:
    """A session, and the device that it really runs on: `cpu` or `cuda:N`."""
    choice = settings().device
    if choice != "cpu":
        index = int(choice.partition(":")[2] or 0)
        try:
            return _cuda_session(graph, index), f"cuda:{index}"
        except SetupError as error:
            if choice != "auto":
                raise SetupError(f"SCANSIDE_DEVICE={choice}, but {error}") from None
    return _session(graph, _CPU), "cpu"


def _cuda_session(graph: bytes, index: int) -> Any:
    if problem := _cuda_problem():
        raise SetupError(problem)
    options = {"device_id": index, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    try:
        session = _session(graph, (_CUDA, options))
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise SetupError(f"ONNX Runtime cannot use the GPU: {error}") from None
    if _CUDA not in session.get_providers():
        raise SetupError("ONNX Runtime cannot load CUDA 13 and cuDNN 9. Install the `gpu` extra.")
    return session


@cache
def _cuda_problem() -> str | None:
    if _CUDA not in onnxruntime.get_available_providers():
        return "this build of ONNX Runtime has no CUDA support."
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed."
    onnxruntime.preload_dlls()
    return None


def _session(graph: bytes, provider: Any) -> Any:
    options = onnxruntime.SessionOptions()
    # Tiles already run in parallel on our pool, and ONNX Runtime's idle threads would spin against it.
    options.intra_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    return onnxruntime.InferenceSession(graph, options, providers=[provider], enable_fallback=False)
