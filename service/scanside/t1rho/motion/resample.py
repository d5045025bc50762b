"""Moves an image back onto the reference's grid, interpolating each axis once.

A windowed sinc (Lanczos, 12 taps) keeps thin cartilage sharp, and nearly all of the noise, from which the fit
estimates its errors. In 3D it would take 12³ taps a voxel. So the warp is factored into three that each move
voxels along one axis only, as in Catmull and Smith, "3-D transformations of images in scanline order" (1980).
"""

import math
from collections.abc import Callable

import numpy as np

from scanside.runtime.kernels import inline, kernel
from scanside.runtime.run import Run
from scanside.runtime.simd.lanes import LANES, Lanes, lanes_at, totals
from scanside.t1rho.motion.grid import Booleans, Floats, slabs
from scanside.t1rho.motion.patches import Image
from scanside.t1rho.motion.transform import Transform

_REACH = 6
_TAPS = 2 * _REACH
_PHASES = 1024


def _lanczos() -> Floats:
    """A vector of weights for each phase between two voxels."""
    distance = np.arange(_PHASES)[:, None] / _PHASES + (_REACH - 1) - np.arange(_TAPS)
    weights = np.sinc(distance) * np.sinc(distance / _REACH)
    normalised = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    return np.pad(normalised, [(0, 0), (0, LANES - _TAPS)]).ravel()


_WEIGHTS = _lanczos()


def resample(image: Image, transform: Transform, run: Run) -> tuple[Image, Booleans]:
    """Returns `image(x + u(x))` at each voxel `x`, and whether that point lies within the image.

    The result is float32 or complex64. A value that is not finite stays in one voxel. Beyond its edges the
    image is mirrored.
    """
    grid = transform.grid
    # Thick slices go first, before a shear in the plane can alias them.
    axes = [int(axis) for axis in np.argsort(-grid.voxel_mm, kind="stable") if grid.long_axes[axis]]
    field, in_view = np.empty((3, *image.shape), np.float32), np.ones(image.shape, bool)

    def displace(slab: slice) -> None:
        x, y, z = grid.lattice()
        field[:, slab] = transform.displacement((x[slab], y, z))
        for axis in axes:
            voxels = np.ix_(x[slab], y, z)[axis].astype(np.float32)
            shifts = field[axis, slab]
            in_view[slab] &= (shifts > -0.5 - voxels) & (shifts < image.shape[axis] - 0.5 - voxels)

    def along(axis: int, work: Callable[[Floats, Floats], None], values: Floats) -> None:
        """`work` on `(outer, along the axis, inner)` pieces, which are copied if they lie far apart."""
        shape = math.prod(values.shape[:axis]), values.shape[axis], -1
        lines, shifts = values.reshape(shape), field[axis].reshape(shape)

        def on_piece(piece: tuple[slice, ...]) -> None:
            work(compact := np.ascontiguousarray(lines[piece]), np.ascontiguousarray(shifts[piece]))
            lines[piece] = compact

        if len(lines) > 1:
            run.map(on_piece, [(slab,) for slab in slabs(lines.shape)])
        else:
            run.map(on_piece, [np.s_[:, :, slab] for slab in slabs(lines.shape[::-1])])

    def warp(part: Image) -> Floats:
        moved = np.array(part, np.float32, order="C")
        is_magnitude = not (moved < 0).any()
        for axis in axes:
            along(axis, lambda lines, shifts: _warp_lines(lines, shifts, _WEIGHTS), moved)
        return np.maximum(moved, 0, out=moved) if is_magnitude else moved

    run.map(displace, slabs(image.shape))
    # A pass sees the image before the later passes have moved it, and needs its displacements on that grid.
    for place, later in reversed(list(enumerate(axes))):
        for earlier in axes[:place]:
            along(later, _push_forward, field[earlier])
    if not np.iscomplexobj(image):
        return warp(image), in_view
    return np.stack([warp(image.real), warp(image.imag)], axis=-1).view(np.complex64)[..., 0], in_view


@kernel
def _push_forward(lines: Floats, shifts: Floats) -> None:
    """In place, moves each `lines[i, k, j]` to `k + shifts[i, k, j]`, interpolating linearly."""
    count = lines.shape[1]
    values, places = np.empty(count, np.float32), np.empty(count, np.float32)
    for i in range(lines.shape[0]):
        for j in range(lines.shape[2]):
            for k in range(count):
                values[k], places[k] = lines[i, k, j], k + shifts[i, k, j]
            left = 0
            for k in range(count):
                while left < count - 2 and places[left + 1] < k:
                    left += 1
                part = (np.float32(k) - places[left]) / max(places[left + 1] - places[left], np.float32(1e-3))
                lines[i, k, j] = values[left] + part * (values[left + 1] - values[left])


@inline
def _bridge_gaps(line: Floats, count: int) -> None:
    """Replaces what is not finite by a line between its neighbours, so that it does not spread."""
    known = -1
    for index in range(count + 1):
        if index == count or np.isfinite(line[index]):
            left = line[known] if known >= 0 else line[min(index, count - 1)]
            right = line[index] if index < count else left
            for gap in range(known + 1, index):
                line[gap] = left + (right - left) * (gap - known) / (index - known)
            known = index


@inline
def _weighted(padded: Floats, weights: Floats, place: int) -> Lanes:
    return lanes_at(padded, place // _PHASES) * lanes_at(weights, place % _PHASES * LANES)


@kernel
def _warp_lines(lines: Floats, shifts: Floats, weights: Floats) -> None:
    """In place, `lines[i, k, j]` becomes its line's value at `k + shifts[i, k, j]`."""
    count = lines.shape[1]
    padded, moved = np.zeros(count + _REACH + LANES, np.float32), np.empty(count + 4, np.float32)
    places = np.zeros(count + 4, np.uint32)  # In phases, from one voxel before the line.
    line, finite = padded[_REACH:], np.empty(count, np.bool_)
    for i in range(lines.shape[0]):
        for j in range(lines.shape[2]):
            for k in range(count):
                line[k], moved[k] = lines[i, k, j], shifts[i, k, j]
            whole = True
            for k in range(count):
                position = min(max(k + np.float64(moved[k]), -0.5), count - 0.501)
                places[k], finite[k] = np.int32((position + 1) * _PHASES + 0.5), np.isfinite(line[k])
                whole &= finite[k]
            if not whole:
                _bridge_gaps(line, count)
            for k in range(_REACH):
                padded[_REACH - 1 - k] = line[k]
                line[count + k] = line[count - 1 - k]
            for k in range(0, count, 4):
                moved[k], moved[k + 1], moved[k + 2], moved[k + 3] = totals(
                    _weighted(padded, weights, places[k]),
                    _weighted(padded, weights, places[k + 1]),
                    _weighted(padded, weights, places[k + 2]),
                    _weighted(padded, weights, places[k + 3]),
                )
            for k in range(count):
                is_known = whole or finite[(places[k] - _PHASES // 2) // _PHASES]
                lines[i, k, j] = moved[k] if is_known else np.nan
