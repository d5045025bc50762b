"""The device that the site chose, and ONNX Runtime sessions on it."""

import threading
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from scanside.errors import DeviceError, SetupError
from scanside.runtime.gpu import probe
from scanside.settings import settings

_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"
_ERRORS_ONLY, _FATAL_ONLY = 3, 4
_PINNED_SHARE, _MOST_PINNED_BYTES = 1 / 8, 2**31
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
    if (problem := probe.gpu_problem(index)) and is_forced():
        raise SetupError(f"SCANSIDE_DEVICE={choice}, but {problem}")
    return None if problem else index


def may_have_gpu() -> bool:
    """Whether `gpu_index` could find one, told without the second that starting CUDA can take."""
    return settings().device != "cpu" and probe.installation_problem() is None


def pinned_bytes() -> int:
    """The part of the memory budget that the GPU may keep pinned."""
    from scanside.runtime.memory import memory_budget_bytes

    return min(int(_PINNED_SHARE * memory_budget_bytes()), _MOST_PINNED_BYTES)


def solved_on_cpu(network_device: str) -> str:
    """A reply's `device`, for a job whose solver ran on the CPU."""
    return "cpu" if network_device == "cpu" else f"cpu, network on {network_device}"


def open_session(graph: bytes, *, per_voxel: bool = False, wants_gpu: bool = False) -> tuple[Any, str]:
    """A session for the host's arrays, and where it runs: `cpu` or `cuda:N`.

    Under `auto`, a GPU that ONNX Runtime cannot use leaves the network on the CPU.
    """
    on_cpu = _PerThread(graph) if per_voxel else _session(graph, _CPU)
    if wants_gpu and (index := gpu_index()) is not None:
        with suppress(*() if is_forced() else (SetupError,)):
            return _CheckedSession(cuda_session(graph, index), on_cpu), f"cuda:{index}"
    return on_cpu, "cpu"


def cuda_session(graph: bytes, index: int) -> Any:
    """A session on this GPU. Raises `SetupError` where ONNX Runtime would quietly take the CPU."""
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
    # Else it warns, for each session, that no plugin provides CUDA. Its own provider does.
    onnxruntime.set_default_logger_severity(_ERRORS_ONLY)
    onnxruntime.preload_dlls()


def _session(graph: bytes, provider: Any) -> Any:
    options = onnxruntime.SessionOptions()
    # Tiles already run in parallel on our pool, and ONNX Runtime's idle threads would spin against it.
    options.intra_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    return onnxruntime.InferenceSession(graph, options, providers=[provider], enable_fallback=False)
