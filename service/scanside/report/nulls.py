"""Where the voxels are that a reply counts in its overall `null_voxels`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Fields(NamedTuple):
    field: NDArray[np.float32]
    baseline_field: NDArray[np.float32]
    mask: NDArray[np.bool_]


def null_images(summary: Mapping[str, Any], fields: Fields) -> dict[str, NDArray[np.bool_]]:
    """`nulls` and `baseline_nulls`. Neither with a target map, whose nulls the fields alone do not give."""
    from scanside.shim.metrics import (
        NULL_FRACTION,
        null_mask,
    )  # It loads numba, which a client does not need.

    if "target_map" in summary["input"]["parts"]:
        return {}

    def nulls(image: NDArray[Any], metrics: str) -> NDArray[np.bool_]:
        low = fields.mask & (image < NULL_FRACTION * summary[metrics]["mean_field"])
        return null_mask(np.atleast_3d(low)).reshape(low.shape)

    return {
        "nulls": nulls(fields.field, "overall"),
        "baseline_nulls": nulls(fields.baseline_field, "overall_baseline"),
    }


def eroded(region: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The voxels of a plane whose four neighbours are in the region too."""
    padded = np.pad(region, 1)
    return region & padded[2:, 1:-1] & padded[:-2, 1:-1] & padded[1:-1, 2:] & padded[1:-1, :-2]
