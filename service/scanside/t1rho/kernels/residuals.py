"""One voxel's cost and normal equations: real, complex or above a noise floor, with or without a prior.

The cost is Σ |yᵢ − A dᵢ(p)|² over the images. The amplitude A enters linearly, so it is solved for exactly
and the solver steps in p alone: variable projection (Golub and Pereyra, SIAM J. Numer. Anal. 10, 1973), with
the approximate Jacobian of Kaufman (BIT 15, 1975). A complex voxel has two amplitudes, one per part, which is
the same as one amplitude and a phase.
"""

from typing import NamedTuple

from scanside.runtime.simd.algebra import TINY, Triangle, Vector, triangle
from scanside.runtime.simd.language import Number, Rows, at_least, dot, sum_over_rows
from scanside.t1rho.kernels.floor import mean_magnitude
from scanside.t1rho.models import SignalModel

# The share of a float32 sum that a difference of two such sums cannot resolve.
_ROUNDING = 3e-7


class Problem(NamedTuple):
    """What one voxel's descent minimises. Signals are in units of the voxel's peak."""

    parts: tuple[Rows, ...]
    """The signal of each image: real; or real and imaginary."""
    columns: tuple[Rows, ...]
    """The model's columns of the protocol."""
    low: Vector
    high: Vector
    """The parameters' bounds, in the solver's units."""
    iteration_cap: Number
    floor: tuple[Number, Rows] | tuple[()] = ()
    """σ² and the `floor_table`, to fit the mean magnitude of the signal in noise."""
    prior: tuple[Vector, Vector] | tuple[()] = ()
    """The centres c and weights w of a penalty Σ w (p − c)²."""


class Point(NamedTuple):
    """Values of the unknowns, in the solver's units."""

    amplitudes: Vector
    parameters: Vector


class Quadratic(NamedTuple):
    """A point, and the Gauss–Newton model of the cost around it."""

    point: Point
    cost: Number
    """With the prior's penalty."""
    descent: Vector
    """Jᵀr: minus half the cost's gradient."""
    curvature: Triangle
    """JᵀJ of the data alone, with the amplitude projected out."""
    coupling: Vector
    """−∂ ln A / ∂p: how fast the best amplitude falls as each parameter rises."""
    decay_energy: Number
    """Σ dᵢ²: JᵀJ of the amplitude."""
    amplitude_step: Number
    """What the amplitude still lacks, where the noise floor keeps it from being solved for at once."""


def linearise(model: SignalModel, problem: Problem, point: Point) -> Quadratic:
    """The cost at the point's parameters and their best amplitudes, which the point's need only be near."""
    size = len(point.parameters)
    squares, overlaps, gram = _sums(model, problem, point)
    inverse_energy = 1 / at_least(gram[0][0], TINY * TINY * 1e4)
    shifts = [overlap[0] * inverse_energy for overlap in overlaps]
    if len(shifts) == 1:
        shifts = [at_least(shifts[0], -point.amplitudes[0])]
    by_part = list(zip(overlaps, shifts, strict=True))
    if problem.floor:
        cost, amplitudes, lacking = squares, point.amplitudes, shifts[0]
    else:
        gain = dot(shifts, (2 * overlap[0] - shift * gram[0][0] for overlap, shift in by_part))
        # Rounding must never make a point look better than it is, or no later one could replace it.
        cost, lacking = squares - gain * (1 - _ROUNDING), 0.0
        amplitudes = tuple(old + shift for old, shift in zip(point.amplitudes, shifts, strict=True))

    mixed = [row[0] for row in gram[1:]]
    coupling = tuple(entry * inverse_energy for entry in mixed)
    power = dot(amplitudes, amplitudes)
    descent = tuple(
        dot(amplitudes, (overlap[1 + at] - shift * mixed[at] for overlap, shift in by_part))
        for at in range(size)
    )

    def projected(row: int, column: int) -> Number:
        entry = gram[1 + row][1 + column]
        return power * ((entry * (1 + _ROUNDING) if row == column else entry) - coupling[row] * mixed[column])

    if problem.prior:
        centres, weights = problem.prior
        gaps = [centre - value for centre, value in zip(centres, point.parameters, strict=True)]
        cost = cost + dot(weights, (gap * gap for gap in gaps))
        descent = tuple(entry + w * gap for entry, w, gap in zip(descent, weights, gaps, strict=True))
    reached = Point(amplitudes, point.parameters)
    return Quadratic(reached, cost, descent, triangle(size, projected), coupling, gram[0][0], lacking)


def _sums(model: SignalModel, problem: Problem, point: Point) -> tuple[Number, tuple[Vector, ...], Triangle]:
    """Over the images: r·r, each part's r·b, and b·b, where b is the decay followed by its derivatives."""
    size = model.unknowns

    def terms(image: Number) -> tuple[Number, tuple[Vector, ...], Triangle]:
        decay, slopes = model.linearised(point.parameters, [column[image] for column in problem.columns])
        basis, fitted = (decay, *slopes), [amplitude * decay for amplitude in point.amplitudes]
        if problem.floor:
            fitted[0], slope = mean_magnitude(fitted[0], *problem.floor)
            basis = tuple(slope * entry for entry in basis)
        residuals = [part[image] - value for part, value in zip(problem.parts, fitted, strict=True)]
        return (
            dot(residuals, residuals),
            tuple(tuple(residual * entry for entry in basis) for residual in residuals),
            triangle(size, lambda row, column: basis[row] * basis[column]),
        )

    zeros = (0.0, ((0.0,) * size,) * len(problem.parts), triangle(size, lambda *_: 0.0))
    return sum_over_rows(problem.columns[0], terms, zeros)
