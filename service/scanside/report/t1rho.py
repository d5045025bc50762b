"""A T1ρ fit's figure and report."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from scanside.report.colours import FIELD, LAYER, OTHER, REGIONS, TIMES, Scale
from scanside.report.orientation import orientation
from scanside.report.pictures import (
    Outline,
    Picture,
    Strip,
    anatomy,
    brightness,
    outline,
    paint,
    shown_slices,
)
from scanside.t1rho.map_names import fitted_maps, main_first, title_of
from scanside.t1rho.noise.wording import about_noise
from scanside.t1rho.status import Status
from scanside.volume import Affine, spread_over
from scanside.wording import about_pooling, region_title

if TYPE_CHECKING:
    from matplotlib.figure import Figure, SubFigure

Maps = Mapping[str, NDArray[Any]]
Summary = Mapping[str, Any]

_MOST_SLICES = 3
_MOST_OUTLINED, _MOST_DECAYS = 64, 24
_WINDOW_PERCENTILE = 95
# Fluid and marrow lie far above cartilage, and would leave it few colours.
_MOST_MEDIANS = 2.5
_MOTION_COLOURS = {"corrected": "#c2571a", "still": "#7d8b99", "reference": "#7d8b99"}
_MARGIN_SHARE = 0.05
_UNTRUSTED = ("undetermined", "misaligned")
_LEFT_OUT_STATUSES = ("not_fitted", "failed", "undetermined", "misfit", "misaligned")
_LEFT_OUT_FIELDS = {"time_on_bound": "On a bound", "outside_valid_ms": "Out of range", "outliers": "Outliers"}


def figure(summary: Summary, maps: Maps, images: NDArray[Any] | None, affine: Affine | None) -> Figure:
    """The regions, and each fitted map, over the anatomy in up to three slices, with the warnings below.

    `maps` also holds any `regions` and `layers`.
    """
    from scanside.report.figures import Panel, draw

    names = "; ".join(
        region_title(each) for each in summary["regions"] if each.get("name") and not each["layer"]
    )
    notes = [
        about_pooling(summary),
        _legend(summary, maps),
        names,
        *(f"Warning: {warning}" for warning in summary["warnings"]),
    ]
    panels = [Panel(1.7, partial(_draw_motion, summary["motion"]))] if summary["motion"]["images"] else []
    return draw(_strips(summary, maps, images, affine), notes, panels)


def html(summary: Summary, maps: Maps, images: NDArray[Any] | None, affine: Affine | None) -> str:
    """The report as one self-contained page: the same pictures, the regions, statuses and motion."""
    from scanside.report.decays import decay_of
    from scanside.report.pages import render

    return render(
        "t1rho",
        summary=summary,
        strips=_strips(summary, maps, images, affine),
        legend=_legend(summary, maps),
        pooled=about_pooling(summary),
        noise=about_noise(summary),
        title_of=title_of,
        colour_of=_colour_of,
        shown_maps=fitted_maps(maps),
        left_out=_left_out(summary["regions"]),
        decays=[
            decay for region in summary["regions"][:_MOST_DECAYS] if (decay := decay_of(region, summary))
        ],
    )


def _colour_of(label: int) -> str:
    return REGIONS[(label - 1) % len(REGIONS)]


def _left_out(regions: Sequence[Summary]) -> dict[str, list[int]]:
    """By each reason that applies to any, the voxels of each region that its statistics do not count."""
    columns = {
        name.replace("_", " ").capitalize(): [region["status_counts"].get(name, 0) for region in regions]
        for name in _LEFT_OUT_STATUSES
    }
    columns |= {
        title: [region.get(name, 0) for region in regions] for name, title in _LEFT_OUT_FIELDS.items()
    }
    return {title: counts for title, counts in columns.items() if any(counts)}


def _legend(summary: Summary, maps: Maps) -> str:
    other = " So are those whose model has no such map." if summary["options"]["model"] == "auto" else ""
    layers = " Deep layers are outlined in green." if "layers" in maps else ""
    grey = "Voxels that were not fitted, or are undetermined or misaligned, are grey."
    return f"{grey}{other}{layers} Slices count from 0."


def _strips(summary: Summary, maps: Maps, images: NDArray[Any] | None, affine: Affine | None) -> list[Strip]:
    volumes = {name: np.atleast_3d(values) for name, values in maps.items()}
    status, labels = volumes["status"], volumes.get("regions")
    slices = (
        shown_slices(status != Status.NOT_FITTED.value, _MOST_SLICES)
        if labels is None
        else _slices_with(labels)
    )
    planes = {
        name: [np.ascontiguousarray(volume[..., z]) for z in slices] for name, volume in volumes.items()
    }
    view = orientation(affine, summary["input"]["voxel_mm"])
    brightest = np.argmin(np.add(summary["tsl_ms"], summary.get("t2_prep_ms") or 0))
    background = volumes["amplitude"] if images is None else np.atleast_3d(images[..., brightest])
    backdrops = [brightness(background[..., z]) for z in slices]
    untrusted = [each.value for each in Status if each.name.lower() in _UNTRUSTED]
    shown = [~np.isin(plane, untrusted) for plane in planes["status"]]
    captions, whole = [f"Slice {z}" for z in slices], np.s_[:, :]

    def outlines(index: int, box: tuple[slice, slice]) -> list[Outline]:
        if labels is None:
            return []
        plane = planes["regions"][index][box]
        lines = outline(planes["layers"][index][box] == 1, view, LAYER) if "layers" in planes else []
        for label in np.unique(plane[plane > 0])[:_MOST_OUTLINED].tolist():
            lines += outline(plane == label, view, _colour_of(label), str(label))
        return lines

    def strip(name: str) -> Strip:
        values = np.concatenate([plane[seen] for plane, seen in zip(planes[name], shown, strict=True)])
        scale = _scale(name, values, summary["bounds"].get(name))
        pictures = [
            Picture(captions[at], paint(plane, shown[at], scale, view, backdrop=backdrops[at]), lines[at])
            for at, plane in enumerate(planes[name])
        ]
        return Strip(title_of(name), scale, view, pictures)

    lines = [outlines(at, whole) for at in range(len(slices))]
    strips = [strip(name) for name in main_first(fitted_maps(maps))]
    if labels is not None:
        box = _around(np.any(planes["regions"], axis=0))
        pictures = [
            Picture(captions[at], anatomy(backdrops[at][box], view), outlines(at, box))
            for at in range(len(slices))
        ]
        strips.append(Strip("Regions on the anatomy", None, view, pictures))
    return strips


def _slices_with(labels: NDArray[Any]) -> list[int]:
    """Slices that show every region, as far as so few can; then others that are spread over the regions."""
    counts = [
        dict(zip(*np.unique(plane[plane > 0], return_counts=True), strict=True))
        for plane in np.moveaxis(labels, 2, 0)
    ]
    totals = sum(map(Counter, counts), Counter[int]())
    chosen: list[int] = []
    while totals and len(chosen) < _MOST_SLICES:
        # The slice with most of the regions that are still unseen, and then with the largest shares of them.
        scores = [
            sum(1 + found[label] / totals[label] for label in found.keys() & totals.keys())
            for found in counts
        ]
        chosen.append(int(np.argmax(scores)))
        for label in counts[chosen[-1]]:
            del totals[label]
    occupied = [z for z, found in enumerate(counts) if found]
    for z in spread_over(occupied, min(_MOST_SLICES, len(occupied))):
        if len(chosen) < _MOST_SLICES and z not in chosen:
            chosen.append(z)
    return sorted(chosen)


def _around(region: NDArray[np.bool_]) -> tuple[slice, slice]:
    """A box with a margin, so that thin cartilage is large enough to judge."""
    margin = max(round(_MARGIN_SHARE * max(region.shape)), 2)
    across, down = (slice(max(at.min() - margin, 0), at.max() + 1 + margin) for at in np.nonzero(region))
    return across, down


def _scale(name: str, values: NDArray[np.float32], bounds: list[float] | None) -> Scale:
    if bounds and not name.endswith("_ms"):
        return Scale(OTHER, min(bounds[0], 0), max(bounds[1], 1), title_of(name))
    sample = np.abs(values[np.isfinite(values)][:: 1 + values.size // 20_000])
    median, high = np.percentile(sample, (50, _WINDOW_PERCENTILE)).tolist() if sample.size else (0, 0)
    high = (min(high, _MOST_MEDIANS * median) if bounds else high) or 100.0
    step = 10.0 ** math.floor(math.log10(high / 2))
    high = step * math.ceil(high / step)
    # A map that is derived from others may have either sign.
    return Scale(TIMES, 0, high, title_of(name)) if bounds else Scale(FIELD, -high, high, title_of(name))


def _draw_motion(motion: Summary, row: SubFigure) -> None:
    axes = row.subplots()
    images = motion["images"]
    bars = axes.bar(
        range(len(images)),
        [image["displacement"] or 0 for image in images],
        width=0.5,
        color=[_MOTION_COLOURS.get(image["state"], "none") for image in images],
        tick_label=[f"{image['tsl_ms']:g}" for image in images],
    )
    axes.bar_label(bars, [image["state"] for image in images], fontsize=7)
    axes.set(xlabel="Spin-lock time (ms)", ylabel=f"Motion ({motion['unit']})")
    axes.set_ylim(0, max(1.0, 1.3 * axes.get_ylim()[1]))
    axes.spines[["top", "right"]].set_visible(False)
