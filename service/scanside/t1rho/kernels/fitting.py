"""The programs that take a voxel from its raw signal to its least-squares minimum."""

import math
from typing import Any

from scanside.t1rho.kernels.algebra import TINY, inverse_diagonal
from scanside.t1rho.kernels.language import (
    at_least,
    clip,
    dot,
    log,
    over_rows,
    read,
    repeat,
    sqrt,
    where,
    write,
)
from scanside.t1rho.kernels.residuals import Point, Voxel
from scanside.t1rho.kernels.step import RUNNING, Limits, advance, begin, blank_search
from scanside.t1rho.models import SignalModel

SCALE_ROWS = range(5)
PEAK, ENERGY, NOISE_SHARE, COSINE, SINE = SCALE_ROWS
"""The rows of a tile's `scales`. The noise's share is of its variance: under 1 where voxels were pooled."""

# A time is loose when its standard error is this share of its bounds' span, both as logarithms.
LOOSE = 0.6
CLEARLY_BETTER = 2e-3
# A prior of this weight holds a parameter to its last bit.
IMMOVABLE = 1e14
# Keeps the noise's variance, in units of a voxel's peak, a normal float32 with room for arithmetic.
RELATIVE_NOISE = (1e-8, 1e4)

_LARGEST = 1e37
# Costs: as a share of the signal's energy, and in units of its peak.
_MOSTLY_NOISE, _USUAL_COST = 0.02, 1e-4
_FAINTEST_FOR_START = 0.02
_SLOWEST_START_PER_MS = 1e-6


def normalise(scales: Any, parts: tuple[Any, ...]) -> None:
    """Divides the signal by its peak, and turns a complex one so that it is mostly real and positive.

    A voxel with a non-finite value gets a NaN peak and a signal of zeros.
    """

    def widen(time: Any, so_far: Any) -> Any:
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

    def rescale(time: Any, energy: Any) -> Any:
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


def _direction(parts: tuple[Any, ...], factor: Any) -> tuple[Any, Any, Any]:
    """The cosine and sine of the bright points' phase, and the largest modulus."""

    def add(time: Any, so_far: Any) -> Any:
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


def log_linear_start(start: Any, signal: Any, tsl_ms: Any, *, model: SignalModel) -> None:
    """From the line through the signal's logarithm, weighted by the squared signal."""

    def add(time: Any, sums: Any) -> Any:
        value = at_least(signal[time], _FAINTEST_FOR_START)
        weight, delay, height = value * value, tsl_ms[time] - tsl_ms[0], log(value)
        terms = (1.0, delay, height, delay * delay, delay * height)
        return tuple(so_far + weight * term for so_far, term in zip(sums, terms, strict=True))

    weight, delay, height, square, product = over_rows(signal, add, (0.0,) * 5)
    rate = (delay * height - weight * product) / at_least(weight * square - delay * delay, TINY)
    write(start, model.like_mono(-log(at_least(rate, _SLOWEST_START_PER_MS))))


def looseness(found: Any, state: Any, *, model: SignalModel, parts: int) -> None:
    """Each parameter's variance, going by the voxel's own residual; 0 where the signal is mostly noise."""
    best = read(state, blank_search(model, parts)).best
    explained = dot(best.point.amplitudes, best.point.amplitudes) * best.decay_energy
    variance = where(best.cost < _MOSTLY_NOISE * explained, at_least(best.cost, _USUAL_COST), 0.0)
    write(found, tuple(variance * entry for entry in inverse_diagonal(best.curvature)))


def descend(
    state: Any,
    start: Any,
    parts: tuple[Any, ...],
    floor: tuple[Any, ...],
    prior: tuple[Any, ...],
    times: tuple[Any, Any],
    settings: Any,
    *,
    model: SignalModel,
) -> None:
    """Iterates from `start`, or goes on from `state`, which holds a `Search`.

    `floor` is empty, or holds an array of the noise's variance and a first amplitude. `prior` is empty, or
    holds an array of centres and one of weights. `settings` holds the `Limits`, whether to use `start`, and
    the share of voxels that may be left unfinished.
    """
    vector = (0.0,) * len(model.parameters)
    limits, fresh, leave = read(settings, (Limits(vector, vector, 0.0), 0.0, 0.0))
    voxel = Voxel(
        parts,
        *times,
        floor[0][0] if floor else None,
        (read(prior[0], vector), read(prior[1], vector)) if prior else None,
    )
    parameters = tuple(map(clip, read(start, vector), limits.low, limits.high))
    first = begin(Point((floor[0][1],) if floor else (1.0, 0.0)[: len(parts)], parameters))

    def iterate(search: Any) -> Any:
        search = advance(model, voxel, limits, search)
        return search, search.outcome <= RUNNING

    write(state, repeat(iterate, where(fresh > 0, first, read(state, first)), leave))
