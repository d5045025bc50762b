"""Strips of pictures as a Matplotlib figure."""

import textwrap
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure, SubFigure
from matplotlib.patheffects import withStroke

from scanside.report.colours import table
from scanside.report.pictures import Strip

_PICTURE_INCHES = 2.7
_LEAST_WIDTH_INCHES = 6.5
_NOTE_LETTERS_PER_INCH = 15
_NOTE_LINE_INCHES = 0.16
_DARK_EDGE = withStroke(linewidth=2, foreground="black")
_SIDE_PLACES = ((0.04, 0.5), (0.96, 0.5), (0.5, 0.96), (0.5, 0.04))


class Panel(NamedTuple):
    """A row of the figure that is no strip, such as a chart."""

    inches: float
    """Its height."""
    draw: Callable[[SubFigure], None]


def draw(strips: Sequence[Strip], notes: Sequence[str], panels: Sequence[Panel] = ()) -> Figure:
    """Made without pyplot, so it needs no display and nothing keeps it alive. `panels` go below."""
    width = max(_PICTURE_INCHES * len(strips[0].pictures) + 1.1, _LEAST_WIDTH_INCHES)
    lines = [line for note in notes for line in textwrap.wrap(note, int(width * _NOTE_LETTERS_PER_INCH))]
    heights = [_PICTURE_INCHES * _aspect(strip) + 0.65 for strip in strips] + [
        panel.inches for panel in panels
    ]
    heights.append(_NOTE_LINE_INCHES * (len(lines) + 1))

    figure = Figure(figsize=(width, sum(heights)), layout="constrained")
    *rows, foot = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    for row, strip in zip(rows, strips, strict=False):
        row.suptitle(strip.title, fontsize=11, fontweight="bold")
        _draw_strip(list(row.subplots(1, len(strip.pictures), squeeze=False)[0]), strip)
    for row, panel in zip(rows[len(strips) :], panels, strict=True):
        panel.draw(row)
    foot.text(0.01, 0.5, "\n".join(lines), va="center", fontsize=8, parse_math=False)
    return figure


def _aspect(strip: Strip) -> float:
    image = strip.pictures[0].image
    return float(np.clip(strip.orientation.pixel_aspect * image.height / image.width, 0.4, 2))


def _draw_strip(places: list[Axes], strip: Strip) -> None:
    for axes, picture in zip(places, strip.pictures, strict=True):
        pixels = np.asarray(picture.image.convert("RGB"))
        axes.imshow(pixels, aspect=strip.orientation.pixel_aspect, interpolation="nearest")
        axes.set_title(picture.caption, fontsize=9)
        axes.set_axis_off()
        for letter, (x, y) in zip(strip.orientation.sides, _SIDE_PLACES, strict=False):
            axes.text(x, y, letter, transform=axes.transAxes, color="white", ha="center", va="center")
        for line in picture.outlines:  # Matplotlib puts a pixel's middle on whole numbers.
            axes.add_collection(
                LineCollection(list(line.segments - 0.5), colors=line.colour, linewidths=0.7), autolim=False
            )
            axes.text(*line.tag_place, line.tag, color=line.colour, fontsize=8, path_effects=[_DARK_EDGE])
    if (scale := strip.scale) is None:
        return
    colours = ScalarMappable(Normalize(scale.low, scale.high), ListedColormap(table(scale.colours) / 255))
    places[0].figure.colorbar(colours, ax=places, label=scale.label, pad=0.015, aspect=18)
