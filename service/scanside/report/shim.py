"""A shim's figure and report."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from scanside.report.colours import FIELD, Scale
from scanside.report.nulls import Fields, eroded, null_images
from scanside.report.orientation import orientation
from scanside.report.pictures import Picture, Strip, paint, shown_slices
from scanside.volume import Affine

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_SLICES = 4


def figure(summary: Mapping[str, Any], fields: Fields, affine: Affine | None) -> Figure:
    from scanside.report.figures import draw

    notes = [_legend(summary), *(f"Warning: {warning}" for warning in summary["warnings"])]
    return draw(_strips(summary, fields, affine), notes)


def html(
    summary: Mapping[str, Any], fields: Fields, affine: Affine | None, digits: list[list[str]], scale: str
) -> str:
    """`digits` and `scale` are those of the `text` format, which hold the limits as they are printed."""
    from scanside.report.pages import render

    strips = _strips(summary, fields, affine)
    return render("shim", summary, strips, legend=_legend(summary), digits=digits, scale=scale)


def _legend(summary: Mapping[str, Any]) -> str:
    marks = "are not marked" if "target_map" in summary["input"]["parts"] else "are outlined in yellow"
    return f"The middle of the scale is the target. Nulls {marks}. Slices count from 0."


def _strips(summary: Mapping[str, Any], fields: Fields, affine: Affine | None) -> list[Strip]:
    field, baseline_field, mask = fields = Fields._make(map(np.atleast_3d, fields))
    nulls = null_images(summary, fields)
    slices = shown_slices(mask, _MOST_SLICES)
    view = orientation(affine, summary["input"]["voxel_mm"])
    unit = summary["field_unit"] or "the maps' unit"
    scale = Scale(FIELD, 0, 2 * summary["target"], f"|B1+| ({unit})")

    def strip(name: str, image: NDArray[Any], null: NDArray[np.bool_] | None, metrics: Any) -> Strip:
        pictures = []
        for z in slices:
            outline = None if null is None else null[..., z] & ~eroded(null[..., z])
            pictures.append(
                Picture(f"Slice {z}", paint(image[..., z], mask[..., z], scale, view, marked=outline))
            )
        title = f"{name}: CoV {metrics['cov']:.3f}, {metrics['null_voxels']:,} null voxels"
        return Strip(title, scale, view, pictures)

    return [
        strip("Baseline", baseline_field, nulls.get("baseline_nulls"), summary["overall_baseline"]),
        strip("Shimmed", field, nulls.get("nulls"), summary["overall"]),
    ]
