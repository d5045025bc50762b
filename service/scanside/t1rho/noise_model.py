"""The noise that a fit assumes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.simd.cpu import Floats


@dataclass(frozen=True, eq=False)
class Noise:
    """The noise of a whole stack, or of some of its voxels."""

    sigma: float | Floats | None
    """Per real component, in the images' unit: for all voxels, or for each. None if it is unknown."""
    coils: float = 0
    """The count of channels whose magnitudes make the noise floor; 0 to fit with no floor."""

    def at(self, voxels: slice | NDArray[np.intp]) -> Noise:
        """The noise of the voxels at these positions."""
        return replace(self, sigma=self.sigma[voxels]) if isinstance(self.sigma, np.ndarray) else self

    @property
    def typical(self) -> float | None:
        """One σ for all these voxels."""
        return float(np.median(self.sigma)) if isinstance(self.sigma, np.ndarray) else self.sigma

    @property
    def is_present(self) -> bool:
        """Whether σ is known and not 0, as a floor and a prior need."""
        return isinstance(self.sigma, np.ndarray) or bool(self.sigma)


UNKNOWN_NOISE = Noise(None)
