"""Complex images from magnitude with phase, or from real with imaginary."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import IncompleteError, InputError
from scanside.formats.limits import Reading
from scanside.formats.parts.lazy_images import LazyImages
from scanside.runtime.run import Run

MAGNITUDE, PHASE, REAL, IMAGINARY = "magnitude", "phase", "real", "imaginary"

_WORDS = {
    **dict.fromkeys(("M", "MAG", "MAGNITUDE"), MAGNITUDE),
    **dict.fromkeys(("P", "PH", "PHASE", "PHASE MAP"), PHASE),
    **dict.fromkeys(("R", "REAL"), REAL),
    **dict.fromkeys(("I", "IMAG", "IMAGINARY"), IMAGINARY),
}
# Half a turn in the units that scanners store: rad, degrees, Siemens' 12 and 13 bits, mrad.
_HALF_TURNS = (math.pi, 180.0, 2048.0, 4096.0, 1000 * math.pi)
# A phase that fills one of these was most likely scaled to it, and is not in radians.
_NORMALISED_RANGES = ((0, 1), (-1, 1), (-0.5, 0.5))


def component_in(words: Iterable[str]) -> str | None:
    """What the words of an `ImageType`, or of a file's name, say the image is."""
    return next((_WORDS[word.upper()] for word in words if word.upper() in _WORDS), None)


def half_turn_of_rescale(intercept: float) -> float | None:
    """A phase image's rescale starts at minus half a turn, which gives its unit."""
    return next((half for half in _HALF_TURNS if math.isclose(-intercept, half, rel_tol=2e-3)), None)


def combined(
    part: str, stacks: Mapping[str, LazyImages], half_turn: float | None, reading: Reading
) -> LazyImages:
    """The fullest signal that the components give. `half_turn` is π in the phase's unit, if known."""
    pair = next(
        (pair for pair in ((REAL, IMAGINARY), (MAGNITUDE, PHASE)) if set(pair) <= stacks.keys()), None
    )
    if pair is None:
        if MAGNITUDE in stacks:
            return stacks[MAGNITUDE]
        raise IncompleteError(
            f"{part}: holds only {' and '.join(stacks)} images. Send magnitude, magnitude with phase, "
            "or real with imaginary."
        )
    first, second = stacks[pair[0]], stacks[pair[1]]
    if first.shape != second.shape or not first.grid.matches(second.grid):
        raise IncompleteError(
            f"{part}: the {pair[0]} images, {first.shape}, and the {pair[1]} images, {second.shape}, differ "
            "in number or position. Send both in full."
        )
    if "c" in (first.dtype.kind, second.dtype.kind):
        raise InputError(
            f"{part}: a {pair[0]} or {pair[1]} image is itself complex. Send the complex one alone."
        )
    reading.count_array(part, 0, math.prod(first.shape) * 8)

    def load(run: Run) -> NDArray[Any]:
        left, right = first.load(run), second.load(run)
        to_radians = math.pi / (half_turn or _half_turn_of_values(part, right)) if pair[1] == PHASE else 0.0
        values = np.empty(first.shape, np.complex64, order="F")

        def fill(index: int) -> None:
            image, one, other = values[..., index], left[..., index], right[..., index]
            with np.errstate(all="ignore"):
                if pair[1] == PHASE:
                    angle = np.multiply(other, to_radians, dtype=np.float32)
                    np.multiply(one, np.cos(angle), out=image.real)
                    np.multiply(one, np.sin(angle, out=angle), out=image.imag)
                else:
                    image.real, image.imag = one, other

        run.map(fill, range(first.count))
        return values

    return replace(first, dtype=np.dtype(np.complex64), load=load)


def _half_turn_of_values(part: str, phase: NDArray[Any]) -> float:
    low, high = float(np.fmin.reduce(phase, axis=None)), float(np.fmax.reduce(phase, axis=None))
    normalised = any(np.allclose((low, high), ends, 0, 0.02 * np.ptp(ends)) for ends in _NORMALISED_RANGES)
    if -1.01 * math.pi <= low <= high <= 2.01 * math.pi and phase.dtype.kind == "f" and not normalised:
        return math.pi
    for half in _HALF_TURNS:
        starts_right = min(abs(low), abs(low + half)) < 0.04 * half
        if starts_right and math.isclose(high - low, 2 * half, rel_tol=0.02):
            return half
    raise InputError(
        f"{part}: the phase runs from {low:g} to {high:g}, and no header gives its unit. "
        "Send it in radians, or send complex images or the magnitude alone."
    )
