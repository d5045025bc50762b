"""A T1ρ fit's figure and report."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from scanside.report.colours import OTHER, TIMES, Scale
from scanside.report.orientation import orientation
from scanside.report.pictures import Picture, Strip, brightness, paint, shown_slices
from scanside.t1rho.map_names import title_of
from scanside.t1rho.status import Status
from scanside.volume import Affine

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Maps = Mapping[str, NDArray[Any]]

_MOST_SLICES = 3
_WINDOW_PERCENTILE = 95


def figure(
    summary: Mapping[str, Any], maps: Maps, images: NDArray[Any] | None, affine: Affine | None
) -> Figure:
    """Each fitted parameter over the anatomy, in up to three slices, with the warnings below."""
    from scanside.report.figures import draw

    notes = [_legend(summary), *(f"Warning: {warning}" for warning in summary["warnings"])]
    return draw(_strips(summary, maps, images, affine), notes, summary["motion"])


def html(summary: Mapping[str, Any], maps: Maps, images: NDArray[Any] | None, affine: Affine | None) -> str:
    """The report as one self-contained page: the same pictures, the regions, statuses and motion."""
    from scanside.report.pages import render

    strips = _strips(summary, maps, images, affine)
    return render("t1rho", summary, strips, legend=_legend(summary), title_of=title_of)


def _legend(summary: Mapping[str, Any]) -> str:
    other = " So are those whose model has no such map." if summary["options"]["model"] == "auto" else ""
    return f"Voxels that were not fitted, or are undetermined, are grey.{other} Slices count from 0."


def _strips(
    summary: Mapping[str, Any], maps: Maps, images: NDArray[Any] | None, affine: Affine | None
) -> list[Strip]:
    status = np.atleast_3d(maps["status"])
    slices = shown_slices(status != Status.NOT_FITTED.value, _MOST_SLICES)
    view = orientation(affine, summary["input"]["voxel_mm"])
    anatomy = maps["amplitude"] if images is None else images[..., np.argmin(summary["tsl_ms"])]
    backdrops = [brightness(np.atleast_3d(anatomy)[..., z]) for z in slices]
    shown = [status[..., z] != Status.UNDETERMINED.value for z in slices]

    def strip(name: str) -> Strip:
        planes = [np.ascontiguousarray(np.atleast_3d(maps[name])[..., z]) for z in slices]
        values = np.concatenate([plane[seen] for plane, seen in zip(planes, shown, strict=True)])
        scale = _scale(name, values, summary["bounds"][name])
        pictures = [
            Picture(f"Slice {z}", paint(plane, seen, scale, view, backdrop=backdrop))
            for z, plane, seen, backdrop in zip(slices, planes, shown, backdrops, strict=True)
        ]
        return Strip(title_of(name), scale, view, pictures)

    return [strip(name) for name in summary["bounds"]]


def _scale(name: str, values: NDArray[np.float32], bounds: list[float]) -> Scale:
    if not name.endswith("_ms"):
        return Scale(OTHER, min(bounds[0], 0), max(bounds[1], 1), title_of(name))
    sample = values[np.isfinite(values)][:: 1 + values.size // 20_000]
    high = float(np.percentile(sample, _WINDOW_PERCENTILE)) if sample.size else 100.0
    step = 10.0 ** math.floor(math.log10(high / 2))
    return Scale(TIMES, 0, step * math.ceil(high / step), title_of(name))
