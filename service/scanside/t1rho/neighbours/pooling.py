"""Averages each voxel's signal with its neighbours', and works out how much noise that leaves.

With weights w that sum to 1, and the noise's correlation C between the voxels, the mean keeps wᵀ C w of the
noise's variance. The neighbours lie on a grid, and C is the product of a matrix for each of its axes.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import inline, kernel
from scanside.runtime.simd.cpu import Floats

# Smaller weights count as 0, before their products become subnormal numbers, which are slow.
_LEAST_WEIGHT = np.float32(1e-6)


def correlation_between(offsets: Sequence[int], correlation: NDArray[np.float64]) -> Floats:
    """Returns `(2, offsets, offsets)` for x and y, from ρ by distance, `(2, lags)`, and 0 beyond."""
    distances = np.abs(np.subtract.outer(offsets, offsets))
    return np.ascontiguousarray(np.pad(correlation, ((0, 0), (0, distances.max())))[:, distances], np.float32)


@kernel
def pool(
    means: Floats,
    shares: Floats,
    signals: Floats,
    usable: Floats,
    network: tuple[Floats, Floats, Floats],
    corner: tuple[int, int],
    box: tuple[int, int, int, int],
    offsets: Sequence[int],
    between: Floats,
    strength: np.float32,
) -> None:
    """Writes the weighted `means` of `signals`, `(images, slices, x, y)`, and wᵀ C w to `shares`.

    Only the `box` (first and end x, first and end y) is written. The `network`'s guide, weights and
    sharpness, each `(slices, rows, x, y)`, begin at `corner`. A voxel i counts 1, and its neighbour j

        strength × usable_j × weight_ij / (1 + Σ_k sharpness_ik (guide_ik − guide_jk)²)⁴
    """
    count, (left, right, low, high) = len(offsets), box
    guide, weights, sharpness = network
    line = np.empty((count, count, high - low), np.float32)
    total, mixed = np.empty(high - low, np.float32), np.empty(high - low, np.float32)
    for z in range(len(usable)):
        for x in range(left, right):
            line[:], total[:], means[:, z, x, low:high] = 0, 0, 0
            for i, j in np.ndindex(count, count):
                other, (start, end, to) = x + offsets[i], _overlap(low, high, offsets[j], usable.shape[2])
                if offsets[i] == 0 and to == 0:
                    line[i, j] = 1
                elif 0 <= other < usable.shape[1] and start < end:
                    here, there = x - corner[0], other - corner[0]
                    first, last = start - corner[1], end - corner[1]
                    out = line[i, j, start - low : end - low]
                    for k in range(guide.shape[1]):
                        _add_square(
                            out,
                            sharpness[z, k, here, first:last],
                            guide[z, k, here, first:last],
                            guide[z, k, there, first + to : last + to],
                        )
                    _weigh(
                        out,
                        weights[z, i * count + j, here, first:last],
                        usable[z, other, start + to : end + to],
                        strength,
                    )
                _add_scaled(total, np.float32(1), line[i, j])
            for y in range(len(total)):
                total[y] = 1 / total[y]
            for i, j in np.ndindex(count, count):
                other, (start, end, to) = x + offsets[i], _overlap(low, high, offsets[j], usable.shape[2])
                if 0 <= other < usable.shape[1] and start < end:
                    _multiply(line[i, j], total)
                    for image in range(len(signals)):
                        _add_product(
                            means[image, z, x, start:end],
                            np.float32(1),
                            line[i, j, start - low : end - low],
                            signals[image, z, other, start + to : end + to],
                        )
            _noise_share(shares[z, x, low:high], line, between, mixed)


@inline
def _overlap(low: int, high: int, to: int, length: int) -> tuple[int, int, int]:
    """The part of `low:high` whose neighbours at the offset `to` are on the line, and that offset."""
    return max(low, -to), min(high, length - to), to


@inline
def _noise_share(share: Floats, line: Floats, between: Floats, mixed: Floats) -> None:
    """Σ Cx[i, k] Cy[j, l] w[i, j] w[k, l] for a line of voxels, with each pair of i and k taken once."""
    for y in range(len(share)):
        share[y] = 0
    for i in range(len(line)):
        for j in range(len(line)):
            for y in range(len(mixed)):
                mixed[y] = 0
            for k in range(len(line)):
                if between[1, j, k]:
                    _add_scaled(mixed, between[1, j, k], line[i, k])
            for k in range(i + 1):
                if between[0, i, k]:
                    _add_product(share, np.float32(2 - (k == i)) * between[0, i, k], mixed, line[k, j])


# Each of these loops runs over whole arrays from 0, which lets the compiler vectorise it.
@inline
def _add_square(out: Floats, factors: Floats, first: Floats, second: Floats) -> None:
    for y in range(len(out)):
        out[y] += factors[y] * (first[y] - second[y]) * (first[y] - second[y])


@inline
def _weigh(out: Floats, weights: Floats, usable: Floats, strength: np.float32) -> None:
    """Turns the squared distances between guides, in `out`, into weights."""
    for y in range(len(out)):
        unlike = (np.float32(1) + out[y]) * (np.float32(1) + out[y])
        weight = strength * weights[y] * usable[y] / (unlike * unlike)
        out[y] = weight if weight > _LEAST_WEIGHT else np.float32(0)


@inline
def _multiply(out: Floats, factors: Floats) -> None:
    for y in range(len(out)):
        out[y] *= factors[y]


@inline
def _add_scaled(out: Floats, factor: np.float32, values: Floats) -> None:
    for y in range(len(out)):
        out[y] += factor * values[y]


@inline
def _add_product(out: Floats, factor: np.float32, first: Floats, second: Floats) -> None:
    for y in range(len(out)):
        out[y] += factor * first[y] * second[y]
