"""The noise that a fit assumes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.simd.cpu import Floats


class SigmaMap:
    """σ over a stack, read by position in the stack's memory order, and stored on a coarser grid."""

    def __init__(self, values: Floats, cells: tuple[NDArray[np.intp], ...]) -> None:
        """`cells` gives, per axis of `values`, the cell of each voxel along it. The slowest axis is first."""
        # A position is split into a line and a place along it, wherever that makes their tables smallest.
        split = 1 if len(cells[0]) > len(cells[-1]) else len(cells) - 1
        self._lines, self._along = (
            np.ravel_multi_index(np.ix_(*cells[axes]), values.shape[axes]).ravel()
            for axes in (slice(split), slice(split, None))
        )
        self._values = values.reshape(math.prod(values.shape[:split]), -1)

    def __getitem__(self, voxels: slice | NDArray[np.intp]) -> Floats:
        length = len(self._along)
        if not isinstance(voxels, slice):
            lines = voxels // length
            cells = self._lines[lines] * self._values.shape[1] + self._along[voxels - lines * length]
            return np.asarray(self._values.take(cells))
        first, skipped = divmod(voxels.start, length)
        rows = self._values[self._lines[first : -(-voxels.stop // length)]]
        return np.asarray(
            rows.take(self._along, axis=1).ravel()[skipped : skipped + voxels.stop - voxels.start]
        )


@dataclass(frozen=True, eq=False)
class Noise:
    """The noise of a whole stack, or of some of its voxels."""

    sigma: float | Floats | SigmaMap | None
    """Per real component, in the images' unit: for all voxels, or for each. None if it is unknown."""
    coils: float = 0
    """The count of channels whose magnitudes make the noise floor; 0 to fit with no floor."""
    floor_error: float = 0
    """The relative standard error of the floor's power, 2 × coils × σ²."""
    correlation: NDArray[np.float64] | None = None
    """`(axes, lags)`: ρ along each axis of the grid, from a distance of 0 voxels on. None for white noise."""

    def at(self, voxels: slice | NDArray[np.intp]) -> Noise:
        """The noise of the voxels at these positions."""
        if isinstance(self.sigma, np.ndarray | SigmaMap):
            return Noise(self.sigma[voxels], self.coils, self.floor_error, self.correlation)
        return self

    @property
    def is_present(self) -> bool:
        """Whether σ is known and not 0, as a floor and a prior need."""
        return isinstance(self.sigma, np.ndarray) or bool(self.sigma)


UNKNOWN_NOISE = Noise(None)
