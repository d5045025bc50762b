"""What the user is told about motion: `summary["motion"]`, and the warnings."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from pydantic import JsonValue

from scanside.t1rho.motion.bones import bone_members
from scanside.t1rho.motion.grid import FEWEST_VOXELS, Doubles, Grid
from scanside.t1rho.motion.patches import Patches
from scanside.t1rho.motion.transform import Transform
from scanside.wording import listed

Report = dict[str, JsonValue]

_FIELDS = ("kind", "shift", "rotation_deg", "displacement", "displacement_voxels", "largest", "bones")


@dataclass
class Findings:
    """All that became of a series. Images go by their indices."""

    mode: str
    grid: Grid
    unit: str
    tsl_ms: list[float]
    reference: int
    leaders: list[int]
    """For each image, the first echo of its excitation, with which it moves. Most are their own."""
    patches: Patches | None = None
    """Where motion was measured. None if it was not."""
    transforms: dict[int, Transform] = field(default_factory=dict)
    """Of the leaders that were measured, whether or not they were corrected."""
    corrected: list[int] = field(default_factory=list)
    rough: list[int] = field(default_factory=list)
    """Corrected on so few or so faint edges that they may be a voxel out."""
    lost: list[int] = field(default_factory=list)
    """Needed a match and found none."""
    misaligned: list[int] = field(default_factory=list)
    """Still out of place somewhere."""
    voxels_outside: int = 0
    voxels_misaligned: int = 0

    def report(self) -> Report:
        """The summary's `motion`, whose fields docs/motion.md lists."""
        is_known = self.patches is not None or (self.mode != "none" and len(set(self.leaders)) == 1)
        return {
            "mode": self.mode,
            "reference": self.reference,
            "reference_tsl_ms": self.tsl_ms[self.reference],
            "dimensions": 0 if self.patches is None else self.grid.dimensions,
            "unit": self.unit,
            "corrected": [*self.corrected],
            "voxels_outside": self.voxels_outside,
            "voxels_misaligned": self.voxels_misaligned,
            "images": [self._image(index) for index in range(len(self.tsl_ms) * is_known)],
            "anatomy": None,
        }

    def warnings(self) -> list[str]:
        """What was done to the images, and what could not be."""
        warnings = []
        if self.mode in ("rigid", "deformable") and self.patches is None:
            warnings.append(
                "Motion was not corrected: the images are echoes of one excitation, and cannot have moved."
                if len(set(self.leaders)) == 1
                else f"Motion was not corrected: that takes {FEWEST_VOXELS} voxels along two axes."
            )
        if self.corrected and self.patches is not None:
            moved = [self.transforms[self.leaders[index]] for index in self.corrected]
            furthest = max(_lengths(transform, self.patches)[0].max() for transform in moved)
            how = ", with bones that moved on their own" * any(transform.joints for transform in moved)
            how += ", with deformation" * any(transform.deformation is not None for transform in moved)
            warnings.append(
                f"Motion of up to {furthest:.2f} {'mm' if self.unit == 'mm' else 'voxels'} was corrected in "
                f"{self._named(self.corrected)}{how}. The maps are on the grid of "
                f"{self._named([self.reference])}."
            )
        if self.rough:
            warnings.append(
                f"The correction of {self._named(self.rough)} rests on few or faint edges, and may be a "
                "voxel or more out. Compare with a fit that uses skip."
            )
        if self.lost:
            warnings.append(
                f"Motion could not be measured or corrected in {self._named(self.lost)}: no rigid move "
                "clearly matches the reference. Look at the images before you trust the maps."
            )
        if self.misaligned:
            remedy = "Use motion=auto" if self.mode == "rigid" else "Look at the images"
            warnings.append(
                f"Misalignment is left in part of {self._named(self.misaligned)}. The "
                f"{self.voxels_misaligned:,} voxels there have the status misaligned, and regions leave them "
                f"out. {remedy}, or skip what moved."
            )
        is_stack = self.grid.shape.min() > 1
        if self.grid.dimensions == 2 and (self.corrected or (is_stack and len(self.transforms) > 1)):
            warnings.append(
                f"Motion was followed in the plane only. With fewer than {FEWEST_VOXELS} slices, a shift or "
                "tilt through the slices can be neither seen nor mended."
            )
        return warnings

    def _image(self, index: int) -> Report:
        leader = self.leaders[index]
        transform = self.transforms.get(leader)
        if index in self.corrected:
            state = "corrected"
        elif leader == self.reference:
            state = "reference" if index == leader else "echo"
        else:
            state = "unmeasured" if transform is None else "still"
        return {"tsl_ms": self.tsl_ms[index], "state": state, **describe(transform, self.patches)}

    def _named(self, indices: Iterable[int]) -> str:
        times = [self.tsl_ms[index] for index in indices]
        return f"the image{'s' * (len(times) > 1)} at {listed(times)}"


def describe(transform: Transform | None, patches: Patches | None) -> Report:
    """A transform's kind, its moves, and how far it takes the patches. All None where there is none."""
    if transform is None or patches is None:
        return dict.fromkeys(_FIELDS)
    mm, voxels = _lengths(transform, patches)
    bones: list[JsonValue] = []
    if transform.joints:
        for move, members in zip(transform.moves, bone_members(transform, patches), strict=True):
            if members.any():
                centre = patches.centres[members].mean(0)
                matrix, offset = transform.grid.voxel_map(move)
                shift = (matrix @ centre + offset - centre) * transform.grid.voxel_mm
                turn = _rounded(np.degrees(move[3:]))
                bones.append(
                    {"centre_voxel": _rounded(centre), "shift": _rounded(shift), "rotation_deg": turn}
                )
    kind = "deformable" if transform.deformation is not None else "bones" if transform.joints else "rigid"
    move = transform.moves[0]
    lengths = _rounded(np.array([np.sqrt(np.mean(mm**2)), np.sqrt(np.mean(voxels**2)), mm.max()]))
    values = (kind, _rounded(move[:3]), _rounded(np.degrees(move[3:])), *lengths, bones)
    return dict(zip(_FIELDS, values, strict=True))


def _lengths(transform: Transform, patches: Patches) -> tuple[Doubles, Doubles]:
    """How far each patch goes, in mm and in voxels."""
    if transform.joints or transform.deformation is not None:
        shifts = patches.gather(transform.displacement(patches.lattice)).T.astype(float)
    else:
        matrix, offset = transform.grid.voxel_map(transform.moves[0])
        shifts = patches.centres @ matrix.T + offset - patches.centres
    return np.sqrt(shifts**2 @ transform.grid.voxel_mm**2), np.linalg.norm(shifts, axis=1)


def _rounded(values: Doubles) -> list[JsonValue]:
    return [round(value, 4) + 0.0 for value in values.tolist()]  # Adding 0 drops the sign of -0.
