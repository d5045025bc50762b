"""One voxel's cost and normal equations: real, complex or Rician, with or without a prior.

The amplitude enters linearly, so it is projected out, and the solver steps in the other parameters alone.
A complex voxel has two amplitudes, one per part, which is the same as one amplitude and a phase.
"""

from typing import Any, NamedTuple

from scanside.t1rho.kernels.algebra import TINY, Triangle, Vector, triangle
from scanside.t1rho.kernels.language import at_least, dot, exp, over_rows, polynomial, sqrt, total
from scanside.t1rho.kernels.tracing import leaves, rebuilt
from scanside.t1rho.models import SignalModel
from scanside.t1rho.models.base import Number

# The share of a float32 sum that a difference of two such sums cannot resolve.
_ROUNDING = 3e-7
# (mean² − signal²) / σ² of a Rician magnitude, in u = 1 / (1 + signal² / 8σ²). The mean is off by 4e-5 σ.
_FLOOR_SERIES = (-0.863091, 2.10021, -0.993553, 0.274581, 0.052548, 1.0)
_FLOOR_SLOPE_SERIES = tuple(term * (5 - place) for place, term in enumerate(_FLOOR_SERIES[:-1]))


class Voxel(NamedTuple):
    """The data that one voxel is fitted to, in units of its peak."""

    parts: tuple[Any, ...]
    """The signal at each time: real; or real and imaginary."""
    tsl_ms: Any
    log_tsl: Any
    floor_variance: Number | None
    """σ², where the signal is a magnitude with a noise floor."""
    prior: tuple[Vector, Vector] | None
    """The centre and the weight of a quadratic penalty on each parameter."""


class Point(NamedTuple):
    amplitudes: Vector
    parameters: Vector


class Local(NamedTuple):
    """A point, and the cost's quadratic model around it."""

    point: Point
    cost: Number
    """With the prior's penalty."""
    descent: Vector
    """Jᵀr: minus half the cost's gradient."""
    curvature: Triangle
    """JᵀJ of the data alone, with the amplitude projected out."""
    coupling: Vector
    """How fast the best amplitude's logarithm falls as each parameter rises."""
    decay_energy: Number
    """JᵀJ of the amplitude."""
    lag: Number
    """What the amplitude still lacks, where the noise floor keeps it from being solved for at once."""


def blank_local(parts: int, size: int) -> Local:
    vector = (0.0,) * size
    return Local(Point((0.0,) * parts, vector), 0.0, vector, triangle(size, lambda *_: 0.0), vector, 0.0, 0.0)


def rician_mean(signal: Number, variance: Number) -> tuple[Number, Number]:
    """The mean magnitude of `signal` in complex noise, and its derivative by the signal."""
    power = signal * signal
    nearness = 8 * variance / (8 * variance + power)
    mean = sqrt(power + variance * polynomial(_FLOOR_SERIES, nearness))
    return mean, signal * (1 - 0.125 * nearness * nearness * polynomial(_FLOOR_SLOPE_SERIES, nearness)) / mean


def penalty(voxel_prior: tuple[Vector, Vector], parameters: Vector) -> Number:
    offsets = [value - centre for value, centre in zip(parameters, voxel_prior[0], strict=True)]
    return dot(voxel_prior[1], (offset * offset for offset in offsets))


def linearise(model: SignalModel, voxel: Voxel, point: Point) -> Local:
    """The cost at the point's parameters and their best amplitudes, which the point's need only be near."""
    size = len(point.parameters)
    squares, overlaps, gram = _sums(model, voxel, point)
    inverse_energy = 1 / at_least(gram[0][0], TINY * TINY * 1e4)
    shifts = [overlap[0] * inverse_energy for overlap in overlaps]
    if len(shifts) == 1:
        shifts = [at_least(shifts[0], -point.amplitudes[0])]
    amplitudes = tuple(amplitude + shift for amplitude, shift in zip(point.amplitudes, shifts, strict=True))
    if voxel.floor_variance is None:
        gain = dot(
            shifts, (2 * overlap[0] - s * gram[0][0] for overlap, s in zip(overlaps, shifts, strict=True))
        )
        # Rounding must never make a point look better than it is, or no later one could replace it.
        cost, lag = squares - gain * (1 - _ROUNDING), 0.0
    else:
        cost, lag, amplitudes = squares, shifts[0], point.amplitudes

    mixed = [row[0] for row in gram[1:]]
    coupling = tuple(entry * inverse_energy for entry in mixed)
    power = dot(amplitudes, amplitudes)
    descent = tuple(
        dot(
            amplitudes, (overlap[1 + at] - s * mixed[at] for overlap, s in zip(overlaps, shifts, strict=True))
        )
        for at in range(size)
    )

    def projected(row: int, column: int) -> Number:
        entry = gram[1 + row][1 + column]
        return power * ((entry * (1 + _ROUNDING) if row == column else entry) - coupling[row] * mixed[column])

    if voxel.prior is not None:
        cost = cost + penalty(voxel.prior, point.parameters)
        pulls = zip(descent, point.parameters, *voxel.prior, strict=True)
        descent = tuple(entry + weight * (centre - value) for entry, value, centre, weight in pulls)
    reached = Point(amplitudes, point.parameters)
    return Local(reached, cost, descent, triangle(size, projected), coupling, gram[0][0], lag)


def _sums(model: SignalModel, voxel: Voxel, point: Point) -> tuple[Number, tuple[Vector, ...], Triangle]:
    """Over the times: r·r, each part's r·b, and b·b, where b is the decay followed by its derivatives."""
    size = model.unknowns

    def add_time(time: Any, sums: Any) -> Any:
        left, slopes = model.decay(point.parameters, voxel.tsl_ms[time], voxel.log_tsl[time], exp)
        basis, fitted = (left, *slopes), [amplitude * left for amplitude in point.amplitudes]
        if voxel.floor_variance is not None:
            fitted[0], slope = rician_mean(fitted[0], voxel.floor_variance)
            basis = tuple(slope * entry for entry in basis)
        residuals = [part[time] - value for part, value in zip(voxel.parts, fitted, strict=True)]
        terms = (
            total(residual * residual for residual in residuals),
            tuple(tuple(residual * entry for entry in basis) for residual in residuals),
            triangle(size, lambda row, column: basis[row] * basis[column]),
        )
        return rebuilt(
            sums, (term + so_far for term, so_far in zip(leaves(terms), leaves(sums), strict=True))
        )

    zeros = (0.0, ((0.0,) * size,) * len(voxel.parts), triangle(size, lambda *_: 0.0))
    return over_rows(voxel.tsl_ms, add_time, zeros)
