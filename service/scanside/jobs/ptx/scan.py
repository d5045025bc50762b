"""A request's B1+ maps with all their parts: checked from headers first, and loaded later."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from scanside.errors import InputError
from scanside.formats.parts.overlays import placed, read_unplaced
from scanside.formats.parts.request_files import RequestFiles
from scanside.formats.shim.b1 import read_b1, unit_named
from scanside.formats.shim.convention import Convention
from scanside.formats.shim.tfl_rfmap import DIRECTION_LOST, SET_NUMBERING, check_direction
from scanside.jobs.job import Parts
from scanside.jobs.ptx.limits import SentLimits
from scanside.jobs.ptx.options import PtxRequest
from scanside.jobs.ptx.weights import SentWeights
from scanside.ptx.masks import box_mask
from scanside.runtime.run import Run
from scanside.shim.design import working_bytes
from scanside.volume import Affine, resample

_IMAGE_PARTS = ("mask", "voxel_weights", "target_map")
# Coils give about 5 to 500 nT/V, and a slip in the unit is a factor of 1,000.
_PLAUSIBLE_NT_PER_V = (1, 5000)


class SentScan:
    """The `parts` of a job that has those `names`. `unit` is the maps' own, or the option's, or None."""

    def __init__(self, parts: Parts, names: Iterable[str], options: PtxRequest) -> None:
        self.inputs = inputs = RequestFiles(parts, names, options.variables)
        self.maps = maps = read_b1(
            inputs, options.channel_axis, options.series or (), options.slice_numbering
        )
        self.grid, self._box_mm = maps.stack.grid, options.box_mm
        given = unit_named(options.b1_unit or "")
        if given and maps.unit and given != maps.unit:
            raise InputError(f"b1_unit: is {given}, but these files are read in {maps.unit}. Leave it out.")
        self.unit, self.convention = maps.unit or given, Convention.of_site(maps.stack.count)
        self._overlays = [each for name in _IMAGE_PARTS if (each := read_unplaced(inputs, name, self.grid))]
        self._images = {each.part: placed(each, self.grid, inputs.reading) for each in self._overlays}
        self._limits = SentLimits(inputs, names, options, self.convention)
        self._weights = SentWeights(inputs, options, maps, self.convention)
        self.recognised: dict[str, Any] = maps.stack.recognised() | {
            "channels": maps.stack.count,
            "unit": self.unit,
            "vops": self._limits.vop_count,
            "parts": [*self._images, *self._limits.parts, *self._weights.parts],
        }

    @property
    def memory_bytes(self) -> int:
        """The most that loading it and designing its shims will take."""
        return self.inputs.reading.memory_bytes + working_bytes(
            self.maps.stack.shape, self._limits.matrix_count
        )

    def doubt_unit(self, tesla_per_volt: float) -> None:
        """Warns if the baseline's mean field, at a norm of 1 V, is one that no coil gives."""
        if not _PLAUSIBLE_NT_PER_V[0] < 1e9 * tesla_per_volt < _PLAUSIBLE_NT_PER_V[1]:
            self.inputs.reading.warn(
                f"Read as {self.unit}, the maps give {1e9 * tesla_per_volt:.3g} nT/V, where coils give "
                "about 5 to 500. Check their unit: the volts depend on it."
            )

    def load(self, run: Run) -> dict[str, Any]:
        """Returns `b1` and the other keywords of a design, in the maps' convention."""
        if self.maps.direction_assumed and self.grid.affine is not None:
            self._check_direction(self.grid.affine, run)
        b1 = self.maps.stack.load(run)
        images = {name: load(run) for name, load in self._images.items()}
        others = {"b1": b1, "scanner": self._limits.of_the_scanner(), "voxel_mm": self.grid.voxel_mm}
        return others | images | self._limits.matrices() | self._weights.for_the_maps(b1)

    def _check_direction(self, affine: Affine, run: Run) -> None:
        """No weight may rest on a guess of which way the slices run."""
        shape, shown = self.grid.shape3, False
        if self._box_mm:
            shown |= check_direction("box_mm", partial(box_mask, self._box_mm, shape=shape), affine)
        for image in self._overlays:
            if image.grid.affine is not None:
                values = np.nan_to_num(image.load(run)).reshape(image.grid.shape3)
                shown |= check_direction(
                    image.part, partial(resample, values, image.grid.affine, shape=shape), affine
                )
        if not shown:
            self.inputs.reading.warn(
                f"{DIRECTION_LOST}. The weights do not depend on it, and the predicted images are placed by "
                f"Siemens' default numbering. {SET_NUMBERING}"
            )
