"""Fits a stack on the GPU, in chunks whose uploads, kernels and downloads overlap."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from queue import LifoQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.simd.cpu import LANES, Floats, padded
from scanside.runtime.simd.cuda import Channel, Layout, Place
from scanside.runtime.simd.tracing import leaves, rebuilt
from scanside.t1rho.fitter import Fitter, write_sigma
from scanside.t1rho.gpu import checks
from scanside.t1rho.kernels.scaling import SCALE_ROWS, SIGMA, normalise
from scanside.t1rho.noise_model import Noise
from scanside.t1rho.program import fit_voxel
from scanside.t1rho.tiles import FlatMaps, Stack, split_into

_CHANNELS, _CHANNEL_FLOATS = 8, 2**23


class Gpu:
    """Any thread may use it. Each worker drives a channel of its own, and the GPU interleaves them."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._idle: LifoQueue[Channel] = LifoQueue()
        for _ in range(_CHANNELS):
            self._idle.put(Channel(index, _CHANNEL_FLOATS))

    def check(self, fitter: Fitter, noise: Noise, sessions: Sequence[Any] = ()) -> None:
        """Fits known signals with the kernel that this request needs. Raises unless the CPU agrees."""
        signals = checks.known_problem(fitter)
        noise = replace(noise, sigma=checks.KNOWN_SIGMA) if noise.is_present else noise
        with self._borrowed() as channel:
            maps = self._fit_chunk(channel, signals, fitter, noise, sessions)
            checks.compare_known(maps, signals, fitter, noise)

    def fit(
        self,
        stack: Stack,
        fitter: Fitter,
        noise: Noise,
        for_each: Callable[[Callable[[slice], None], list[slice]], object],
        sessions: Sequence[Any] = (),
    ) -> dict[str, NDArray[Any]]:
        """Flat maps. `sessions` has the `voxels` graph of each of the fitter's networks, on this GPU."""
        maps = FlatMaps(stack, fitter.names, fitter.codes)

        def fit_chunk(span: slice) -> None:
            if (voxels := maps.to_fit(span)) is not None:
                with self._borrowed() as channel:
                    signals, local = stack.signals(voxels), noise.at(voxels)
                    found = self._fit_chunk(channel, signals, fitter, local, sessions)
                    maps.store(voxels, found)
                    checks.compare_sample(found, signals, fitter, local)

        for_each(fit_chunk, stack.spans_of(_chunk_voxels(fitter, noise)))
        return maps.by_name

    @contextmanager
    def _borrowed(self) -> Iterator[Channel]:
        channel = self._idle.get()
        try:
            yield channel
        finally:
            self._idle.put(channel)

    def _fit_chunk(
        self,
        channel: Channel,
        signals: NDArray[Any],
        fitter: Fitter,
        noise: Noise,
        sessions: Sequence[Any],
    ) -> Floats:
        """The rows of `Fitter.fit`, in memory that the channel's next chunk will reuse."""
        layout, voxels, shared = Layout(channel.host), padded(len(signals)), fitter.tables(noise)
        parts = tuple(layout.empty(len(fitter.protocol), voxels) for _ in range(1 + fitter.is_complex))
        split_into([part.within(channel.host) for part in parts], signals)
        tables = rebuilt(shared, map(layout.holding, leaves(shared)))
        layers = [{name: layout.holding(w) for name, w in each.layers.items()} for each in fitter.networks]
        scales = layout.empty(len(SCALE_ROWS), voxels)
        write_sigma(scales.within(channel.host)[SIGMA], noise, len(signals))
        starts = tuple(
            layout.empty(len(model.parameters), voxels) if starter else ()
            for model, starter in zip(fitter.models, fitter.starters, strict=True)
        )
        maps = layout.empty(len(fitter.names) + len(fitter.codes), voxels)

        with channel.in_use():
            channel.upload(slice(0, scales.span.start + (SIGMA + 1) * voxels))
            channel.launch(normalise, scales, parts)
            for session, weights, start in zip(sessions, layers, leaves(starts), strict=True):
                self._run_network(channel, session, weights | {"signals": parts[0]}, start)
            channel.launch(
                fit_voxel, maps, (scales, parts), (), starts, tables, variant=fitter.variant(noise)
            )
            channel.download(maps.span)
        found: Floats = maps.within(channel.host)[:, : len(signals)]
        return found

    def _run_network(self, channel: Channel, session: Any, inputs: dict[str, Place], output: Place) -> None:
        """In place. ONNX Runtime has a stream of its own, and has finished when it returns."""

        def found_at(place: Place) -> tuple[Any, ...]:
            return channel.memory_kind, self._index, np.float32, place.shape, channel.address(place)

        binding = session.io_binding()
        for name, place in inputs.items():
            binding.bind_input(name, *found_at(place))
        binding.bind_output(session.get_outputs()[0].name, *found_at(output))
        channel.wait()
        session.run_with_iobinding(binding)


def _chunk_voxels(fitter: Fitter, noise: Noise) -> int:
    """As many as a channel holds beside the tables and the networks' weights."""
    signal = len(fitter.protocol) * (1 + fitter.is_complex)
    starts = sum(len(model.parameters) for model in fitter.models)
    rows = signal + len(SCALE_ROWS) + starts + len(fitter.names) + len(fitter.codes)
    weights = [array for network in fitter.networks for array in network.layers.values()]
    tables = [*leaves(fitter.tables(noise)), *weights]
    spare = _CHANNEL_FLOATS - sum(padded(array.size) for array in tables) - LANES
    # An odd number of vectors, as in a tile: the host writes the rows side by side.
    return (spare // rows // LANES - 1 | 1) * LANES
