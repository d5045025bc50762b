"""Complex images from magnitude with phase, or from real with imaginary."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import IncompleteError, InputError
from scanside.formats.arrays.lazy import LazyArray
from scanside.formats.limits import Reading
from scanside.formats.parts.image_types import IMAGINARY, MAGNITUDE, PHASE, REAL
from scanside.formats.parts.lazy_images import LazyImages
from scanside.runtime.run import Run

# Half a turn in the units that scanners store: rad, degrees, Siemens' 12 and 13 bits, mrad.
_HALF_TURNS = (math.pi, 180.0, 2048.0, 4096.0, 1000 * math.pi)
# A phase that fills one of these was most likely scaled to it, and is not in radians.
_NORMALISED_RANGES = ((0, 1), (-1, 1), (-0.5, 0.5))
# Filters and coil combination keep a scanner's magnitudes from being exactly those of its other two parts.
_MAGNITUDE_MISMATCH = 0.3
_SAMPLED_VOXELS = 20_000


def half_turn_of_rescale(intercept: float) -> float | None:
    """A phase image's rescale starts at minus half a turn, which gives its unit."""
    return next((half for half in _HALF_TURNS if math.isclose(-intercept, half, rel_tol=2e-3)), None)


def combined(
    part: str, stacks: Mapping[str, LazyImages], half_turn: float | None, reading: Reading
) -> LazyImages:
    """The fullest signal that the components give. `half_turn` is π in the phase's unit, if known.

    The scanner's own magnitudes are always kept. Beside them, real and imaginary images give only the phase.
    """
    choices = ((MAGNITUDE, PHASE), (MAGNITUDE, REAL, IMAGINARY), (REAL, IMAGINARY), (MAGNITUDE,))
    names = next((names for names in choices if set(names) <= stacks.keys()), None)
    if names is None:
        raise IncompleteError(
            f"{part}: holds only {' and '.join(stacks)} images. Send magnitude, magnitude with phase, "
            "or real with imaginary."
        )
    first = stacks[names[0]]
    if len(names) == 1:
        return first
    for name in names:
        if first.shape != stacks[name].shape or not first.grid.matches(stacks[name].grid):
            raise IncompleteError(
                f"{part}: the {names[0]} images, {first.shape}, and the {name} images, {stacks[name].shape}, "
                "differ in number or position. Send both in full."
            )
        if stacks[name].dtype.kind == "c":
            raise InputError(f"{part}: a {name} image is itself complex. Send the complex one alone.")
    reading.count_array(part, 0, math.prod(first.shape) * 8)

    def load(run: Run) -> NDArray[Any]:
        loaded = {name: stacks[name].load(run) for name in names}
        to_radians = (
            math.pi / (half_turn or _half_turn_of_values(part, loaded[PHASE])) if PHASE in names else 1
        )
        values = np.empty(first.shape, np.complex64, order="F")

        def fill(index: int) -> None:
            _join({name: array[..., index] for name, array in loaded.items()}, to_radians, values[..., index])

        run.map(fill, range(first.count))
        return values

    return replace(first, dtype=np.dtype(np.complex64), load=load)


def from_volumes(part: str, array: LazyArray) -> LazyArray:
    """One complex `(x, y, z)` image, from a last axis that holds magnitude, real and imaginary volumes.

    No header says which is which, so loading finds the magnitude: it is never negative, and is close to that
    of two of the others. Those are taken as real and imaginary, in their order.
    """

    def load() -> NDArray[np.complex64]:
        volumes = array.load()
        flat = volumes.reshape(-1, array.shape[3], order="F")
        sample = np.nan_to_num(flat[:: len(flat) // _SAMPLED_VOXELS | 1].T.astype(np.float64))
        orders = [order for order in itertools.permutations(range(len(sample)), 3) if order[1] < order[2]]
        errors = {
            (m, r, i): np.linalg.norm(np.hypot(sample[r], sample[i]) - sample[m]) / np.linalg.norm(sample[m])
            for m, r, i in orders
            if sample[m].min() >= 0 < sample[m].max()
        }
        best = min(errors, key=errors.__getitem__, default=None)
        if best is None or errors[best] > _MAGNITUDE_MISMATCH:
            raise InputError(
                f"{part}: each file has one time but {len(sample)} volumes, which are not magnitude, real "
                "and imaginary. Send one volume per time, or give one time per volume."
            )
        values = np.empty(array.shape[:3], np.complex64, order="F")
        _join(
            {name: volumes[..., n] for name, n in zip((MAGNITUDE, REAL, IMAGINARY), best, strict=True)},
            1,
            values,
        )
        return values

    return LazyArray(array.shape[:3], np.dtype(np.complex64), load)


@np.errstate(all="ignore")
def _join(components: Mapping[str, NDArray[Any]], to_radians: float, image: NDArray[np.complex64]) -> None:
    """Writes the complex values into `image`."""
    if MAGNITUDE not in components:
        image.real, image.imag = components[REAL], components[IMAGINARY]
        return
    if PHASE in components:
        angle = np.multiply(components[PHASE], to_radians, dtype=np.float32)
    else:
        angle = np.arctan2(components[IMAGINARY], components[REAL], dtype=np.float32)
    np.multiply(components[MAGNITUDE], np.cos(angle), out=image.real)
    np.multiply(components[MAGNITUDE], np.sin(angle, out=angle), out=image.imag)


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
