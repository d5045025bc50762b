"""What the user is told about motion."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from scanside.t1rho.motion.grid import FEWEST_VOXELS, Grid
from scanside.t1rho.motion.register import Motion
from scanside.wording import listed


@dataclass(frozen=True)
class Findings:
    mode: str
    grid: Grid
    unit: str
    tsl_ms: list[float]
    reference: int
    motions: Sequence[Motion | None] = ()
    """One per image, or none at all if the series was not checked."""
    corrected: list[int] = field(default_factory=list)
    lost: list[int] = field(default_factory=list)
    """Images that needed a match and found none."""
    voxels_outside: int = 0

    def report(self) -> dict[str, Any]:
        return {
            "mode": self.mode,
            "reference": self.reference,
            "reference_tsl_ms": self.tsl_ms[self.reference],
            "dimensions": self.grid.dimensions if self.motions else 0,
            "unit": self.unit,
            "corrected": self.corrected,
            "voxels_outside": self.voxels_outside,
            "images": [self._image(index, motion) for index, motion in enumerate(self.motions)],
        }

    def warnings(self) -> list[str]:
        found = {index: motion for index, motion in enumerate(self.motions) if motion is not None}
        bent = [index for index, motion in found.items() if motion.is_bent]
        warnings = []
        if self.mode == "rigid" and not self.motions:
            warnings.append(f"Motion was not corrected: that takes {FEWEST_VOXELS} voxels along two axes.")
        if self.corrected:
            unit = "mm" if self.unit == "mm" else "voxels"
            furthest = max(found[index].displacement_mm for index in self.corrected)
            warnings.append(
                f"Motion of up to {furthest:.2f} {unit} was corrected in {self._named(self.corrected)}. "
                f"The maps are on the grid of {self._named([self.reference])}."
            )
        if rough := [index for index in self.corrected if found[index].is_rough]:
            warnings.append(
                f"The correction of {self._named(rough)} rests on few or faint edges, and may be a voxel or "
                "more out. Widen the mask if there is one, or compare with a fit that uses skip."
            )
        if self.lost:
            warnings.append(
                f"Motion could not be measured or corrected in {self._named(self.lost)}: no rigid move "
                "clearly matches the reference. Look at the images before you trust the maps."
            )
        if bent:
            warnings.append(
                "Misalignment that no rigid move can mend (a bent joint, breathing) is left in part of "
                f"{self._named(bent)}, so the maps may be wrong there. Give a mask of one bone to follow "
                "that bone alone."
            )
        is_stack = self.grid.shape.min() > 1
        if self.grid.dimensions == 2 and (self.corrected or (is_stack and len(found) > 1)):
            warnings.append(
                f"Motion was followed in the plane only. With fewer than {FEWEST_VOXELS} slices, a shift or "
                "tilt through the slices can be neither seen nor mended."
            )
        return warnings

    def _image(self, index: int, motion: Motion | None) -> dict[str, Any]:
        names = ("shift", "rotation_deg", "displacement", "displacement_voxels")
        if motion is None:
            return {"tsl_ms": self.tsl_ms[index], "state": "unmeasured", **dict.fromkeys(names)}
        state = (
            "reference" if index == self.reference else "corrected" if index in self.corrected else "still"
        )
        shift, rotation_deg = motion.move[:3].tolist(), np.degrees(motion.move[3:]).tolist()
        lengths = _rounded([motion.displacement_mm, motion.displacement_voxels])
        values = (_rounded(shift), _rounded(rotation_deg), *lengths)
        return {"tsl_ms": self.tsl_ms[index], "state": state, **dict(zip(names, values, strict=True))}

    def _named(self, indices: Iterable[int]) -> str:
        times = [self.tsl_ms[index] for index in indices]
        return f"the image{'s' * (len(times) > 1)} at {listed(times)}"


def _rounded(values: list[float]) -> list[float]:
    return [round(value, 4) + 0.0 for value in values]  # Adding 0 drops the sign of -0.
