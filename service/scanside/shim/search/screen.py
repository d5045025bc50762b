"""Runs many starts at once on a sample of voxels, to find the basins that are worth refining.

This is variable exchange with momentum, one start in each lane, under the power limit alone. A round
keeps each voxel's phase `φ`, and solves the ridge regression `min ‖b1 w − t e^{iφ}‖² + λ ‖w‖²`, with `λ`
moved towards the one that meets the limit (Setsompop et al., Magn Reson Med 59:908, 2008).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import Reals
from scanside.runtime.kernels import inline, kernel, next_tile
from scanside.runtime.run import Turn
from scanside.runtime.simd.lanes import (
    LANES,
    LaneArray,
    Lanes,
    as_lanes,
    broadcast,
    keep_loops_plain,
    larger,
    new_lanes,
    one_if_above,
    smaller,
    sqrt,
)
from scanside.shim.region.sampling import Sampling
from scanside.shim.sqp.cost import TINY_SQUARE, shortfalls
from scanside.shim.sqp.products import add_product, no_products, product_sum

_MOMENTUM = 0.9
# The null term comes in gradually, so that it does not pin a null that is on its way out of the region.
_NULL_RAMP_ROUNDS = 10
_FIRST_RIDGE, _LEAST_RIDGE, _MOST_RIDGE = 0.03, 1e-5, 30.0


class Goal(NamedTuple):
    """What the screen aims for. The arrays have an entry per region."""

    most_power: Reals
    """Bounds `‖x‖²` at a mean field of 1."""
    most_driven: Reals
    """Over this `‖x‖²`, which may be inf, the drive is lowered, and the cost is the error that is left."""
    null_weight: float
    phase_only: bool
    rounds: int


@kernel
def screen(
    turn: Turn,
    regions: NDArray[np.intp],
    blocks: NDArray[np.float32],
    bounds: NDArray[np.int64],
    samples: Sampling,
    goal: Goal,
    starts: Reals,
    costs: Reals,
) -> None:
    """Improves these regions' `(regions, n, 2 · channels)` starts in place, and estimates their final costs.

    A tile is `LANES` starts of one region.
    """
    keep_loops_plain()
    _, count, size = starts.shape
    batches = -(-count // LANES)
    batch, work = np.empty((size + 1, LANES), np.float32), new_lanes(5, size)
    x = as_lanes(batch)
    while True:
        tile = next_tile(turn)
        if tile < 0:
            return
        region, first = regions[tile // batches], tile % batches * LANES
        voxels = blocks[bounds[region] : bounds[region] + samples.screened[region]]
        for lane in range(LANES):
            for row in range(size):
                batch[row, lane] = starts[region, min(first + lane, count - 1), row]
        field = new_lanes(len(voxels) * LANES, 3)
        x[size] = _exchange_rounds(
            voxels, samples.modes[region], samples.gains[region], goal, region, x[:size], field, work
        )
        for lane in range(min(LANES, count - first)):
            costs[region, first + lane] = batch[size, lane]
            for row in range(size):
                starts[region, first + lane, row] = batch[row, lane]


@inline
def _exchange_rounds(
    voxels: NDArray[np.float32],
    modes: Reals,
    gains: Reals,
    goal: Goal,
    region: int,
    x: LaneArray,
    field: LaneArray,
    work: LaneArray,
) -> Lanes:
    """Improves `x` in place, and returns its estimated final cost."""
    keep_loops_plain()
    most_power, most_driven, size = goal.most_power[region], goal.most_driven[region], len(x)
    pulled, projected, exchanged, previous, current = work[0], work[1], work[2], work[3], work[4]
    summed_weight = 0.0
    for block in range(len(voxels)):
        for lane in range(LANES):
            summed_weight += voxels[block, size, lane]
    ridge = broadcast(_FIRST_RIDGE * gains[len(gains) - 1])
    cost = power = broadcast(0)
    for index in range(goal.rounds + 1):
        if goal.phase_only:
            _equalise(x)
        gain = summed_weight / _fields(voxels, x, field)
        null_share = goal.null_weight * min(index / _NULL_RAMP_ROUNDS, 1.0)
        cost, low = _exchange(voxels, field, gain, null_share)
        power = broadcast(0)
        for row in range(size):
            x[row] *= gain
            power += x[row] * x[row]
        if index == goal.rounds:
            break
        _pull(voxels, field, pulled)
        overlap = broadcast(0)
        for row in range(size):
            overlap += pulled[row] * x[row]
        _turn(modes, pulled, 1 / overlap, True, projected)
        if goal.phase_only:
            _turn(modes, x, broadcast(1), True, current)
            ridge = _bounded(ridge * (power / most_power) * (power / most_power), gains)
            norm = _descend_phases(projected, current, gains, ridge * power)
        else:
            ridge, norm = _solve_ridge(projected, gains, most_power, most_driven, ridge)
        _turn(modes, projected, 1 / norm, False, exchanged)
        # The null term is stiffer than the exchange assumes, by the share of voxels that it acts on.
        stride = 1 / (1 + null_share * low / summed_weight)
        momentum = min(_MOMENTUM, index / (index + 2.5)) if index < goal.rounds - 1 else 0.0
        for row in range(size):
            moved = x[row] + stride * (exchanged[row] - x[row])
            x[row] = moved + momentum * (moved - previous[row]) if index > 0 else moved
            previous[row] = moved
    # To first order, what coming back to the power limit will cost.
    cost = cost / summed_weight + ridge * larger(power - most_power, 0)
    if most_driven < most_power:
        drive = smaller(sqrt(most_driven / power), 1 / (1 + cost))
        cost = drive * drive * cost + (1 - drive) * (1 - drive)
    return cost


@inline
def _fields(voxels: NDArray[np.float32], x: LaneArray, field: LaneArray) -> Lanes:
    """Fills `field` with each voxel's two parts and magnitude. Returns the summed magnitude."""
    keep_loops_plain()
    size = len(x)
    summed = broadcast(0)
    for block in range(len(voxels)):
        for pair in range(LANES // 2):
            at = 2 * pair
            first = second = no_products()
            for channel in range(size // 2):
                real, imag = voxels[block, 2 * channel], voxels[block, 2 * channel + 1]
                weight_real, weight_imag = x[2 * channel], x[2 * channel + 1]
                first = add_product(first, real[at], imag[at], weight_real, weight_imag, False)
                second = add_product(second, real[at + 1], imag[at + 1], weight_real, weight_imag, False)
            at += block * LANES
            field[at, 0], field[at, 1] = product_sum(first)
            field[at + 1, 0], field[at + 1, 1] = product_sum(second)
        for lane in range(LANES):
            voxel = block * LANES + lane
            real, imag = field[voxel, 0], field[voxel, 1]
            magnitude = field[voxel, 2] = sqrt(real * real + imag * imag + TINY_SQUARE)
            summed += voxels[block, size, lane] * magnitude
    return summed


@inline
def _exchange(
    voxels: NDArray[np.float32], field: LaneArray, gain: Lanes, null_weight: float
) -> tuple[Lanes, Lanes]:
    """Gives each voxel the magnitude that the cost wants there. Sums the cost, and the weight near nulls."""
    keep_loops_plain()
    size = voxels.shape[1] - 2
    cost = low = broadcast(0)
    for block in range(len(voxels)):
        for lane in range(LANES):
            voxel, weight, wanted = (
                block * LANES + lane,
                voxels[block, size, lane],
                voxels[block, size + 1, lane],
            )
            error, lack = shortfalls(field[voxel, 2] * gain, wanted)
            cost += weight * (error * error + null_weight * lack * lack)
            low += weight * one_if_above(lack, 0)
            factor = weight * (wanted + null_weight * lack) / field[voxel, 2]
            field[voxel, 0] *= factor
            field[voxel, 1] *= factor
    return cost, low


@inline
def _pull(voxels: NDArray[np.float32], field: LaneArray, pulled: LaneArray) -> None:
    """Writes `b1ᴴ` times the field into `pulled`."""
    keep_loops_plain()
    for pair in range((len(pulled) + 2) // 4):
        row, other = 4 * pair, min(4 * pair + 2, len(pulled) - 2)
        first = second = no_products()
        for block in range(len(voxels)):
            maps, other_maps = voxels[block, row:], voxels[block, other:]
            for lane in range(LANES):
                real, imag = field[block * LANES + lane, 0], field[block * LANES + lane, 1]
                first = add_product(first, maps[0, lane], maps[1, lane], real, imag, True)
                second = add_product(second, other_maps[0, lane], other_maps[1, lane], real, imag, True)
        pulled[row], pulled[row + 1] = product_sum(first)
        pulled[other], pulled[other + 1] = product_sum(second)


@inline
def _turn(modes: Reals, vector: LaneArray, factor: Lanes, inverse: bool, result: LaneArray) -> None:
    """Writes `factor` times `modes`, or its inverse, times the vector into `result`."""
    keep_loops_plain()
    for i in range(len(modes)):
        real = imag = broadcast(0)
        for j in range(len(modes)):
            a = modes[j, 2 * i] if inverse else modes[i, 2 * j]
            b = -modes[j, 2 * i + 1] if inverse else modes[i, 2 * j + 1]
            real += a * vector[2 * j] - b * vector[2 * j + 1]
            imag += a * vector[2 * j + 1] + b * vector[2 * j]
        result[2 * i], result[2 * i + 1] = factor * real, factor * imag


@inline
def _solve_ridge(
    projected: LaneArray, gains: Reals, most_power: float, most_driven: float, ridge: Lanes
) -> tuple[Lanes, Lanes]:
    """Divides each mode by its gain plus a ridge, moved towards the one that just meets the power limit.

    Returns that ridge, and the mean field of the result.
    """
    keep_loops_plain()
    for _ in range(4):
        mean = power = broadcast(0)
        for mode in range(len(gains)):
            inverse = 1 / (gains[mode] + ridge)
            term = (
                projected[2 * mode] * projected[2 * mode] + projected[2 * mode + 1] * projected[2 * mode + 1]
            ) * inverse
            mean += term
            power += term * inverse
        ridge = _bounded(ridge * power / smaller(mean * mean * most_power, most_driven), gains)
    mean = broadcast(0)
    for row in range(len(projected)):
        solved = projected[row] / (gains[row // 2] + ridge)
        mean += solved * projected[row]
        projected[row] = solved
    return ridge, mean


@inline
def _bounded(ridge: Lanes, gains: Reals) -> Lanes:
    return smaller(larger(ridge, _LEAST_RIDGE * gains[len(gains) - 1]), _MOST_RIDGE * gains[len(gains) - 1])


@inline
def _equalise(x: LaneArray) -> None:
    """Gives every weight a magnitude of 1, but leaves those of idle channels at 0."""
    keep_loops_plain()
    for row in range(0, len(x), 2):
        inverse = 1 / sqrt(x[row] * x[row] + x[row + 1] * x[row + 1] + TINY_SQUARE)
        x[row] *= inverse
        x[row + 1] *= inverse


@inline
def _descend_phases(projected: LaneArray, current: LaneArray, gains: Reals, power_cost: Lanes) -> Lanes:
    """A plain gradient step, since a whitened one would not survive `_equalise`. Returns its mean field."""
    keep_loops_plain()
    energy, mean = power_cost, broadcast(0)
    for row in range(len(current)):
        energy += gains[row // 2] * current[row] * current[row]
    for row in range(len(current)):
        moved = energy * projected[row] + (gains[len(gains) - 1] - gains[row // 2]) * current[row]
        mean += moved * projected[row]
        projected[row] = moved
    return mean
