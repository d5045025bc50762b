"""What becomes of one chunk of a stack: where its arrays lie, and the kernels that turn them into maps.

A chunk goes up as it lies in memory, and the GPU transposes it and narrows its statuses to bytes. So the host
copies each voxel once, into a pinned block, or not at all where the images are pinned already.
"""

from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.gpu.driver import Channel, Context
from scanside.runtime.gpu.layout import Layout, Place
from scanside.runtime.simd.cpu import LANES, Floats, padded
from scanside.runtime.simd.cuda import Indexed
from scanside.runtime.simd.language import Rows
from scanside.runtime.simd.tracing import Nest, leaves, rebuilt
from scanside.t1rho.fitter import Fitter
from scanside.t1rho.kernels.perceptron import predict
from scanside.t1rho.kernels.scaling import SCALE_ROWS, SIGMA, normalise
from scanside.t1rho.noise_model import Noise, SigmaMap
from scanside.t1rho.program import Tables, Variant, fit_voxel
from scanside.t1rho.tiles import Stack

HOST_BYTES, DEVICE_BYTES = 2**24, 2**26
"""The size of a channel's two blocks."""

# Scanners' own types go up as they are. Any other becomes float32 on its way into pinned memory.
_NARROW_TYPES = (np.dtype(np.int16), np.dtype(np.uint16))
_PADDING_BYTES = 2**14


class Form(NamedTuple):
    """All that a plan depends on. Fits of the same form share one."""

    voxels: int
    """Chunks have about so many, or fewer if a channel cannot hold them."""
    images: int
    dtype: np.dtype[Any]
    """As it is sent."""
    by_image: bool
    """Whether an image's voxels lie together, and not a voxel's images."""
    is_masked: bool
    sigma_varies: bool
    variant: Variant
    codes: int
    widths: tuple[tuple[int, ...], ...]
    """Of each model's network."""
    tables: Nest
    """The length of each of the shared tables, nested as `_fit` takes them."""


def _lengths(tables: Nest, found: list[Floats]) -> Nest:
    """The tables' lengths, nested as they are. Adds the tables themselves to `found`."""
    lengths: Nest = ()
    for each in tables:
        if type(each) is tuple:
            lengths += (_lengths(each, found),)
        else:
            lengths += (each.size,)
            found += [each]
    return lengths


class Feed:
    """Sends one stack through the GPU. Any thread may fit one of its `spans`, on a channel of its own."""

    def __init__(
        self, context: Context, stack: Stack, fitter: Fitter, noise: Noise, voxels: int, *, is_pinned: bool
    ) -> None:
        """`is_pinned` says that the stack's images lie in pinned memory."""
        self._stack, self._noise = stack, noise
        dtype, strides = stack.images.dtype, stack.images.strides
        wide = np.dtype(np.complex64 if fitter.is_complex else np.float32)
        shared = fitter.tables(noise), tuple([each.tables if each else () for each in fitter.starters])
        tables: list[Floats] = []
        self._form = form = Form(
            voxels,
            len(fitter.protocol),
            dtype if dtype in _NARROW_TYPES else wide,
            abs(strides[-1]) > min(map(abs, strides[:-1])),
            stack.inside is not None,
            isinstance(noise.sigma, np.ndarray | SigmaMap),
            fitter.variant(noise),
            len(fitter.codes),
            tuple([each.widths if each else () for each in fitter.starters]),
            _lengths(shared, tables),
        )
        self._plan, self._shared = _plan(context, form), np.concatenate(tables).view(np.uint8)
        self.spans = stack.spans_of(self._plan.voxels)
        is_dense = stack.is_flat and stack.source.strides[-1] == self._plan.signals.strides[0]
        is_dense &= (
            strides[-1] >= stack.size * dtype.itemsize if form.by_image else strides[-1] == dtype.itemsize
        )
        self._goes_as_it_lies = is_pinned and is_dense and dtype == form.dtype

    def fit(self, channel: Channel, span: slice, *maps: NDArray[Any], is_pinned: bool) -> None:
        """Fills `maps`: the span's float32 rows and its uint8 rows. Pinned ones are written by the GPU."""
        plan, count, inside = self._plan, span.stop - span.start, self._stack.inside
        self._stage(channel.host, span)
        signals = self._stack.signals(span) if inside is None or inside[span].any() else None
        is_staged = signals is not None and not self._goes_as_it_lies
        if is_staged:
            with np.errstate(over="ignore", invalid="ignore"):
                plan.signals.within(channel.host)[:count] = signals
        targets = maps if is_pinned else [place.within(channel.host)[:, :count] for place in plan.landing]
        with channel:
            channel.upload(plan.sent_bytes if is_staged else plan.header_bytes)
            if signals is not None and not is_staged:
                channel.upload_array(plan.signals, signals)
            for launch in plan.launches:
                channel.launch(launch, count)
            channel.download(plan.maps, targets[0])
            channel.download(plan.codes, targets[1])
        if not is_pinned:
            maps[0][:], maps[1][:] = targets

    @np.errstate(over="ignore")
    def _stage(self, host: NDArray[np.uint8], span: slice) -> None:
        """Writes all but the chunk's images to a channel's pinned block."""
        count, sigma = span.stop - span.start, self._noise.at(span).sigma
        host[: self._shared.size] = self._shared
        self._plan.sigma.within(host)[: count if self._form.sigma_varies else 1] = (
            np.nan if sigma is None else sigma
        )
        inside = self._stack.inside
        self._plan.inside.within(host)[: 1 if inside is None else count] = inside is None or inside[span]


class _Plan:
    """The places of a chunk's arrays in a channel's two blocks, and the kernels on them."""

    def __init__(self, context: Context, form: Form) -> None:
        images, codes, parts = form.images, form.codes, 1 + (form.dtype.kind == "c")
        values, size, layout = len(form.variant.names) - codes, form.dtype.itemsize, Layout()
        lengths = leaves(form.tables)
        layout.reserve(4 * sum(lengths))
        starts = accumulate(lengths, initial=0)
        tables = (Place(4 * at, (length,), np.float32) for at, length in zip(starts, lengths, strict=False))

        # Bytes per voxel. Maps that are not pinned land in the host's block, over what was sent.
        sent = size * images + 4 * form.sigma_varies + form.is_masked
        fetched = 4 * values + codes
        outputs = [widths[-1] if widths else 0 for widths in form.widths]
        scratch = 4 * (parts * images + len(SCALE_ROWS) + sum(outputs) + values + codes) + codes
        spare = layout.used + _PADDING_BYTES
        most = min((HOST_BYTES - spare) // max(sent, fetched), (DEVICE_BYTES - spare) // (sent + scratch))
        self.voxels = voxels = padded(min(form.voxels, most - LANES))

        # What is sent, with the images last so that they can be left out.
        self.sigma = _per_voxel(layout, voxels, np.float32, varies=form.sigma_varies)
        self.inside = _per_voxel(layout, voxels, np.uint8, varies=form.is_masked)
        self.header_bytes = layout.used
        strides = (size, size * voxels) if form.by_image else (size * images, size)
        offset = layout.reserve(size * images * voxels)
        self.signals = Place(offset, (voxels, images), form.dtype, strides)
        part = np.dtype(np.float32) if parts == 2 else form.dtype
        raw = Place(offset, (voxels, images, parts), part, (*strides, part.itemsize))
        self.sent_bytes = layout.used

        # What stays on the GPU.
        signals, scales = layout.place(parts * images, voxels), layout.place(len(SCALE_ROWS), voxels)
        guesses = tuple(layout.place(rows, voxels) if rows else () for rows in outputs)
        self.maps = layout.place(values + codes, voxels)
        self.codes = layout.place(codes, voxels, dtype=np.uint8)
        self.launches = (
            context.prepare(_unpack, raw, self.inside, self.sigma, signals, scales),
            context.prepare(
                _fit,
                self.maps,
                scales,
                tuple(signals.rows(at * images, (at + 1) * images) for at in range(parts)),
                guesses,
                *rebuilt(form.tables, tables),
                variant=form.variant,
                widths=form.widths,
            ),
            context.prepare(_narrow, self.maps.rows(values, values + codes), self.codes),
        )
        landing = Layout()
        self.landing = landing.place(values, voxels), landing.place(codes, voxels, dtype=np.uint8)


_plan = lru_cache(maxsize=64)(_Plan)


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
