"""Medians and quantiles of a few thousand numbers, at a fraction of the overhead of NumPy's own."""

import numpy as np
from numpy.typing import NDArray


def quantiles(ordered: NDArray[np.floating], *shares: float) -> list[float]:
    """Of sorted values, at least one, interpolated linearly as `np.quantile` does."""
    found = []
    for share in shares:
        place = share * (ordered.size - 1)
        below, above = float(ordered[int(place)]), float(ordered[-int(-place // 1)])
        found += [below if below == above else below + (above - below) * (place % 1)]
    return found


def median(values: NDArray[np.floating]) -> float:
    """The median of a flat array of at least one value."""
    (ordered := values.copy()).sort()
    return (float(ordered[(ordered.size - 1) // 2]) + float(ordered[ordered.size // 2])) / 2


def weighted_median(values: NDArray[np.floating], weights: NDArray[np.floating]) -> float:
    """The value with half of the weight on each side."""
    order = values.argsort()
    summed = weights[order].cumsum()
    return float(values[order[summed.searchsorted(summed[-1] / 2)]])
