"""Which fits go to the GPU, and what happens when it fails. The maps have the same bits on either device."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from time import perf_counter
from timeit import repeat
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from scanside.errors import DeviceError, StoppedError
from scanside.runtime import device
from scanside.runtime.run import Run
from scanside.t1rho.fitter import Fitter
from scanside.t1rho.gpu import checks, costs
from scanside.t1rho.noise_model import UNKNOWN_NOISE, Noise
from scanside.t1rho.program import Variant
from scanside.t1rho.tiles import Stack

if TYPE_CHECKING:
    from scanside.t1rho.gpu.chunks import Gpu

Maps: TypeAlias = dict[str, NDArray[Any]]
CpuFit: TypeAlias = Callable[[Stack, Fitter, Noise, Run], Maps]
Fallback: TypeAlias = Literal["uncovered", "fault"] | None
Kernel: TypeAlias = tuple[Variant, bool]
"""And whether it has networks."""

log = logging.getLogger(__name__)

# Voxels times images. A smaller fit never starts CUDA or compiles for it.
_SMALL_VALUES = 2**20
# What starting CUDA and readying a kernel is taken to cost, until that has been timed.
_FIRST_SETUP_S = 10.0


class Outcome(NamedTuple):
    """A stack's fit, and where it ran."""

    maps: Maps
    """Flat, in the stack's memory order."""
    device: str
    fallback: Fallback = None
    """Why the CPU did a fit that was meant for the GPU."""
    warnings: tuple[str, ...] = ()


def fit_stack(stack: Stack, fitter: Fitter, noise: Noise, run: Run, on_cpu: CpuFit) -> Outcome:
    """Fits on the GPU if the site insists on it or it is the quicker, and otherwise with `on_cpu`."""
    fallback: Fallback = None
    warnings: tuple[str, ...] = ()
    is_wanted = device.is_forced() or (
        device.may_have_gpu() and _card(0).would_gain(stack, fitter, noise, run)
    )
    if is_wanted and (index := device.gpu_index()) is not None:
        if uncovered := _uncovered(fitter):
            fallback, warnings = (
                "uncovered",
                (f"The GPU does not cover {uncovered}, so this fit ran on the CPU.",),
            )
        else:
            try:
                with _card(index).guarded():
                    gpu = _card(index).readied(fitter, noise, run, on_cpu)
                    return Outcome(gpu.fit(stack, fitter, noise, run.map), f"cuda:{index}")
            except DeviceError as error:
                if device.is_forced():
                    raise
                fallback, warnings = "fault", (f"{error} This fit ran on the CPU.",)
    where = device.solved_on_cpu(fitter.networks[0].device if fitter.networks else "cpu")
    return Outcome(on_cpu(stack, fitter, noise, run), where, fallback, warnings)


def warm_up(fitter: Fitter, on_cpu: CpuFit) -> None:
    """Readies the fitter's kernels, with a noise floor and without, so that no request has to."""
    if (index := device.gpu_index()) is not None and not _uncovered(fitter):
        card = _card(index)
        with suppress(*() if device.is_forced() else (DeviceError,)), card.guarded():
            for noise in (UNKNOWN_NOISE, Noise(checks.KNOWN_SIGMA, coils=1)):
                card.readied(fitter, noise, Run(), on_cpu)


def upload_memory(size_bytes: int) -> memoryview | None:
    """Pinned memory to receive images in, from which the GPU reads them without a copy on the host.

    None unless a GPU is at work in this process and there is room. It is lent until its last view is gone.
    """
    if size_bytes < _SMALL_VALUES or not device.may_have_gpu() or (index := device.gpu_index()) is None:
        return None
    card = _card(index)
    block = card.gpu.pinned.empty(size_bytes) if card.gpu and not card.fault else None
    return None if block is None else block.data


def refuse_after_fault(index: int) -> None:
    """Raises `DeviceError` if this GPU has failed in this process."""
    if fault := _card(index).fault:
        raise DeviceError(f"GPU {index} failed, and is not used until a restart: {fault}.")


def _kernel(fitter: Fitter, noise: Noise) -> Kernel:
    return fitter.variant(noise), bool(fitter.networks)


def _uncovered(fitter: Fitter) -> str | None:
    return None if all(each.tables for each in fitter.networks) else "a model of the paper's architecture"


def _forecast_s(stack: Stack, fitter: Fitter, noise: Noise, run: Run) -> float:
    """The CPU's time for the stack, from its time for a few of its voxels."""
    voxels = np.linspace(0, stack.size - 1, checks.SAMPLE_VOXELS, dtype=np.intp)
    tile, local = stack.tile(voxels), noise.at(voxels)
    # The first fit may compile.
    seconds = min(repeat(lambda: fitter.fit(tile, local), number=1, repeat=2))
    return seconds * stack.fitted / (tile.count * run.pool.threads)


class _Card:
    """A GPU, what its kernels cost beside the CPU's, and the fault that ended its use."""

    def __init__(self, index: int) -> None:
        self._index = index
        self.fault: str | None = None
        self.gpu: Gpu | None = None
        self._ready: set[Kernel] = set()
        self._costs: dict[Kernel, tuple[costs.Cost, costs.Cost]] = {}
        """The CPU's, then the GPU's."""
        self._forgone_s: defaultdict[Kernel, float] = defaultdict(float)
        self._setup_s = _FIRST_SETUP_S
        self._readying = threading.Lock()

    def would_gain(self, stack: Stack, fitter: Fitter, noise: Noise, run: Run) -> bool:
        """Whether `auto` sends this fit here.

        A kernel is readied once the CPU's fits with it, this one included, take as long as that does. So at
        most twice the time is spent that knowing all later fits would have needed.
        """
        if (kernel := _kernel(fitter, noise)) in self._costs:
            cpu, gpu = self._costs[kernel]
            return gpu.seconds(stack) < cpu.seconds(stack)
        if costs.fitted_values(stack) < _SMALL_VALUES:
            return False
        spent_s = self._forgone_s[kernel] + _forecast_s(stack, fitter, noise, run)
        if not _uncovered(fitter):
            self._forgone_s[kernel] = spent_s
        return spent_s > self._setup_s or self.fault is not None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Any error is the GPU's last: after most, CUDA's state is undefined until the process ends."""
        if self.fault is None:
            try:
                yield
                return
            except (StoppedError, MemoryError):
                raise
            except Exception as error:  # The driver's and the compilers' share no base class.
                self.fault = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
                log.error("The GPU failed", extra={"facts": {"error": type(error).__name__}})
        refuse_after_fault(self._index)

    def readied(self, fitter: Fitter, noise: Noise, run: Run, on_cpu: CpuFit) -> "Gpu":
        """The GPU, once this fit's kernel is compiled, has matched the CPU and, under `auto`, is timed."""
        if (kernel := _kernel(fitter, noise)) in self._ready and self.gpu:
            return self.gpu
        from scanside.t1rho.gpu.chunks import Gpu

        with self._readying:
            began, run = perf_counter(), replace(run, progress=None)
            gpu = self.gpu = self.gpu or Gpu(self._index, run.pool.threads, device.pinned_bytes())
            if kernel in self._ready:
                return gpu
            signals = checks.known_signals(fitter)
            noise = replace(noise, sigma=checks.KNOWN_SIGMA) if noise.is_present else noise
            on_gpu = partial(gpu.fit, fitter=fitter, noise=noise, for_each=run.map)
            on_gpu(Stack(signals, None))
            if not device.is_forced():
                cpu = costs.measure(lambda stack: on_cpu(stack, fitter, noise, run), signals)
                self._costs[kernel] = cpu, costs.measure(on_gpu, signals)
            self._ready.add(kernel)
            self._setup_s = perf_counter() - began
        return gpu


_card = cache(_Card)
