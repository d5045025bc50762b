"""The main part of a request, before its values are loaded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.run import Run
from scanside.volume import Grid


@dataclass(frozen=True, eq=False)
class LazyImages:
    """Images on one grid, with channels or times on the last axis."""

    kind: str
    grid: Grid
    count: int
    dtype: np.dtype[Any]
    load: Callable[[Run], NDArray[Any]]

    @property
    def shape(self) -> tuple[int, ...]:
        """`(x, y, z, count)` or `(x, y, count)`."""
        return (*self.grid.shape, self.count)

    def recognised(self) -> dict[str, Any]:
        """What the reply's `input` says of them."""
        voxel_mm = self.grid.voxel_mm
        return {
            "kind": self.kind,
            "shape": list(self.shape),
            "complex": self.dtype.kind == "c",
            "voxel_mm": None if voxel_mm is None else [round(size, 6) for size in voxel_mm],
            "positioned": self.grid.affine is not None,
        }
