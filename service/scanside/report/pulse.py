"""A pulse's figure and report."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.report.colours import FIELD, Scale
from scanside.report.orientation import orientation
from scanside.report.pictures import Picture, Strip, paint, shown_slices
from scanside.shim import wording
from scanside.wording import join_ranges

if TYPE_CHECKING:
    from matplotlib.figure import Figure, SubFigure

Arrays = Mapping[str, NDArray[Any]]
"""Those of a result's `npz`."""

_MOST_SLICES = 4
_WAVEFORM_INCHES = 4.2
_LINE_COLOURS = ("#1f6fb2", "#c2571a", "#2e8b57", "#b0306a", "#6a51a3", "#8c6d1f", "#158f9c", "#555555")
_LEGEND = (
    "The middle of the scale is the target. The baseline is the default shim as one sub-pulse. Waveforms are "
    "about the region's centre; files add the offsets from the isocentre. Slices count from 0."
)


class Chart(NamedTuple):
    """Lines against time."""

    label: str
    names: list[str]
    values: NDArray[np.float64]
    """`(samples, lines)`, and NaN where there is nothing to draw."""

    def steps(self) -> list[tuple[str, str, str]]:
        """Returns each line's name, colour and SVG path, in samples across and from 0 to 1 down."""
        low, high = self.span
        heights = (high - self.values.T) / (high - low)
        return [
            (name, _LINE_COLOURS[index % len(_LINE_COLOURS)], _path(line))
            for index, (name, line) in enumerate(zip(self.names, heights, strict=True))
        ]

    @property
    def span(self) -> tuple[float, float]:
        """The axis's ends, which take in 0."""
        low, high = (float(end(self.values, initial=0)) for end in (np.nanmin, np.nanmax))
        return (low, high) if high > low else (-1.0, 1.0)


def figure(summary: Mapping[str, Any], arrays: Arrays) -> Figure:
    """Draws the flip angles before and after on one scale, and the middle pulse's waveforms."""
    from scanside.report.figures import Panel, draw

    notes = [_LEGEND, *(f"Warning: {warning}" for warning in summary["warnings"])]
    waveforms = Panel(_WAVEFORM_INCHES, partial(_draw_waveforms, *_waveforms(summary, arrays)))
    return draw(_strips(summary, arrays), notes, [waveforms])


def html(summary: Mapping[str, Any], arrays: Arrays) -> str:
    """Returns the report."""
    from scanside.report.pages import render

    title, length_ms, charts = _waveforms(summary, arrays)
    return render(
        "pulse",
        summary=summary,
        strips=_strips(summary, arrays),
        wording=wording,
        legend=_LEGEND,
        waveforms=title,
        length_ms=length_ms,
        charts=charts,
    )


def _strips(summary: Mapping[str, Any], arrays: Arrays) -> list[Strip]:
    mask, view = np.atleast_3d(arrays["mask"]), orientation(arrays["affine"], summary["input"]["voxel_mm"])
    scale = Scale(FIELD, 0, 2 * summary["options"]["flip_angle_deg"], "Flip angle (°)")

    def strip(name: str, image: NDArray[Any], metrics: Mapping[str, float]) -> Strip:
        pictures = [
            Picture(f"Slice {z}", paint(np.atleast_3d(image)[..., z], mask[..., z], scale, view))
            for z in shown_slices(mask, _MOST_SLICES)
        ]
        return Strip(f"{name}: NRMSE {metrics['nrmse']:.3f}", scale, view, pictures)

    return [
        strip("Baseline", arrays["baseline_flip_deg"], summary["overall_baseline"]),
        strip("Pulse", arrays["flip_deg"], summary["overall"]),
    ]


def _waveforms(summary: Mapping[str, Any], arrays: Arrays) -> tuple[str, float, list[Chart]]:
    """The middle pulse's title, length in ms and charts."""
    index = len(summary["pulses"]) // 2
    pulse = summary["pulses"][index]
    rf, gradient = (arrays[name][index, : pulse["samples"]] for name in ("rf_volts", "gradient_mt_m"))
    channels = [f"Ch {channel + 1}" for channel in range(rf.shape[1])]
    charts = [
        Chart("RF (V)", channels, np.abs(rf)),
        Chart("Phase (°)", channels, np.where(rf == 0, np.nan, np.angle(rf, deg=True))),
        Chart("Gradient (mT/m)", ["R", "A", "S"], gradient),
    ]
    slices = f"slice{'s' * (len(pulse['slices']) > 1)} {join_ranges(pulse['slices'], '–')}"
    return f"Waveforms for {slices}", 1e-3 * pulse["raster_us"] * len(rf), charts


def _draw_waveforms(title: str, length_ms: float, charts: list[Chart], row: SubFigure) -> None:
    row.suptitle(title, fontsize=11, fontweight="bold")
    places = row.subplots(len(charts), sharex=True)
    for axes, chart in zip(places, charts, strict=True):
        # As lines, since Matplotlib takes each corner of its `stairs` for a curve, and is slow to bound them.
        ends = np.linspace(0, length_ms, len(chart.values) + 1).repeat(2)[1:-1]
        for (name, colour, _), line in zip(chart.steps(), chart.values.T, strict=True):
            axes.plot(ends, line.repeat(2), color=colour, label=name, linewidth=1)
        axes.set_ylabel(chart.label, fontsize=9)
        axes.spines[["top", "right"]].set_visible(False)
    for axes, chart in ((places[0], charts[0]), (places[-1], charts[-1])):
        if len(chart.names) <= len(_LINE_COLOURS):
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), ncols=2, fontsize=7, frameon=False)
    places[-1].set_xlabel("Time (ms)")


def _path(heights: NDArray[np.float64]) -> str:
    """Each sample held for one unit, with a break at NaN."""
    heights = heights.round(3)
    starts = np.flatnonzero(np.diff(heights, prepend=np.nan) != 0)
    return "".join(
        f"{'M' if start == 0 or np.isnan(heights[start - 1]) else 'L'}{start} {heights[start]:g}H{end}"
        for start, end in zip(starts, [*starts[1:], len(heights)], strict=True)
        if not np.isnan(heights[start])
    )
