"""Brings each voxel's signal to a peak of 1, so that float32 serves images of any scale."""

import math

from scanside.runtime.simd.algebra import Vector
from scanside.runtime.simd.language import Number, Rows, at_least, clip, dot, over_rows, sqrt, where

SCALE_ROWS = range(6)
SIGMA, PEAK, ENERGY, NOISE_SHARE, COSINE, SINE = SCALE_ROWS
"""The rows of a tile's `scales`: the noise's σ and the signal's peak, in the images' unit; the summed squares
of the scaled signal; the share of the noise's variance that pooling has left; and the phase turned out."""

_LARGEST = 1e37
# Keeps the noise's variance, in units of a voxel's peak, a normal float32 with room for arithmetic.
_RELATIVE_NOISE = (1e-8, 1e4)


def relative_variance(sigma: Number, peak: Number) -> Number:
    """(σ / peak)²: the noise's variance in the unit of a scaled signal."""
    relative = clip(sigma / peak, *_RELATIVE_NOISE)
    return relative * relative


def normalise(scales: Rows, parts: tuple[Rows, ...]) -> None:
    """Divides the signal by its peak, and turns a complex one so that it is mostly real and positive.

    `parts` holds the real and any imaginary part, a row per image. Fills `scales`, but for `SIGMA`.
    A voxel with a non-finite value gets a NaN peak and a signal of zeros.
    """

    def widen(time: Number, so_far: Vector) -> Vector:
        peak, probe = so_far
        for part in parts:
            peak, probe = at_least(abs(part[time]), peak), probe + 0 * part[time]
        return peak, probe

    peak, probe = over_rows(parts[0], widen, (0.0, 0.0))
    finite = (probe < 1) & (peak < _LARGEST)
    usable = finite & (peak > 1 / _LARGEST)
    factor = 1 / peak
    if len(parts) == 2:
        cosine, sine, modulus = _direction(parts, factor)
        peak, factor = peak * modulus, factor / modulus
        scales[COSINE], scales[SINE] = cosine, sine

    def rescale(time: Number, energy: Number) -> Number:
        values = [part[time] * factor for part in parts]
        if len(parts) == 2:
            values = [dot(values, (cosine, sine)), dot(values, (-sine, cosine))]
        values = [where(usable, value, 0.0) for value in values]
        for part, value in zip(parts, values, strict=True):
            part[time] = value
        return energy + dot(values, values)

    scales[ENERGY] = over_rows(parts[0], rescale, 0.0)
    scales[NOISE_SHARE] = 1.0
    scales[PEAK] = where(usable, peak, where(finite, 0.0, math.nan))


def _direction(parts: tuple[Rows, ...], factor: Number) -> Vector:
    """The cosine and sine of the bright points' phase, and the largest modulus."""

    def add(time: Number, so_far: Vector) -> Vector:
        real, imaginary = (part[time] * factor for part in parts)
        power = real * real + imaginary * imaginary
        return so_far[0] + power * real, so_far[1] + power * imaginary, at_least(power, so_far[2])

    real, imaginary, power = over_rows(parts[0], add, (0.0, 0.0, 0.0))
    length = sqrt(real * real + imaginary * imaginary)
    return (
        where(length > 1e-9, real / length, 1.0),
        where(length > 1e-9, imaginary / length, 0.0),
        sqrt(power),
    )
