"""A shim's figure and report."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from scanside.report.colours import FIELD, Scale
from scanside.report.orientation import orientation
from scanside.report.pictures import Picture, Strip, brightness, outline, paint, shown_slices
from scanside.shim import wording
from scanside.volume import Affine

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Fields = Mapping[str, NDArray[Any]]
"""`field`, `baseline_field` and `mask`, and where they are known `nulls` and `baseline_nulls`."""

_MOST_SLICES = 4
_REGION_COLOUR = "#ffffff"


def figure(summary: Mapping[str, Any], fields: Fields, affine: Affine | None) -> Figure:
    """Draws the baseline's field and the shims', on one scale."""
    from scanside.report.figures import draw

    notes = [_legend(fields), *(f"Warning: {warning}" for warning in summary["warnings"])]
    return draw(_strips(summary, fields, affine), notes)


def html(
    summary: Mapping[str, Any], fields: Fields, affine: Affine | None, digits: list[list[str]], scale: str
) -> str:
    """Returns the report. `digits` and `scale` are those of the `text` format."""
    from scanside.report.pages import render

    strips = _strips(summary, fields, affine)
    return render(
        "shim",
        summary=summary,
        strips=strips,
        wording=wording,
        legend=_legend(fields),
        digits=digits,
        scale=scale,
    )


def _legend(fields: Fields) -> str:
    marks = "are outlined in yellow" if "nulls" in fields else "are not marked"
    return (
        "The middle of the scale is the target. Outside the region, grey is the baseline's field. "
        f"Nulls {marks}. Slices count from 0."
    )


def _strips(summary: Mapping[str, Any], fields: Fields, affine: Affine | None) -> list[Strip]:
    fields = {name: np.atleast_3d(image) for name, image in fields.items()}
    mask = fields["mask"]
    slices = shown_slices(mask, _MOST_SLICES)
    view = orientation(affine, summary["input"]["voxel_mm"])
    unit = summary["field_unit"] or "the maps' unit"
    scale = Scale(FIELD, 0, 2 * summary["target"], f"|B1+| ({unit})")

    backdrops = {z: brightness(fields["baseline_field"][..., z]) for z in slices}
    name = "Supplied weights" if summary["method"] == "supplied" else "Shimmed"

    def strip(name: str, image: NDArray[Any], null: NDArray[np.bool_] | None, metrics: Any) -> Strip:
        pictures = []
        for z in slices:
            inside = mask[..., z]
            marked = None if null is None else _outline(null[..., z])
            picture = paint(image[..., z], inside, scale, view, backdrop=backdrops[z], marked=marked)
            pictures.append(Picture(f"Slice {z}", picture, outline(inside, view, _REGION_COLOUR)))
        title = f"{name}: CoV {metrics['cov']:.3f}, {metrics['null_voxels']:,} null voxels"
        return Strip(title, scale, view, pictures)

    return [
        strip(
            "Baseline", fields["baseline_field"], fields.get("baseline_nulls"), summary["overall_baseline"]
        ),
        strip(name, fields["field"], fields.get("nulls"), summary["overall"]),
    ]


def _outline(region: NDArray[np.bool_]) -> NDArray[np.bool_]:
    padded = np.pad(region, 1)
    return region & ~(padded[2:, 1:-1] & padded[:-2, 1:-1] & padded[1:-1, 2:] & padded[1:-1, :-2])
