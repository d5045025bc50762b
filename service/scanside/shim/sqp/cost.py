"""The uniformity cost of weights over a region's voxels, and its first two derivatives.

With `g` the field over its mean and `t` the wanted pattern, the cost is the weighted mean of
`(g − t)² + null_weight · max(NULL_LEVEL · t − g, 0)²`.

Kernels hold complex vectors as real ones, real and imaginary parts in turn. `blocks` is
`(blocks, 2 · channels + 2)` vectors of voxels: the maps, then each voxel's weight, then its `t`.
"""

import numpy as np

from scanside.ptx.forms import Reals
from scanside.runtime.kernels import inline
from scanside.runtime.simd.lanes import (
    LaneArray,
    Lanes,
    broadcast,
    keep_loops_plain,
    larger,
    one_if_above,
    sqrt,
    stack_lanes,
    total,
    totals,
)
from scanside.shim.sqp.products import add_product, no_products, product_sum

NULL_LEVEL, NULL_WEIGHT = 0.75, 10.0
NULL_SURCHARGE = 1.05**2
"""An optimum with nulls gives way to one without, at up to 5% more in the root of the cost."""
TINY_SQUARE = 1e-24
"""Added under a root, so that a voxel with no field has a phase of 0 and not of NaN."""

# Blocks summed in float32 before the sum moves on to float64; about what the first-level cache holds.
_CHUNK = 32
# The curvature of |field| grows without bound towards a null, where it says nothing about a finite step.
_LEAST_CURVED_FIELD = 0.1


@inline
def evaluate(blocks: LaneArray, x: Reals, null_weight: float, field: LaneArray) -> tuple[float, float, float]:
    """Scales `x` to a mean field of 1. Returns the cost, its slope along `x`, and the summed weight.

    Leaves each voxel's phase, as a cosine and a sine, and its `g` in `field`, for the derivatives.
    """
    keep_loops_plain()
    size = len(x)
    summed_field = summed_weight = 0.0
    single = stack_lanes(1, size)[0]
    for row in range(size):
        single[row] = broadcast(x[row])
    for first in range(0, len(blocks), _CHUNK):
        fields = weights = broadcast(0)
        for block in range(first, min(first + _CHUNK, len(blocks))):
            rr = ri = ir = ii = broadcast(0)
            for channel in range(size // 2):
                a, b = blocks[np.uintp(block), 2 * channel], blocks[np.uintp(block), 2 * channel + 1]
                rr, ri = rr + a * single[2 * channel], ri + a * single[2 * channel + 1]
                ir, ii = ir + b * single[2 * channel], ii + b * single[2 * channel + 1]
            real, imag = rr - ii, ri + ir
            magnitude = sqrt(real * real + imag * imag + TINY_SQUARE)
            inverse = 1 / magnitude
            field[block, 0], field[block, 1], field[block, 2] = real * inverse, imag * inverse, magnitude
            fields += blocks[block, size] * magnitude
            weights += blocks[block, size]
        summed_field += total(fields)
        summed_weight += total(weights)
    gain = summed_weight / summed_field
    for row in range(size):
        x[row] *= gain
    costs = slopes = broadcast(0)
    for block in range(len(blocks)):
        g = field[block, 2] = field[block, 2] * gain
        error, lack = shortfalls(g, blocks[block, size + 1])
        costs += blocks[block, size] * (error * error + null_weight * lack * lack)
        slopes -= blocks[block, size] * g * (error + null_weight * lack)
    return total(costs) / summed_weight, 2 * total(slopes) / summed_weight, summed_weight


@inline
def shortfalls(g: Lanes, wanted: Lanes | float) -> tuple[Lanes, Lanes]:
    """Returns how far the field lies under the pattern, and how far under the level where nulls begin."""
    return wanted - g, larger(NULL_LEVEL * wanted - g, 0)


@inline
def _slopes(blocks: LaneArray, field: LaneArray, block: int, null_weight: float) -> tuple[Lanes, Lanes]:
    """The first and second derivative of each voxel's cost by its `g`."""
    error, lack = shortfalls(field[block, 2], blocks[block, blocks.shape[1] - 1])
    return -2 * (error + null_weight * lack), 2 + 2 * null_weight * one_if_above(lack, 0)


@inline
def add_gradients(
    blocks: LaneArray, field: LaneArray, null_weight: float, of_cost: Reals, of_field: Reals
) -> None:
    """Adds the gradients of the cost and of the field, each summed over the weighted voxels."""
    keep_loops_plain()
    size = blocks.shape[1] - 2
    pulls = stack_lanes(_CHUNK, 4)
    for first in range(0, len(blocks), _CHUNK):
        chunk, fields = blocks[first : first + _CHUNK], field[first : first + _CHUNK]
        for block in range(len(chunk)):
            slope, _ = _slopes(chunk, fields, block, null_weight)
            cosine, sine = chunk[block, size] * fields[block, 0], chunk[block, size] * fields[block, 1]
            pulls[block, 0], pulls[block, 1] = slope * cosine, slope * sine
            pulls[block, 2], pulls[block, 3] = cosine, sine
        for row in range(0, size, 2):
            sums = _project(pulls, chunk, row)
            of_cost[row] += sums[0]
            of_cost[row + 1] += sums[1]
            of_field[row] += sums[2]
            of_field[row + 1] += sums[3]


@inline
def mean_curvature(
    blocks: LaneArray, field: LaneArray, null_weight: float, factors: tuple[float, float], hessian: Reals
) -> None:
    """Writes the lower triangle of the mean Hessians of the cost and of the field, each times its factor."""
    keep_loops_plain()
    size, summed_weight = blocks.shape[1] - 2, 0.0
    hessian[:] = 0
    bends = stack_lanes(_CHUNK, 3)
    for first in range(0, len(blocks), _CHUNK):
        chunk, fields = blocks[first : first + _CHUNK], field[first : first + _CHUNK]
        weights = broadcast(0)
        for block in range(len(chunk)):
            slope, bend = _slopes(chunk, fields, block, null_weight)
            weight, cosine, sine = chunk[block, size], fields[block, 0], fields[block, 1]
            # A voxel's cost bends in one way along its complex field, and in another across it.
            along = weight * factors[0] * bend
            across = (
                weight * (factors[0] * slope + factors[1]) / larger(fields[block, 2], _LEAST_CURVED_FIELD)
            )
            bends[block, 0] = across + (along - across) * cosine * cosine
            bends[block, 1] = (along - across) * cosine * sine
            bends[block, 2] = across + (along - across) * sine * sine
            weights += weight
        summed_weight += total(weights)
        _add_products(chunk, bends, hessian)
    share = 1 / summed_weight
    for row in range(size):
        for column in range(row + 1):
            hessian[row, column] *= share


@inline
def _add_products(chunk: LaneArray, bends: LaneArray, hessian: Reals) -> None:
    """Adds the weights' Hessian, from each voxel's symmetric 2×2 one by its field's two parts."""
    keep_loops_plain()
    pulls = stack_lanes(_CHUNK, 4)
    for row in range(0, chunk.shape[1] - 2, 2):
        for block in range(len(chunk)):
            real, imag = chunk[block, np.uintp(row)], chunk[block, np.uintp(row + 1)]
            by_real, mixed, by_imag = bends[block, 0], bends[block, 1], bends[block, 2]
            pulls[block, 0], pulls[block, 1] = by_real * real + mixed * imag, mixed * real + by_imag * imag
            pulls[block, 2], pulls[block, 3] = mixed * real - by_real * imag, by_imag * real - mixed * imag
        for column in range(0, row + 1, 2):
            sums = _project(pulls, chunk, column)
            hessian[row, column] += sums[0]
            hessian[row, column + 1] += sums[1]
            hessian[row + 1, column] += sums[2]
            hessian[row + 1, column + 1] += sums[3]


@inline
def _project(pulls: LaneArray, chunk: LaneArray, row: int) -> tuple[float, ...]:
    """Sums each of two complex `pulls` times the conjugate of the map that starts at `row`: four parts."""
    keep_loops_plain()
    first = second = no_products()
    for block in range(len(chunk)):
        real, imag = chunk[block, np.uintp(row)], chunk[block, np.uintp(row + 1)]
        first = add_product(first, real, imag, pulls[block, 0], pulls[block, 1], True)
        second = add_product(second, real, imag, pulls[block, 2], pulls[block, 3], True)
    (a, b), (c, d) = product_sum(first), product_sum(second)
    sums: tuple[float, ...] = totals(a, b, c, d)
    return sums


@inline
def sum_gram(blocks: LaneArray, mean: bool, gram: Reals) -> None:
    """Writes the real matrix whose quadratic form is the weighted sum of |field|², or its `mean`."""
    keep_loops_plain()
    size, summed_weight = len(gram), 0.0
    gram[:] = 0
    bends = stack_lanes(_CHUNK, 3)
    for first in range(0, len(blocks), _CHUNK):
        chunk = blocks[first : first + _CHUNK]
        for block in range(len(chunk)):
            bends[block, 0] = bends[block, 2] = chunk[block, size]
            bends[block, 1] = broadcast(0)
            summed_weight += total(chunk[block, size])
        _add_products(chunk, bends, gram)
    for row in range(size):
        for column in range(row + 1):
            gram[row, column] = gram[column, row] = gram[row, column] / (summed_weight if mean else 1.0)
