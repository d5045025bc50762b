"""The program that averages a voxel's signal with those of its neighbours that look like it."""

from typing import Any

from scanside.t1rho.kernels.language import clip, dot, over_rows, total

# The squared distance between two signals, over what noise alone gives on average. Up to the first a
# neighbour counts in full, and from the second on not at all.
_ALIKE, _UNLIKE = 0.7, 2.0


def pool_neighbours(
    pooled: Any,
    pooled_share: Any,
    signals: tuple[Any, ...],
    guides: tuple[Any, ...],
    guide_shares: tuple[Any, ...],
    window: Any,
) -> None:
    """Each tuple holds the voxel itself, then its neighbours; `window` holds the most weight of each.

    Signals are in units of σ. The guides are the estimates so far, and a share is the part of the noise's
    variance that an estimate still has; NaN for a voxel that takes no part.
    """

    def add_distances(time: Any, so_far: Any) -> Any:
        count, *distances = so_far
        gaps = (guide[time] - guides[0][time] for guide in guides[1:])
        return count + 1, *(distance + gap * gap for distance, gap in zip(distances, gaps, strict=True))

    times, *distances = over_rows(pooled, add_distances, (0.0,) * len(guides))
    weights = [window[0]]
    for at, distance in enumerate(distances, 1):
        excess = distance / (times * (guide_shares[0][0] + guide_shares[at][0]))
        weights.append(window[at] * clip((_UNLIKE - excess) * (1 / (_UNLIKE - _ALIKE)), 0.0, 1.0))
    scale = 1 / total(weights)

    def average(time: Any, nothing: Any) -> Any:
        pooled[time] = scale * dot(weights, (signal[time] for signal in signals))
        return nothing

    over_rows(pooled, average, ())
    pooled_share[0] = dot(weights, weights) * scale * scale + 0 * guide_shares[0][0]
