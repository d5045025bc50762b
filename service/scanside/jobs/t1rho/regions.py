"""A request's regions, on their way to the fit and back: their names, their layers and their maps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.parts.request_files import RequestFiles
from scanside.formats.t1rho.label_names import parse_label_names, tidied
from scanside.jobs.t1rho.options import T1rhoRequest
from scanside.jobs.tables import Summary
from scanside.runtime.run import Run
from scanside.t1rho.inputs import checked_labels
from scanside.t1rho.layers import find_layers
from scanside.volume import Grid

BYTES_PER_VOXEL = 16
"""The most that the maps of labels and layers take, with finding the layers of cartilage."""


class Regions:
    """Checks the options for names and layers against the headers. `own_names` are the labels' file's."""

    def __init__(
        self, inputs: RequestFiles, options: T1rhoRequest, grid: Grid, own_names: Mapping[int, str] | None
    ) -> None:
        """`own_names` is None where there are no labels."""
        self._bone, self._grid, self._warn = options.bone, grid, inputs.reading.warn
        given = options.label_names or _sent_names(inputs)
        self._names = tidied(dict(own_names or {})) | given
        if own_names is None and (given or options.bone):
            raise InputError(f"labels: is needed for {'label_names' if given else 'layers'}. Send them too.")
        if options.bone and grid.voxel_mm is None:
            raise InputError(
                "layers: depth needs the voxels' size, which these images do not give. Send them as DICOM or "
                "NIfTI, or with a variable named affine."
            )

    def maps(self, labels: NDArray[Any] | None, run: Run) -> dict[str, NDArray[Any]]:
        """`labels` in the smallest unsigned type that holds them and, if they were asked for, `layers`."""
        if labels is None:
            return {}
        labels = checked_labels(labels, self._grid.shape)
        maps = {"labels": labels.astype(np.min_scalar_type(int(labels.max())), copy=False)}
        if self._bone and self._grid.voxel_mm:
            with run.stage("layers"):
                maps["layers"], warnings = find_layers(maps["labels"], self._bone, self._grid.voxel_mm, run)
            for warning in warnings:
                self._warn(warning)
        return maps

    def name(self, summary: Summary) -> None:
        """Gives each of the summary's regions its `name`, or None."""
        summary["regions"] = [
            {"label": region["label"], "name": self._names.get(region["label"]), **region}
            for region in summary["regions"]
        ]


def _sent_names(inputs: RequestFiles) -> dict[int, str]:
    if inputs.sent("label_names") is None:
        return {}
    if (text := inputs.sent_text("label_names")) is None:
        raise InputError(
            "label_names: is not one text file. Send an ITK-SNAP label file, or a BIDS dseg.tsv."
        )
    try:
        return parse_label_names(text)
    except ValueError as error:
        raise InputError(f"label_names: {error}.") from None
