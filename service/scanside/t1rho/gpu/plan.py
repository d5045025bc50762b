"""What becomes of one chunk of a stack: where its arrays lie, and the kernels that turn them into maps.

A chunk goes up as it lies in memory, in one copy with all that its kernels need. The GPU transposes it, and
narrows its statuses to bytes. So the host reads each voxel once, and computes nothing.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.gpu.driver import Channel, Context
from scanside.runtime.gpu.layout import Layout, Place
from scanside.runtime.simd.cpu import LANES, padded
from scanside.runtime.simd.cuda import Indexed
from scanside.runtime.simd.language import Rows
from scanside.runtime.simd.tracing import Nest, leaves, rebuilt
from scanside.t1rho.fitter import Fitter
from scanside.t1rho.kernels.perceptron import predict
from scanside.t1rho.kernels.scaling import SCALE_ROWS, SIGMA, normalise
from scanside.t1rho.noise_model import Noise
from scanside.t1rho.program import Tables, Variant, fit_voxel
from scanside.t1rho.tiles import Stack

HOST_BYTES, DEVICE_BYTES = 2**24, 2**26
"""The size of a channel's two blocks."""

# Scanners' own types go up as they are. Any other becomes float32 on its way into pinned memory.
_NARROW_TYPES = (np.dtype(np.int16), np.dtype(np.uint16))
_PADDING_BYTES = 2**14


class Plan:
    """For chunks of up to `voxels` voxels of one stack. Any thread may use it, on a channel of its own."""

    def __init__(self, context: Context, stack: Stack, fitter: Fitter, noise: Noise, voxels: int) -> None:
        """Chunks have about `voxels` voxels, or fewer if a channel cannot hold so many."""
        self._stack, self._noise = stack, noise
        self._sigma_varies = isinstance(noise.at(slice(0, 1)).sigma, np.ndarray)
        images, parts = len(fitter.protocol), 1 + fitter.is_complex
        values, codes = len(fitter.names), len(fitter.codes)
        part = stack.images.dtype if stack.images.dtype in _NARROW_TYPES else np.dtype(np.float32)
        layout, starters = Layout(), fitter.starters

        shared = fitter.tables(noise), tuple(starter.tables if starter else () for starter in starters)
        arrays = leaves(shared)
        places = [layout.place(array.size) for array in arrays]
        self._shared = np.empty(layout.used, np.uint8)
        for place, array in zip(places, arrays, strict=True):
            place.within(self._shared)[:] = array

        # Bytes per voxel. Maps that are not pinned land in the host's block, over what was sent.
        sent = part.itemsize * parts * images + 4 * self._sigma_varies + (stack.inside is not None)
        fetched = 4 * values + codes
        outputs = [starter.widths[-1] if starter else 0 for starter in starters]
        scratch = 4 * (parts * images + len(SCALE_ROWS) + sum(outputs) + values + codes) + codes
        spare = layout.used + _PADDING_BYTES
        most = min((HOST_BYTES - spare) // max(sent, fetched), (DEVICE_BYTES - spare) // (sent + scratch))
        self.voxels = voxels = padded(min(voxels, most - LANES))

        # What is sent, with the images last so that they can be left out.
        self._sigma = _per_voxel(layout, voxels, np.float32, varies=self._sigma_varies)
        self._inside = _per_voxel(layout, voxels, np.uint8, varies=stack.inside is not None)
        self._header_bytes, size = layout.used, parts * part.itemsize
        by_image = abs(stack.images.strides[-1]) > min(map(abs, stack.images.strides[:-1]))
        strides = (size, size * voxels) if by_image else (size * images, size)
        offset = layout.reserve(size * images * voxels)
        self._signals = Place(offset, (voxels, images), np.complex64 if parts == 2 else part, strides)
        raw = Place(offset, (voxels, images, parts), part, (*strides, part.itemsize))
        self._sent_bytes = layout.used

        # What stays on the GPU.
        signals, scales = layout.place(parts * images, voxels), layout.place(len(SCALE_ROWS), voxels)
        starts = tuple(layout.place(rows, voxels) if rows else () for rows in outputs)
        self._maps = layout.place(values + codes, voxels)
        self._codes = layout.place(codes, voxels, dtype=np.uint8)
        self._launches = (
            context.prepare(_unpack, raw, self._inside, self._sigma, signals, scales),
            context.prepare(
                _fit,
                self._maps,
                scales,
                tuple(signals.rows(at * images, (at + 1) * images) for at in range(parts)),
                starts,
                *rebuilt(shared, iter(places)),
                variant=fitter.variant(noise),
                widths=tuple(starter.widths if starter else () for starter in starters),
            ),
            context.prepare(_narrow, self._maps.rows(values, values + codes), self._codes),
        )
        landing = Layout()
        self._landing = landing.place(values, voxels), landing.place(codes, voxels, dtype=np.uint8)

    def fit(self, channel: Channel, span: slice, *maps: NDArray[Any], is_pinned: bool) -> None:
        """Fills `maps`: the span's float32 rows and its uint8 rows. Pinned ones are written by the GPU."""
        count, size_bytes = span.stop - span.start, self._stage(channel.host, span)
        targets = maps if is_pinned else [place.within(channel.host)[:, :count] for place in self._landing]
        with channel:
            channel.upload(size_bytes)
            for launch in self._launches:
                channel.launch(launch, count)
            channel.download(self._maps, targets[0])
            channel.download(self._codes, targets[1])
        if not is_pinned:
            maps[0][:], maps[1][:] = targets

    @np.errstate(over="ignore", invalid="ignore")
    def _stage(self, host: NDArray[np.uint8], span: slice) -> int:
        """Writes the chunk to a channel's pinned block, and returns how many bytes must go up."""
        count, sigma = span.stop - span.start, self._noise.at(span).sigma
        inside = np.True_ if self._stack.inside is None else self._stack.inside[span]
        host[: self._shared.size] = self._shared
        self._sigma.within(host)[: count if self._sigma_varies else 1] = np.nan if sigma is None else sigma
        self._inside.within(host)[: inside.size] = inside
        if not inside.any():
            return self._header_bytes
        self._signals.within(host)[:count] = self._stack.signals(span)
        return self._sent_bytes


def _per_voxel(layout: Layout, voxels: int, dtype: type[np.generic], *, varies: bool) -> Place:
    """A number for each voxel, or one that stands for them all."""
    size = np.dtype(dtype).itemsize
    return Place(layout.reserve(size * (voxels if varies else 1)), (voxels,), dtype, (size * varies,))


@Indexed
def _unpack(voxel: int, arrays: Nest) -> None:
    """Makes float32 rows of `raw`, `(voxels, images, parts)`. Outside the mask, no signal means no fit."""
    raw, inside, sigma, signals, scales = arrays
    _, images, parts = raw.shape
    for part in range(parts):
        for image in range(images):
            value = np.float32(raw[voxel, image, part]) if inside[voxel] else np.float32(0)
            signals[part * images + image, voxel] = value
    scales[SIGMA, voxel] = sigma[voxel]


def _fit(
    maps: Rows,
    scales: Rows,
    parts: tuple[Rows, ...],
    starts: tuple[Rows | tuple[()], ...],
    tables: Tables,
    layers: tuple[tuple[Rows, ...], ...],
    *,
    variant: Variant,
    widths: tuple[tuple[int, ...], ...],
) -> None:
    """The programs that the CPU runs on a tile in turn."""
    normalise(scales, parts)
    for start, weights, sizes in zip(starts, layers, widths, strict=True):
        if sizes:
            predict(start, parts[0], weights, widths=sizes)
    fit_voxel(maps, (scales, parts), (), starts, tables, variant=variant)


@Indexed
def _narrow(voxel: int, arrays: Nest) -> None:
    floats, codes = arrays
    for row in range(codes.shape[0]):
        codes[row, voxel] = np.uint8(floats[row, voxel])
