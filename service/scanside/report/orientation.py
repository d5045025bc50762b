"""Turns a slice the way that radiologists read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.volume import Affine

_LETTERS = ("LR", "PA", "IS")
# In RAS, rightwards and downwards on the page for sagittal, coronal and axial slices.
_PAGE_AXES = np.array([[(0, -1, 0), (0, 0, -1)], [(-1, 0, 0), (0, 0, -1)], [(-1, 0, 0), (0, -1, 0)]])


@dataclass(frozen=True)
class Orientation:
    """How an `(x, y)` slice lies on the page."""

    across: int = 0
    """The array axis that runs across the page; the other runs down it."""
    steps: tuple[int, int] = (1, 1)
    """Across and down: -1 where the index runs backwards."""
    pixel_aspect: float = 1.0
    """A voxel's height over its width."""
    sides: tuple[str, ...] = ()
    """The patient's direction at the left, right, top and bottom; none without a position."""

    def upright(self, plane: NDArray[Any]) -> NDArray[Any]:
        """An `(x, y)` slice as rows and columns."""
        return (plane if self.across else plane.T)[:: self.steps[1], :: self.steps[0]]


def orientation(affine: Affine | None, voxel_mm: Sequence[float] | None) -> Orientation:
    """The view nearest to a standard one. Without an `affine`, x runs across and y down."""
    if affine is None:
        return Orientation(pixel_aspect=voxel_mm[1] / voxel_mm[0] if voxel_mm else 1.0)
    sizes = np.linalg.norm(affine[:3, :2], axis=0)
    axes = (affine[:3, :2] / sizes).T
    along = _PAGE_AXES[np.abs(np.cross(*axes)).argmax()] @ axes.T
    across = int(np.abs(along[0, 1]) + np.abs(along[1, 0]) > np.abs(along[0, 0]) + np.abs(along[1, 1]))
    right, down = (1 if cosine >= 0 else -1 for cosine in (along[0, across], along[1, 1 - across]))
    directions = (
        -right * axes[across],
        right * axes[across],
        -down * axes[1 - across],
        down * axes[1 - across],
    )
    return Orientation(
        across, (right, down), float(sizes[1 - across] / sizes[across]), tuple(map(_letter, directions))
    )


def _letter(direction: NDArray[np.float64]) -> str:
    axis = int(np.abs(direction).argmax())
    return _LETTERS[axis][int(direction[axis] > 0)]
