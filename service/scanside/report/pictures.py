"""Slices as pictures, which the figures and the HTML report share.

They have a palette, because that makes a PNG three times as quick to write.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from scanside.report.colours import Scale, table
from scanside.report.orientation import Orientation
from scanside.volume import spread_over

_GREYS, _COLOURS = 63, 192
_MARK = _GREYS + _COLOURS
_MARK_RGB = (255, 221, 0)
# Grey stays dark, so that it is never taken for the pale end of a scale.
_BRIGHTEST_GREY = 150
_WHITE_PERCENTILE = 99.5
_MOST_SEGMENTS = 20_000


class Outline(NamedTuple):
    """A line along the edges of a picture's pixels, where pixel `(0, 0)` spans 0 to 1."""

    colour: str
    segments: NDArray[np.intp]
    """`(count, 2 ends, 2)`, as across and down."""
    tag: str = ""

    @property
    def tag_place(self) -> tuple[int, int]:
        """The leftmost point of the line, about halfway down it."""
        starts = self.segments[:, 0]
        across, down = starts[
            np.lexsort((starts[:, 0], np.abs(starts[:, 1] - int(np.median(starts[:, 1])))))[0]
        ]
        return int(across), int(down)


@dataclass(frozen=True)
class Picture:
    """One slice, upright and in colour."""

    caption: str
    image: Image.Image
    outlines: Sequence[Outline] = ()


@dataclass(frozen=True)
class Strip:
    """Pictures in a row, on one scale."""

    title: str
    scale: Scale | None
    """None for anatomy alone."""
    orientation: Orientation
    pictures: list[Picture]


def paint(
    values: NDArray[Any],
    shown: NDArray[np.bool_],
    scale: Scale,
    view: Orientation,
    *,
    backdrop: NDArray[Any] | None = None,
    marked: NDArray[np.bool_] | None = None,
) -> Image.Image:
    """`values` in colour where `shown`, over a `backdrop` from 0 to 1 in grey. All are `(x, y)`."""
    colour = _GREYS + _levels((values - scale.low) / (scale.high - scale.low), _COLOURS)
    grey = np.uint8(0) if backdrop is None else _levels(backdrop, _GREYS)
    indices = np.where(shown & np.isfinite(values), colour, grey)
    if marked is not None:
        indices[marked] = _MARK
    image = Image.fromarray(np.ascontiguousarray(view.upright(indices)))
    image.putpalette(_palette(scale.colours))
    return image


def anatomy(plane: NDArray[np.float32], view: Orientation) -> Image.Image:
    """An `(x, y)` slice from `brightness`, in the full range of greys."""
    return Image.fromarray(np.ascontiguousarray(view.upright(_levels(plane, 256))))


def outline(region: NDArray[np.bool_], view: Orientation, colour: str, tag: str = "") -> list[Outline]:
    """The border of an `(x, y)` region. Nothing where it is empty, or too ragged for a line to help."""
    padded = np.pad(view.upright(region), 1)
    tops = np.argwhere(padded[1:, 1:-1] != padded[:-1, 1:-1])[:, None, ::-1] + np.array([[0, 0], [1, 0]])
    sides = np.argwhere(padded[1:-1, 1:] != padded[1:-1, :-1])[:, None, ::-1] + np.array([[0, 0], [0, 1]])
    segments = np.concatenate([tops, sides])
    return [Outline(colour, segments, tag)] if 0 < len(segments) <= _MOST_SEGMENTS else []


def brightness(plane: NDArray[Any]) -> NDArray[np.float32]:
    """A slice of anatomy from 0 to about 1."""
    magnitude = np.nan_to_num(np.abs(plane).astype(np.float32), posinf=0)
    sample = magnitude.ravel()[:: 1 + magnitude.size // 10_000]
    return np.asarray(magnitude / (np.percentile(sample, _WHITE_PERCENTILE) or 1), np.float32)


def shown_slices(occupied: NDArray[np.bool_], most: int) -> list[int]:
    """Evenly spaced among those that an `(x, y, z)` mask has voxels in, or else among all."""
    slices = np.flatnonzero(occupied.any(axis=(0, 1))).tolist() or range(occupied.shape[2])
    return spread_over(slices, min(most, len(slices)))


def _levels(fractions: NDArray[Any], count: int) -> NDArray[np.uint8]:
    levels: NDArray[np.uint8] = np.fmin(np.fmax(fractions * count, 0), count - 1).astype(np.uint8)
    return levels


@cache
def _palette(colours: str) -> bytes:
    greys = np.linspace((0, 0, 0), [_BRIGHTEST_GREY] * 3, _GREYS)
    chosen = table(colours)[np.linspace(0, 255, _COLOURS).round().astype(int)]
    return np.vstack([greys, chosen, _MARK_RGB]).astype(np.uint8).tobytes()
