"""Slices as pictures, which the figures and the HTML report share.

They have a palette, because that makes a PNG three times as quick to write.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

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


@dataclass(frozen=True)
class Picture:
    """One slice, upright and in colour."""

    caption: str
    image: Image.Image


@dataclass(frozen=True)
class Strip:
    """Pictures in a row, on one scale."""

    title: str
    scale: Scale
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
