"""The noise that a fit assumes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.simd.cpu import Floats


class SigmaMap:
    """σ over a stack, read by position in the stack's memory order, and stored on a coarser grid."""

    def __init__(self, values: Floats, cells: tuple[NDArray[np.intp], ...]) -> None:
        """`cells` gives, per axis of `values`, the cell of each voxel along it. The slowest axis is first."""
        self._values = values.ravel()
        steps = np.cumprod((1, *values.shape[:0:-1]))[::-1]
        offsets = [cell * step for cell, step in zip(cells, steps, strict=True)]
        # A position is split into a line and a place along it, wherever that makes their tables smallest.
        split = 1 if len(cells[0]) > len(cells[-1]) else len(cells) - 1
        self._lines, self._along = (
            np.ravel(sum(np.ix_(*axes))) for axes in (offsets[:split], offsets[split:])
        )

    def __getitem__(self, voxels: slice | NDArray[np.intp]) -> Floats:
        length = len(self._along)
        if not isinstance(voxels, slice):
            lines = voxels // length
            cells = self._lines[lines] + self._along[voxels - lines * length]
        else:
            first, skipped = divmod(voxels.start, length)
            cells = self._lines[first : -(-voxels.stop // length), None] + self._along
            cells = cells.ravel()[skipped : skipped + voxels.stop - voxels.start]
        sigmas: Floats = self._values.take(cells)
        return sigmas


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
            return replace(self, sigma=self.sigma[voxels])
        return self

    @property
    def is_present(self) -> bool:
        """Whether σ is known and not 0, as a floor and a prior need."""
        return isinstance(self.sigma, np.ndarray) or bool(self.sigma)


UNKNOWN_NOISE = Noise(None)
