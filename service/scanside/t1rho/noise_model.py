"""The noise that a fit assumes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import inline, kernel
from scanside.runtime.simd.cpu import Floats


class SigmaMap(NamedTuple):
    """σ over a stack, stored on a coarser grid. A position in the stack is a line, and a place along it."""

    values: Floats
    """Flat."""
    lines: NDArray[np.intp]
    along: NDArray[np.intp]
    """A voxel's σ is `values[lines[line] + along[place]]`."""

    @staticmethod
    def of(values: Floats, cells: tuple[NDArray[np.intp], ...]) -> SigmaMap:
        """`cells` gives, per axis of `values`, the cell of each voxel along it. The slowest axis is first."""
        # Lines begin wherever that makes the two tables smallest.
        split = 1 if len(cells[0]) > len(cells[-1]) else len(cells) - 1
        steps = [cell * math.prod(values.shape[axis + 1 :]) for axis, cell in enumerate(cells)]
        lines, along = (reduce(np.add.outer, part).ravel() for part in (steps[:split], steps[split:]))
        return SigmaMap(values.ravel(), lines, along)

    def at(self, voxels: slice | NDArray[np.intp]) -> Floats:
        """σ at these positions."""
        positions = np.arange(voxels.start, voxels.stop) if isinstance(voxels, slice) else voxels
        _read_sigmas(sigmas := np.empty(len(positions), np.float32), self, np.ascontiguousarray(positions))
        return sigmas


@inline
def read_sigmas(out: Floats, sigmas: SigmaMap, positions: NDArray[np.intp]) -> None:
    """In a kernel, writes σ at each of the positions to the start of `out`."""
    if len(sigmas.values) == 1:
        sigma = sigmas.values[0]
        for at in range(len(positions)):
            out[at] = sigma
        return
    length = len(sigmas.along)
    line_start, line = -length, 0
    for at in range(len(positions)):
        if np.uint64(positions[at] - line_start) >= np.uint64(length):
            line_start, line = positions[at] - positions[at] % length, sigmas.lines[positions[at] // length]
        out[at] = sigmas.values[np.uint64(line + sigmas.along[np.uint64(positions[at] - line_start)])]


@kernel
def _read_sigmas(out: Floats, sigmas: SigmaMap, positions: NDArray[np.intp]) -> None:
    read_sigmas(out, sigmas, positions)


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
        if isinstance(self.sigma, SigmaMap):
            return replace(self, sigma=self.sigma.at(voxels))
        return replace(self, sigma=self.sigma[voxels]) if isinstance(self.sigma, np.ndarray) else self

    def as_map(self) -> SigmaMap:
        """σ in the one form that kernels take. It is NaN if unknown."""
        if isinstance(self.sigma, SigmaMap):
            return self.sigma
        with np.errstate(over="ignore"):
            values = np.array(math.nan if self.sigma is None else self.sigma, np.float32, ndmin=1)
        return SigmaMap(values, np.zeros(1, np.intp), np.arange(len(values)))

    @property
    def has_floor(self) -> bool:
        """Whether a fit removes a noise floor."""
        return self.coils > 0 and self.is_present

    @property
    def is_present(self) -> bool:
        """Whether σ is known and not 0, as a floor and a prior need."""
        return isinstance(self.sigma, np.ndarray) or bool(self.sigma)


UNKNOWN_NOISE = Noise(None)
