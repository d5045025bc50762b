"""The program that averages a voxel's signal with those of its neighbours that look like it."""

from typing import Any

from scanside.runtime.simd.language import Number, clip, dot, over_rows, total

# The squared distance between two signals, over what noise alone gives on average. Up to the first a
# neighbour counts in full, and from the second on not at all.
_ALIKE, _UNLIKE = 0.7, 2.0
# As many neighbours as keep their sums and addresses in registers.
_AT_ONCE = 8


def pool_neighbours(
    pooled: Any,
    pooled_share: Any,
    signals: tuple[Any, ...],
    guides: tuple[Any, ...],
    guide_shares: tuple[Any, ...],
    most_weight: Any,
) -> None:
    """Each tuple holds the voxel itself, whose weight is 1, then its neighbours.

    The guides are the estimates so far, and their shares are their variances, in the signals' unit; NaN for a
    voxel that takes no part. `pooled_share` gets the part of independent noise's variance that the mean has.
    """
    weights: list[Number] = [1.0]
    for first in range(1, len(guides), _AT_ONCE):
        times, *distances = _distances(guides[0], guides[first : first + _AT_ONCE])
        for distance, share in zip(distances, guide_shares[first:], strict=False):
            excess = distance / (times * (guide_shares[0][0] + share[0]))
            weights.append(most_weight[0] * clip((_UNLIKE - excess) * (1 / (_UNLIKE - _ALIKE)), 0.0, 1.0))
    scale = 1 / total(weights)

    def average(time: Any, nothing: Any) -> Any:
        terms = [weight * signal[time] for weight, signal in zip(weights, signals, strict=True)]
        # Several short sums, because one long one would wait on itself.
        pooled[time] = scale * total(total(terms[part::4]) for part in range(4))
        return nothing

    over_rows(pooled, average, ())
    pooled_share[0] = dot(weights, weights) * scale * scale + 0 * guide_shares[0][0]


def _distances(own: Any, others: tuple[Any, ...]) -> tuple[Number, ...]:
    """The number of times, then the squared distance to each other signal."""

    def add(time: Any, so_far: Any) -> Any:
        gaps = (other[time] - own[time] for other in others)
        return so_far[0] + 1, *(distance + gap * gap for distance, gap in zip(so_far[1:], gaps, strict=True))

    return over_rows(own, add, (0.0,) * (1 + len(others)))
