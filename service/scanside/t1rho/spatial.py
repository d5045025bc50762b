"""The spatial penalty of `rnls`.

A voxel's curve is also charged for its distance from the signals of its neighbours in the slice, each by a
weight that falls to 0 across an edge. That is the same as fitting the weighted mean of those signals. The
weights come from adaptive weights smoothing (propagation–separation): each round compares the last
round's means, which are less noisy, and so tells fainter edges apart.
"""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.simd.cpu import Floats, compiled, padded, table
from scanside.t1rho.kernels.pooling import pool_neighbours
from scanside.t1rho.kernels.scaling import NOISE_SHARE, PEAK
from scanside.t1rho.noise.correlation import variance_inflation
from scanside.t1rho.noise_model import Noise
from scanside.t1rho.tiles import TILE_VOXELS, Stack, Tile, Voxels, normalised

_REACH_BY_ROUND = (1, 2, 2, 2)
_REACH, _HALO = max(_REACH_BY_ROUND), sum(_REACH_BY_ROUND)
# Nearest first, so that a smaller window is the start of the list.
_OFFSETS = sorted(itertools.product(range(-_REACH, _REACH + 1), repeat=2), key=lambda to: max(map(abs, to)))
# In units of σ. Beyond this, squared distances would overflow.
_BRIGHTEST = 1e15


class Bands(Stack):
    """A stack read slice by slice, in bands of whole lines, so that a tile's neighbours are at hand."""

    def __init__(self, images: NDArray[Any], mask: NDArray[np.bool_] | None) -> None:
        super().__init__(images, mask, axes=[2, 0, 1][-(images.ndim - 1) :])

    def spans(self) -> list[slice]:
        """Bands of whole lines, each within one slice."""
        lines, length = self.shape[:2]
        count = max(1, min(lines * length // (2 * TILE_VOXELS), lines // (8 * _HALO)))
        edges = [length * (lines * band // count) for band in range(count + 1)]
        starts = range(0, self.size, lines * length)
        return [slice(start + a, start + b) for start in starts for a, b in itertools.pairwise(edges)]

    def with_pooled(self, span: slice, voxels: Voxels, noise: Noise, weight: float) -> tuple[Tile, Tile]:
        """The voxels' own signals, with the share of the noise that pooling leaves; and the pooled ones.

        `voxels` lie in `span`, which is one of `spans`. `weight` is the most that a neighbour may count.
        """
        lines, length = self.shape[:2]
        z, first = divmod(span.start // length, lines)
        top, bottom = max(first - _HALO, 0), first + (span.stop - span.start) // length + _HALO
        band: Any = (slice(top, bottom), slice(None), z)[: len(self.shape)]
        signals = self.images[band].reshape(-1, self.images.shape[-1])
        around, origin = normalised(signals), (z * lines + top) * length
        sigmas = np.maximum(np.asarray(noise.at(slice(origin, origin + len(signals))).sigma), 1e-37)
        sigma = float(sigmas.mean(dtype=np.float64))
        with np.errstate(all="ignore"):
            peaks = around.scales[PEAK, : around.count].reshape(-1, length)
            usable = (peaks > 0) & (self.mask is None or self.mask[band])
            gains = np.where(usable, np.minimum(peaks / sigma, _BRIGHTEST), 0)
        variances = np.broadcast_to(np.square(sigmas / sigma), len(signals)).reshape(gains.shape)
        means, shares = _pool(around.parts[0][:, : around.count], gains, variances, noise, weight)

        chosen = (
            slice(span.start - origin, span.stop - origin) if isinstance(voxels, slice) else voxels - origin
        )
        own, pooled = normalised(signals[chosen]), normalised(means.reshape(len(means), -1).T[chosen])
        for tile in (own, pooled):
            tile.scales[NOISE_SHARE, : tile.count] = np.fmin(shares.ravel()[chosen], 1)
        with np.errstate(over="ignore"):
            pooled.scales[PEAK] *= sigma
        return own, pooled


def _pool(
    normalised_signal: Floats, gains: Floats, variances: Floats, noise: Noise, weight: float
) -> tuple[Floats, Floats]:
    """The weighted mean signals, and the share of each voxel's own variance that is left in them.

    `gains`, `(lines, length)`, bring each voxel to one unit, in which its noise has `variances`. A voxel with
    a gain of 0 takes no part.
    """
    times = len(normalised_signal)
    signals, *means = (_Plane(times, gains.shape, 0.0) for _ in range(3))
    shares = [_Plane(1, gains.shape, np.nan) for _ in range(2)]
    np.multiply(normalised_signal.reshape(times, *gains.shape), gains, out=signals.inner)
    np.copyto(shares[0].inner, variances, where=gains > 0)
    guides = signals
    for number, reach in enumerate(_REACH_BY_ROUND, 1):
        size = (2 * reach + 1) ** 2
        compiled(pool_neighbours)(
            means[0].shifted[0],
            shares[1].shifted[0],
            *(plane.shifted[:size] for plane in (signals, guides, shares[0])),
            table(weight if number == len(_REACH_BY_ROUND) else 1),
        )
        guides, means, shares = means[0], means[::-1], shares[::-1]
        left = shares[0].inner[0]
        if noise.correlation is not None:
            # From a share of 1 for a voxel alone, to the inflated one for its whole window.
            inflation = variance_inflation(
                tuple(np.indices((2 * reach + 1,) * 2).reshape(2, -1)), noise.correlation[:2]
            )
            left *= inflation / (1 + (inflation - 1) * (left - 1 / size) / (1 - 1 / size))
        if number < len(_REACH_BY_ROUND):
            left *= variances
    return guides.inner, left


class _Plane:
    """Rows of a band's voxels, with a border, and a view of them shifted to each neighbour."""

    def __init__(self, rows: int, shape: tuple[int, ...], border: float) -> None:
        lines, stride = shape[0], shape[1] + _REACH
        voxels, margin = padded((lines + _REACH) * stride), _REACH * (stride + 1)
        memory = np.full(rows * voxels + 2 * margin, border, np.float32)
        starts = (margin + across * stride + along for across, along in _OFFSETS)
        self.shifted = tuple(memory[at : at + rows * voxels].reshape(rows, voxels) for at in starts)
        self.inner = self.shifted[0][:, : lines * stride].reshape(rows, lines, stride)[..., : shape[1]]
