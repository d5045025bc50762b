"""What the shipped network sees of a region: its field modes on a coarse grid.

The modes are the orthonormal fields that the channels span. They are the same whatever the channels' order
and phase offsets, and they are scaled by the baseline's field, so the network has none of that to learn.
Voxels are picked and never averaged, so that a phase common to a voxel's channels cancels too.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.planes import plane_counts

Regions = Sequence[Sequence[int]]

GRID = 16
POWER_RATIOS = (1.0, 100.0)
"""The power limits that the network knows; others are moved into this range."""
_MOST_PLANES = 12
_CHANNELS_PER_PLANE = 12
_WEAKEST_MODE = 1e-5
# Steps of an evenly spread sequence, which shift each further plane's grid off those before it.
_GRID_SHIFTS = (0.7549, 0.5698)


@dataclass(frozen=True)
class Samples:
    """Some regions' maps at the points of a coarse grid."""

    maps: NDArray[np.complex64]
    """`(regions, points, channels)`, 0 outside the mask. The points are whole planes of `GRID` by `GRID`."""
    share: NDArray[np.float32]
    """`(regions, points)`: the part of its region that each point stands for."""


def sample_regions(
    b1: NDArray[np.complexfloating],
    mask: NDArray[np.bool_],
    regions: Regions,
    baseline: NDArray[np.complexfloating],
    shift: float = 0.5,
    density: int = 1,
) -> Samples:
    """Samples `(x, y, z, channels)` maps, scaled so that the baseline at unit norm has a mean field of 1.

    `shift` moves the grid by a fraction of its spacing, and `density` multiplies the planes of a region.
    """
    used = sorted({index for region in regions for index in region})
    # Slices first: reductions over a short last axis are slow.
    planes = mask.transpose(2, 0, 1)[used]
    rows, columns = np.logical_or.reduce(planes, 2), np.logical_or.reduce(planes, 1)
    voxels = plane_counts(planes)
    chosen = _choose_planes(regions, dict(zip(used, voxels.tolist(), strict=True)), b1.shape[-1], density)
    at = np.searchsorted(used, np.maximum(chosen, used[0]))
    shifts = (shift + np.multiply.outer(_GRID_SHIFTS, np.arange(chosen.shape[1]))) % 1
    x = _grid_lines(rows, at, shifts[0])[..., :, None]
    y = _grid_lines(columns, at, shifts[1])[..., None, :]
    at = at[..., None, None]

    inside = planes[at, x, y] & (chosen >= 0)[..., None, None]
    share = inside * (voxels[at] / np.maximum(inside.sum((2, 3), keepdims=True), 1))
    share = share.reshape(len(regions), -1)
    share /= np.maximum(share.sum(1, keepdims=True), 1)

    maps = np.ascontiguousarray(b1[x, y, np.array(used)[at]]).reshape(*share.shape, -1)
    maps[share == 0] = 0
    if not np.isfinite(maps.view(maps.real.dtype)).all():
        maps[~np.isfinite(maps)] = 0
    mean = (np.abs(maps @ (baseline / np.linalg.norm(baseline)).astype(maps.dtype)) * share).sum(1)
    precision = np.finfo(maps.dtype)
    maps *= (1 / np.where(mean > precision.tiny, mean, np.inf)).astype(precision.dtype)[:, None, None]
    return Samples(maps.astype(np.complex64, copy=False), share.astype(np.float32))


def _choose_planes(regions: Regions, voxels: dict[int, int], channels: int, density: int) -> NDArray[np.intp]:
    """`(regions, planes)` of slice indices, padded with −1. For many channels a slice repeats."""
    repeats = density * -(-channels // _CHANNELS_PER_PLANE)
    occupied = [[index for index in region if voxels[index]] or region for region in regions]
    sizes = np.array(list(map(len, occupied)))[:, None]
    counts = np.minimum(-(-repeats // sizes) * sizes, _MOST_PLANES * density)
    # The middles of so many equal shares of each region's slices.
    shares = np.arange(counts.max())
    picks = sizes.cumsum()[:, None] - sizes + (2 * shares + 1) * sizes // (2 * counts)
    return np.where(shares < counts, np.concatenate(occupied).take(picks, mode="clip"), -1)


def _grid_lines(
    occupied: NDArray[np.bool_], at: NDArray[np.intp], shifts: NDArray[np.floating]
) -> NDArray[np.intp]:
    """For each plane, `GRID` of its occupied lines, evenly spaced; gaps in a mask are skipped."""
    occupied_first = (~occupied).argsort(axis=1, kind="stable")
    ranks = (np.arange(GRID) + shifts[:, None]) * (occupied.sum(1)[at][..., None] / GRID)
    return np.asarray(occupied_first[at[..., None], ranks.astype(np.intp)])


def graph_inputs(
    samples: Samples, baseline: NDArray[np.complexfloating], max_power_ratio: float | NDArray[np.floating]
) -> tuple[dict[str, NDArray[np.float32]], NDArray[np.complex64]]:
    """Returns the graph's inputs, and the weights `(regions, modes, channels)` that excite each mode.

    `baseline` is one vector, or one per region. A vector over modes holds real parts, then imaginary parts.
    """
    maps, share = samples.maps, samples.share
    gram = (maps.conj() * share[..., None]).mT @ maps
    gains, vectors = np.linalg.eigh(np.where(np.isfinite(gram), gram, 0))
    gains = np.maximum(gains, _WEAKEST_MODE * np.maximum(gains[:, -1:], 1))
    mode_weights = (vectors / np.sqrt(gains)[:, None]).mT
    modes = mode_weights @ maps.mT
    unit = baseline / np.sqrt(np.vecdot(baseline, baseline).real)[..., None]
    start = (unit[..., None, :] @ vectors.conj()) * np.sqrt(gains)[:, None]
    inputs = {
        "modes_real": modes.real,
        "modes_imaginary": modes.imag,
        "share": share,
        "start": np.concatenate([start.real, start.imag], 2),
        "mode_power": 1 / np.concatenate([gains, gains], 1)[:, None],
        "limit": (np.zeros(len(maps)) + max_power_ratio).clip(*POWER_RATIOS)[:, None, None],
    }
    return {name: np.ascontiguousarray(values, np.float32) for name, values in inputs.items()}, mode_weights
