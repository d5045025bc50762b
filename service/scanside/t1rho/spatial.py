"""The spatial penalty of `rnls`.

A voxel's curve is also charged for its distance from the signals of its neighbours in the slice, each by a
weight that falls to 0 across an edge. That is the same as fitting the weighted mean of those signals. The
weights come from adaptive weights smoothing (propagation–separation): each round compares the last
round's means, which are less noisy, and so tells fainter edges apart.
"""

import itertools
from typing import Any

import numpy as np

from scanside.runtime.run import Run
from scanside.t1rho.kernels.cpu import Floats, compiled, padded, table
from scanside.t1rho.kernels.fitting import PEAK
from scanside.t1rho.kernels.pooling import pool_neighbours
from scanside.t1rho.tiles import Stack, normalised

_REACH = 2
_REACH_BY_ROUND = (1, 2, 2, 2)
_OFFSETS = sorted(itertools.product(range(-_REACH, _REACH + 1), repeat=2), key=any)
# In units of σ: beyond this, squared distances would overflow, and there is no noise to remove.
_BRIGHTEST = 1e15


def pooled_signals(stack: Stack, sigma: float, weight: float, run: Run) -> Floats:
    """`(voxels, times + 1)` in the stack's order: the mean signal, then its share of the noise's variance."""
    pooled = np.empty((stack.size, stack.images.shape[-1] + 1), np.float32)
    volume = stack.volume(pooled)

    @np.errstate(all="ignore")
    def pool_slice(z: tuple[int, ...]) -> None:
        plane: Any = (slice(None), slice(None), *z)
        width, height, times = (images := stack.images[plane]).shape
        tile = normalised(images.reshape(-1, times))
        peaks = tile.scales[PEAK, : tile.count].reshape(width, height)
        usable = (peaks > 0) & (peaks / sigma < _BRIGHTEST) & (stack.mask is None or stack.mask[plane])
        signal = tile.parts[0][:, : tile.count].reshape(times, width, height) * np.nan_to_num(peaks)
        means, shares = _pool(np.where(usable, signal / sigma, 0), np.where(usable, 1, np.nan), weight, run)
        volume[plane][..., :-1] = np.moveaxis(np.where(usable, means * sigma, signal), 0, -1)
        volume[plane][..., -1] = np.where(usable, shares, 1)

    run.map(pool_slice, list(np.ndindex(stack.shape[2:])))
    return pooled


def _pool(signal: Floats, share: Floats, weight: float, run: Run) -> tuple[Floats, Floats]:
    times, width, height = signal.shape
    signals, shares = _Plane(times, width, height, 0.0), _Plane(1, width, height, np.nan)
    signals.inner[:], shares.inner[:] = signal, share
    guides = signals
    for number, reach in enumerate(_REACH_BY_ROUND, 1):
        run.check()
        most = weight if number == len(_REACH_BY_ROUND) else 1
        window = table(1, *(most * (max(map(abs, offset)) <= reach) for offset in _OFFSETS[1:]))
        means, mean_shares = _Plane(times, width, height, 0.0), _Plane(1, width, height, np.nan)
        compiled(pool_neighbours)(
            means.shifted[0], mean_shares.shifted[0], signals.shifted, guides.shifted, shares.shifted, window
        )
        guides, shares = means, mean_shares
    return guides.inner, shares.inner[0]


class _Plane:
    """Rows of a slice's voxels, with a border, and a view of them shifted to each neighbour."""

    def __init__(self, rows: int, width: int, height: int, border: float) -> None:
        line = height + _REACH
        voxels, margin = padded((width + _REACH) * line), _REACH * (line + 1)
        memory = np.full(rows * voxels + 2 * margin, border, np.float32)
        starts = (margin + across * line + along for across, along in _OFFSETS)
        self.shifted = tuple(memory[at : at + rows * voxels].reshape(rows, voxels) for at in starts)
        self.inner = self.shifted[0][:, : width * line].reshape(rows, width, line)[..., :height]
