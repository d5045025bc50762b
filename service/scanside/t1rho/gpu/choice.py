"""Which fits go to the GPU, and what happens when it fails."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.errors import DeviceError, StoppedError
from scanside.runtime import device
from scanside.runtime.cards import ModelCard, model_folders, read_graph
from scanside.runtime.run import Run
from scanside.t1rho.fitter import Fitter
from scanside.t1rho.noise_model import UNKNOWN_NOISE, Noise
from scanside.t1rho.program import Variant
from scanside.t1rho.spatial import Bands
from scanside.t1rho.tiles import Stack

if TYPE_CHECKING:
    from scanside.t1rho.gpu.chunks import Gpu

log = logging.getLogger(__name__)

# One core's time per image value and unknown, roughly.
_CPU_S_PER_TERM = 3e-9
# The CPU time that a job must save to be worth a checked kernel's launches, or a new kernel's compilation.
_WORTH_LAUNCHING_S, _WORTH_COMPILING_S = 0.02, 10.0


class Attempt(NamedTuple):
    """What came of offering a fit to the GPU."""

    device: str
    maps: dict[str, NDArray[Any]] | None = None
    """Flat. None leaves the fit to the CPU."""
    fallback: Literal["uncovered", "fault"] | None = None
    """Why the CPU must do a fit that was meant for the GPU."""
    warnings: tuple[str, ...] = ()


def attempt(stack: Stack, fitter: Fitter, noise: Noise, run: Run) -> Attempt:
    """Fits the stack on the GPU, if the site insists on it or the job is large enough to gain."""
    on_cpu = Attempt(device.solved_on_cpu(fitter.networks[0].device if fitter.networks else "cpu"))
    forced, cpu_s = device.is_forced(), _cpu_seconds(stack, fitter) / run.pool.threads
    if (cpu_s < _WORTH_LAUNCHING_S and not forced) or (index := device.gpu_index()) is None:
        return on_cpu
    card = _card(index)
    if cpu_s < _WORTH_COMPILING_S and not (forced or card.fault or _kernel(fitter, noise) in card.proved):
        return on_cpu
    if uncovered := _uncovered(stack, fitter):
        warning = f"The GPU does not cover {uncovered}, so this fit ran on the CPU."
        return on_cpu._replace(fallback="uncovered", warnings=(warning,))
    try:
        with card.guarded():
            gpu, sessions = card.checked(fitter, noise)
            return Attempt(f"cuda:{index}", gpu.fit(stack, fitter, noise, run.map, sessions))
    except DeviceError as error:
        if forced:
            raise
        return on_cpu._replace(fallback="fault", warnings=(f"{error} This fit ran on the CPU.",))


def warm_up(fitter: Fitter) -> None:
    """Compiles and checks the fitter's kernels, so that `auto` need not wait for a job that is worth it."""
    if (index := device.gpu_index()) is not None and not _uncovered(None, fitter):
        card = _card(index)
        with suppress(*() if device.is_forced() else (DeviceError,)), card.guarded():
            for noise in (UNKNOWN_NOISE, Noise(1.0, coils=1)):
                card.checked(fitter, noise)


def refuse_after_fault(index: int) -> None:
    """Raises `DeviceError` if this GPU has failed in this process."""
    if fault := _card(index).fault:
        raise DeviceError(f"GPU {index} failed, and is not used until a restart: {fault}.")


def _kernel(fitter: Fitter, noise: Noise) -> tuple[Variant, bool]:
    return fitter.variant(noise), bool(fitter.networks)


def _cpu_seconds(stack: Stack, fitter: Fitter) -> float:
    voxels = stack.size if stack.mask is None else int(np.count_nonzero(stack.mask))
    return voxels * len(fitter.protocol) * sum(model.unknowns for model in fitter.models) * _CPU_S_PER_TERM


def _uncovered(stack: Stack | None, fitter: Fitter) -> str | None:
    if isinstance(stack, Bands):
        return "the spatial penalty of method=rnls"
    return (
        None if all(network.layers for network in fitter.networks) else "a model of the paper's architecture"
    )


class _Card:
    """A GPU, the kernels that have proved themselves on it, and the fault that ended its use."""

    def __init__(self, index: int) -> None:
        self._index = index
        self.fault: str | None = None
        self._gpu: Gpu | None = None
        self._sessions: dict[str, Any] = {}
        self.proved: set[tuple[Variant, bool]] = set()
        self._proving = threading.Lock()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Any error is the GPU's last: after most, CUDA's state is undefined until the process ends."""
        if self.fault is None:
            try:
                yield
                return
            except (StoppedError, MemoryError):
                raise
            except Exception as error:  # The driver's, numba's and ONNX Runtime's share no base class.
                self.fault = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
                log.error("The GPU failed", extra={"facts": {"error": type(error).__name__}})
        refuse_after_fault(self._index)

    def checked(self, fitter: Fitter, noise: Noise) -> tuple["Gpu", list[Any]]:
        """The GPU and the networks' sessions, once this fit's kernel has matched the CPU."""
        from scanside.t1rho.gpu.chunks import Gpu

        variant = _kernel(fitter, noise)
        with self._proving:
            self._gpu = self._gpu or Gpu(self._index)
            sessions = [self._session(starter.network.card) for starter in fitter.networks]
            if variant not in self.proved:
                self._gpu.check(fitter, noise, sessions)
                if fitter.options.method != "dl":  # Without iterations, most of the kernel is not tried.
                    self.proved.add(variant)
        return self._gpu, sessions

    def _session(self, card: ModelCard) -> Any:
        if card.identity not in self._sessions:
            graph = read_graph(model_folders()[card.name], card, "voxels")
            self._sessions[card.identity] = device.cuda_session(graph, self._index)
        return self._sessions[card.identity]


_card = cache(_Card)
