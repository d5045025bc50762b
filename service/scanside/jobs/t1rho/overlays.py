"""Brings a request's mask and labels to the images' grid: by their headers, or along with `anatomy`."""

import math

import numpy as np

from scanside.errors import InputError
from scanside.formats.parts.overlays import Overlay, placed, read_unplaced
from scanside.formats.parts.request_files import RequestFiles
from scanside.runtime.run import Run
from scanside.t1rho.motion.anatomy import Scan, carry_overlays, working_bytes
from scanside.t1rho.motion.patches import Image
from scanside.t1rho.motion.report import Report
from scanside.volume import Grid

_SAME_VOXELS = 0.01


class Overlays:
    """Reads the headers of `mask`, `labels` and `anatomy`, and adds their memory to the request's."""

    def __init__(self, inputs: RequestFiles, grid: Grid) -> None:
        self._grid, self._reading = grid, inputs.reading
        self.sent = {name: part for name in ("mask", "labels") if (part := read_unplaced(inputs, name, grid))}
        """The mask and the labels, where they were sent, on the grids that they came on."""
        self._anatomy = anatomy = read_unplaced(inputs, "anatomy", grid, first_of_several=True)
        self._carried = {name: part for name, part in self.sent.items() if self._follows_anatomy(part)}
        staying = {name: part for name, part in self.sent.items() if name not in self._carried}
        self._loaders = {name: placed(part, grid, self._reading) for name, part in staying.items()}
        for name, part in staying.items():
            if anatomy is not None:
                self._reading.warn(
                    f"{name} has no position and the images' shape, so it lies on their voxels and did not "
                    "follow anatomy. If it was drawn on that scan, save it with that scan's header."
                )
            elif not _shares_voxels(part.grid, grid):
                self._reading.warn(
                    f"{name} came on another grid, and was placed by its header alone. If it was drawn on "
                    "another scan, the subject may have moved since: send that scan as anatomy."
                )
        if anatomy is not None and self._carried:
            for part in anatomy, *self._carried.values():
                if part.grid.qform is not None and not part.grid.matches(anatomy.grid):
                    raise InputError(
                        f"{part.part}: cannot be placed on anatomy, because its qform and sform disagree. "
                        "Copy the right one over the other, as fslorient does."
                    )
                voxels = math.prod(part.grid.shape) + math.prod(grid.shape)
                self._reading.memory_bytes += 2 * voxels * part.dtype.itemsize
            self._reading.memory_bytes += working_bytes(anatomy.grid.shape3, grid.shape3)
        elif anatomy is not None and not self.sent:
            self._reading.warn("anatomy was not used: it only places a mask or labels, and neither was sent.")

    @property
    def parts(self) -> list[str]:
        """The names of the parts that are used."""
        return [*self.sent, *["anatomy"] * bool(self._carried)]

    def load(self, reference: Image, run: Run) -> tuple[dict[str, Image], Report | None]:
        """The mask and labels in the shape of the series' `reference` image, and the summary's `anatomy`."""

        def scan(part: Overlay) -> Scan:
            return Scan(part.load(run).reshape(part.grid.shape3), part.grid.affine)

        with run.stage("read"):
            arrays = {name: load(run) for name, load in self._loaders.items()}
            if self._anatomy is None or not self._carried:
                return arrays, None
            anatomy, overlays = (
                scan(self._anatomy),
                {name: scan(part) for name, part in self._carried.items()},
            )
        image = Scan(reference.reshape(self._grid.shape3), self._grid.affine)
        carried = carry_overlays(anatomy, overlays, image, self._grid.voxel_mm, run)
        for warning in carried.warnings:
            self._reading.warn(warning)
        return arrays | {
            name: each.reshape(reference.shape) for name, each in carried.overlays.items()
        }, carried.report

    def _follows_anatomy(self, part: Overlay) -> bool:
        """All do, but for a plain array of the images' shape where the scan is not one too."""
        if self._anatomy is None:
            return False
        is_on_images = part.grid.affine is None and part.grid.shape3 == self._grid.shape3
        return not is_on_images or part.grid.matches(self._anatomy.grid)


def _shares_voxels(own: Grid, images: Grid) -> bool:
    """Whether a grid has the images' own voxels, at most cropped, flipped or in another order of axes."""
    if own.affine is None or images.affine is None or images.matches(own):
        return True
    indices = np.linalg.solve(images.affine, own.affine)
    whole = np.rint(indices)
    return bool(np.abs(indices - whole).max() < _SAME_VOXELS and np.abs(whole[:3, :3]).sum() == 3)
