"""Fits a stack on the GPU, in chunks whose copies and kernels overlap."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from queue import SimpleQueue
from typing import Any, TypeAlias

from numpy.typing import NDArray

from scanside.errors import DeviceError
from scanside.runtime.gpu.driver import Channel, Context
from scanside.runtime.gpu.pinned import PinnedPool
from scanside.t1rho.fitter import Fitter
from scanside.t1rho.gpu import plan
from scanside.t1rho.gpu.checks import Sample
from scanside.t1rho.noise_model import Noise
from scanside.t1rho.tiles import FlatMaps, Stack

Task: TypeAlias = Callable[[], None]
ForEach: TypeAlias = Callable[[Callable[[Task], None], Sequence[Task]], object]
"""As `Run.map`."""

_MOST_CHANNELS = 16
# So that one goes up while another is fitted and a third comes down.
_FEWEST_CHUNKS = 4
# A smaller chunk would cost more in Python than another thread saves.
_FEWEST_CHUNK_VOXELS = 2**16


class Gpu:
    """Any thread may use it. Each worker drives a channel of its own, and the GPU interleaves them."""

    def __init__(self, index: int, threads: int, pinned_bytes: int) -> None:
        """It pins at most `pinned_bytes` of the host's memory, or one channel's block if that is more."""
        self._context = Context(index)
        self.pinned = PinnedPool(self._context, max(pinned_bytes, plan.HOST_BYTES))
        self._channels = channels = max(
            1, min(threads, _MOST_CHANNELS, pinned_bytes // (2 * plan.HOST_BYTES))
        )
        self._idle: SimpleQueue[Channel] = SimpleQueue()
        while self._idle.qsize() < channels:
            if (host := self.pinned.empty(plan.HOST_BYTES)) is None:
                raise DeviceError("the system does not let it pin memory")
            self._idle.put(Channel(self._context, host, plan.DEVICE_BYTES))

    def fit(self, stack: Stack, fitter: Fitter, noise: Noise, for_each: ForEach) -> dict[str, NDArray[Any]]:
        """Flat maps, with the CPU's bits. Raises `DeviceError` if a sample of them has not."""
        # Threads share the copying of images that are not pinned.
        is_pinned = self.pinned.holds(stack.images)
        count = _FEWEST_CHUNKS if is_pinned else max(self._channels, _FEWEST_CHUNKS)
        voxels = max(-(-stack.size // count), min(stack.size, _FEWEST_CHUNK_VOXELS))
        feed = plan.Feed(self._context, stack, fitter, noise, voxels, is_pinned=is_pinned)
        pinned = self.pinned.empty(FlatMaps.size_bytes(stack, fitter.names, fitter.codes))
        maps, sample = FlatMaps(stack, fitter.names, fitter.codes, pinned), Sample(stack, fitter, noise)

        def fit_chunk(span: slice) -> None:
            channel = self._idle.get()
            try:
                feed.fit(
                    channel, span, maps.values[:, span], maps.codes[:, span], is_pinned=pinned is not None
                )
            finally:
                self._idle.put(channel)

        for_each(call, [sample.fit_on_cpu, *[partial(fit_chunk, span) for span in feed.spans]])
        sample.compare(maps.values, maps.codes)
        return maps.by_name
