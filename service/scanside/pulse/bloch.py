"""The flip angles that a pulse gives, by the Bloch equations, and their derivatives by the adjoint method.

    dM/dt = γ M × B,    B = (Re b, Im b, G · r + 2π b0_hz / γ)

Relaxation is left out. While `B` is constant, `M` turns about it, so a pulse is a chain of exact rotations:
one for each segment of each sub-pulse, and one about z for each gap. The sensitivity of the flip angle to a
small rotation is a vector too, and goes back through the same chain.

The unknowns `x` are each sub-pulse's weights, real and imaginary parts in turn, and then each gap's steps.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import Reals
from scanside.runtime.kernels import allocator, inline, kernel, next_tile
from scanside.runtime.run import Turn
from scanside.runtime.simd.lanes import (
    LaneArray,
    Lanes,
    angle,
    as_lanes,
    broadcast,
    keep_loops_plain,
    new_lanes,
    sqrt,
)

Vector = tuple[Lanes, Lanes, Lanes]

_TINY = 1e-20
# Adding this and taking it away again rounds a float32 to a whole number.
_ROUNDER = 1.5 * 2**23


class Chain(NamedTuple):
    """A region's voxels and a pulse's timing, as the kernels take them."""

    voxels: NDArray[np.float32]
    """Laid out as `shim.sqp.cost` describes."""
    geometry: NDArray[np.float32]
    """`(blocks, 1 + axes, LANES)`: the off-resonance in radians a sample, then each whole blip's phase."""
    segments: Reals
    """`(segments, 2)`: each part of a sub-pulse, as the angle that a field of 1 gives; and its samples."""
    gaps: Reals
    """In samples."""


class Chains(NamedTuple):
    """A `Chain` for each region. They have the same gaps."""

    voxels: NDArray[np.float32]
    geometry: NDArray[np.float32]
    block_bounds: NDArray[np.int64]
    """Where each region's blocks begin."""
    segments: Reals
    segment_counts: NDArray[np.int64]
    """How many of its row of `segments` each region has."""
    gaps: Reals


@allocator
def chain_of(every: Chains, region: int) -> Chain:
    """Returns one region's chain, as views."""
    own = slice(every.block_bounds[region], every.block_bounds[region + 1])
    segments = every.segments[region][: every.segment_counts[region]]
    return Chain(every.voxels[own], every.geometry[own], segments, every.gaps)


@inline
def _sine_and_cosine(turn: Lanes) -> tuple[Lanes, Lanes]:
    """By Taylor series at half the angle, once whole turns are taken off. Good to float32."""
    half = (turn - 2 * math.pi * (turn * (0.5 / math.pi) + _ROUNDER - _ROUNDER)) * 0.5
    square = half * half
    sine = cosine = broadcast(1)
    for order in range(12, 0, -2):
        sine = 1 - sine * square * (1 / (order * (order + 1)))
        cosine = 1 - cosine * square * (1 / (order * (order - 1)))
    sine *= half
    return 2 * sine * cosine, 1 - 2 * sine * sine


@inline
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def _rodrigues(v: Vector, axis: Vector, first: Lanes, second: Lanes) -> Vector:
    """`v + first · axis × v + second · axis × (axis × v)`: the form of a rotation, and of its Jacobian."""
    once = _cross(axis, v)
    twice = _cross(axis, once)
    return (
        v[0] + first * once[0] + second * twice[0],
        v[1] + first * once[1] + second * twice[1],
        v[2] + first * once[2] + second * twice[2],
    )


@inline
def _axis(chain: Chain, segment: int, real: Lanes, imag: Lanes, offset: Lanes) -> Vector:
    """`γ B` times the segment's duration. `M` turns about it, clockwise, by its length."""
    area, samples = chain.segments[segment, 0], chain.segments[segment, 1]
    return area * real, area * imag, samples * offset


@inline
def excite(chain: Chain, maps: LaneArray, geometry: LaneArray, x: Reals, tape: LaneArray) -> Vector:
    """Returns `M` after the pulse in one block of voxels. `tape` gets what `differentiate` needs.

    The tape has a row per sub-pulse: its field, the sine and cosine of the gap after it, and three factors
    for each segment.
    """
    keep_loops_plain()
    size, axes, points = len(maps) - 2, len(geometry) - 1, len(chain.gaps) + 1
    m = (broadcast(0), broadcast(0), broadcast(1))
    for point in range(points):
        real = imag = broadcast(0)
        weights, row = x[point * size :], tape[point]
        for at in range(0, size, 2):
            real += maps[at] * weights[at] - maps[at + 1] * weights[at + 1]
            imag += maps[at] * weights[at + 1] + maps[at + 1] * weights[at]
        row[0], row[1] = real, imag
        for segment in range(len(chain.segments)):
            axis = _axis(chain, segment, real, imag, geometry[0])
            turn = sqrt(axis[0] * axis[0] + axis[1] * axis[1] + axis[2] * axis[2] + _TINY)
            (sine, cosine), inverse = _sine_and_cosine(0.5 * turn), 1 / turn
            first, second = 2 * sine * inverse * cosine, 2 * (sine * inverse) * (sine * inverse)
            row[4 + 3 * segment], row[5 + 3 * segment] = first, second
            row[6 + 3 * segment] = (1 - first) * inverse * inverse
            m = _rodrigues(m, axis, 0 - first, second)
        if point < points - 1:
            phase = geometry[0] * chain.gaps[point]
            for along in range(axes):
                phase += geometry[1 + along] * x[points * size + point * axes + along]
            sine, cosine = row[2], row[3] = _sine_and_cosine(phase)
            m = (cosine * m[0] + sine * m[1], cosine * m[1] - sine * m[0], m[2])
    return m


@inline
def flip_angle(m: Vector) -> tuple[Lanes, Lanes]:
    """Returns the angle of `M` from z in radians, and its sine."""
    sine = sqrt(m[0] * m[0] + m[1] * m[1] + _TINY)
    return angle(m[2], sine), sine


@inline
def differentiate(
    chain: Chain, maps: LaneArray, geometry: LaneArray, tape: LaneArray, u: Vector, row: LaneArray
) -> None:
    """Writes into `row` the derivatives by `x` of what a last small rotation `δ` moves by `u · δ`."""
    keep_loops_plain()
    size, axes, points = len(maps) - 2, len(geometry) - 1, len(chain.gaps) + 1
    for point in range(points - 1, -1, -1):
        stored = tape[point]
        if point < points - 1:
            for along in range(axes):
                row[points * size + point * axes + along] = 0 - u[2] * geometry[1 + along]
            sine, cosine = stored[2], stored[3]
            u = (cosine * u[0] - sine * u[1], cosine * u[1] + sine * u[0], u[2])
        by_real = by_imag = broadcast(0)
        for segment in range(len(chain.segments) - 1, -1, -1):
            axis = _axis(chain, segment, stored[0], stored[1], geometry[0])
            first, second, third = stored[4 + 3 * segment], stored[5 + 3 * segment], stored[6 + 3 * segment]
            by_axis = _rodrigues(u, axis, second, third)
            by_real -= chain.segments[segment, 0] * by_axis[0]
            by_imag -= chain.segments[segment, 0] * by_axis[1]
            u = _rodrigues(u, axis, first, second)
        derivatives = row[point * size :]
        for at in range(0, size, 2):
            derivatives[at] = by_real * maps[at] + by_imag * maps[at + 1]
            derivatives[at + 1] = by_imag * maps[at] - by_real * maps[at + 1]


@kernel
def simulate(
    turn: Turn,
    tiles: NDArray[np.int64],
    chains: Chains,
    regions: NDArray[np.intp],
    x: Reals,
    flips: NDArray[np.float32],
) -> None:
    """Writes `(blocks, LANES)` flip angles in radians, for pulses with a row of `x` and a region each.

    A tile is a pulse, and the first and the end of some of its region's blocks.
    """
    keep_loops_plain()
    tape = new_lanes(len(chains.gaps) + 1, 4 + 3 * chains.segments.shape[1])
    while True:
        tile = next_tile(turn)
        if tile < 0:
            return
        pulse = tiles[tile, 0]
        chain, angles = (
            chain_of(chains, regions[pulse]),
            as_lanes(flips[chains.block_bounds[regions[pulse]] :]),
        )
        voxels, geometry, own = as_lanes(chain.voxels), as_lanes(chain.geometry), x[pulse]
        for block in range(tiles[tile, 1], tiles[tile, 2]):
            angles[block] = flip_angle(excite(chain, voxels[block], geometry[block], own, tape))[0]
