"""What the user is told about motion: `summary["motion"]`, and the warnings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import numpy as np
from pydantic import JsonValue

from scanside.t1rho.motion.bones import bone_members
from scanside.t1rho.motion.grid import FEWEST_VOXELS, Doubles, Grid
from scanside.t1rho.motion.patches import Patches
from scanside.t1rho.motion.transform import Transform, mapped
from scanside.wording import listed

Report = dict[str, JsonValue]

_UNKNOWN: Report = dict.fromkeys(
    ("kind", "shift", "rotation_deg", "displacement", "displacement_voxels", "largest", "bones")
)


@dataclass
class Findings:
    """All that became of a series. Images go by their indices."""

    mode: str
    grid: Grid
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
            "unit": self.grid.unit,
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
            furthest = max(cast(float, self._described[self.leaders[i]]["largest"]) for i in self.corrected)
            unit = "mm" if self.grid.unit == "mm" else "voxels"
            how = ", with bones that moved on their own" * any(transform.joints for transform in moved)
            how += ", with deformation" * any(transform.deformation is not None for transform in moved)
            warnings.append(
                f"Motion of up to {furthest:.2f} {unit} was corrected in "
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

    @cached_property
    def _described(self) -> dict[int, Report]:
        if self.patches is None:
            return dict.fromkeys(self.transforms, _UNKNOWN)
        return dict(zip(self.transforms, describe([*self.transforms.values()], self.patches), strict=True))

    def _image(self, index: int) -> Report:
        leader = self.leaders[index]
        if index in self.corrected:
            state = "corrected"
        elif leader == self.reference:
            state = "reference" if index == leader else "echo"
        else:
            state = "still" if leader in self.transforms else "unmeasured"
        return {"tsl_ms": self.tsl_ms[index], "state": state, **self._described.get(leader, _UNKNOWN)}

    def _named(self, indices: Iterable[int]) -> str:
        times = [self.tsl_ms[index] for index in indices]
        return f"the image{'s' * (len(times) > 1)} at {listed(times)}"


def describe(transforms: Sequence[Transform], patches: Patches) -> list[Report]:
    """Each transform's kind, its moves, and how far it takes the patches."""
    moves = np.array([transform.moves[0] for transform in transforms])
    shifts = mapped(patches.grid.affines(moves), patches.centres)
    for place, transform in enumerate(transforms):
        if transform.joints or transform.deformation is not None:
            shifts[place] = transform.shifts(patches)
    squares = shifts**2
    square_mm, mean = patches.grid.voxel_mm**2 @ squares, np.full(patches.count, 1 / patches.count)
    lengths = np.sqrt([square_mm @ mean, np.ones(3) @ squares @ mean, square_mm.max(1)]).T
    numbers = _rounded(np.concatenate([moves[:, :3], np.degrees(moves[:, 3:]), lengths], axis=1))
    return [
        {
            "kind": "deformable" if each.deformation is not None else "bones" if each.joints else "rigid",
            "shift": row[:3],
            "rotation_deg": row[3:6],
            "displacement": row[6],
            "displacement_voxels": row[7],
            "largest": row[8],
            "bones": _bones(each, patches) if each.joints else [],
        }
        for each, row in zip(transforms, numbers, strict=True)
    ]


def _bones(transform: Transform, patches: Patches) -> list[JsonValue]:
    bones: list[JsonValue] = []
    for move, members in zip(transform.moves, bone_members(transform, patches), strict=True):
        if members.any():
            centre = patches.centres[:, members].mean(1)
            shift = transform.grid.affines(move) @ [*centre, 1] * transform.grid.voxel_mm
            rows = _rounded(np.array([centre, shift, np.degrees(move[3:])]))
            bones.append(dict(zip(("centre_voxel", "shift", "rotation_deg"), rows, strict=True)))
    return bones


def _rounded(rows: Doubles) -> list[list[JsonValue]]:
    listed_rows: list[list[JsonValue]] = (rows.round(4) + 0.0).tolist()  # Adding 0 drops the sign of -0.
    return listed_rows
