"""The uniformity cost of weights over a region's voxels, and its first two derivatives.

With `g` the field over its mean and `t` the wanted pattern, the cost is the weighted mean of
`(g − t)² + null_weight · max(NULL_LEVEL · t − g, 0)²`.

Kernels hold complex vectors as real ones, real and imaginary parts in turn. `blocks` is
`(blocks, 2 · channels + 2)` vectors of voxels: the maps, then each voxel's weight, then its `t`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import inline, kernel
from scanside.shim.lanes import (
    as_lanes,
    broadcast,
    keep_loops_plain,
    larger,
    new_lanes,
    one_if_above,
    sqrt,
    total,
)

NULL_LEVEL = 0.75
TINY_SQUARE = 1e-24
"""Added under a root, so that a voxel with no field has a phase of 0 and not of NaN."""

# Blocks summed in float32 before the sum moves on to float64; about what the first-level cache holds.
_CHUNK = 32
# The curvature of |field| grows without bound towards a null, where it says nothing about a finite step.
_LEAST_CURVED_FIELD = 0.1


@inline
def evaluate(blocks: Any, x: Any, null_weight: float, field: Any) -> tuple[float, float, float]:
    """Scales `x` to a mean field of 1. Gives the cost, its slope along `x`, and the voxels' summed weight.

    Leaves each voxel's phase factor and `g` in `field`, for `differentiate`.
    """
    keep_loops_plain()
    size = len(x)
    summed_field = summed_weight = 0.0
    for first in range(0, len(blocks), _CHUNK):
        fields = weights = broadcast(0)
        for block in range(first, min(first + _CHUNK, len(blocks))):
            real = imag = broadcast(0)
            for row in range(0, size, 2):
                real += blocks[block, row] * x[row] - blocks[block, row + 1] * x[row + 1]
                imag += blocks[block, row] * x[row + 1] + blocks[block, row + 1] * x[row]
            magnitude = sqrt(real * real + imag * imag + TINY_SQUARE)
            field[block, 0], field[block, 1], field[block, 2] = real, imag, magnitude
            fields += blocks[block, size] * magnitude
            weights += blocks[block, size]
        summed_field += total(fields)
        summed_weight += total(weights)
    gain = summed_weight / summed_field
    for row in range(size):
        x[row] *= gain
    costs = slopes = broadcast(0)
    for block in range(len(blocks)):
        g = field[block, 3] = field[block, 2] * gain
        error, lack = shortfalls(g, blocks[block, size + 1])
        costs += blocks[block, size] * (error * error + null_weight * lack * lack)
        slopes -= blocks[block, size] * g * (error + null_weight * lack)
    return total(costs) / summed_weight, 2 * total(slopes) / summed_weight, summed_weight


@inline
def shortfalls(g: Any, wanted: Any) -> tuple[Any, Any]:
    """How far the field lies under the pattern, and how far under the level where nulls begin."""
    return wanted - g, larger(NULL_LEVEL * wanted - g, 0)


@inline
def differentiate(
    blocks: Any, field: Any, factors: tuple[float, float, float], gradient: Any, normal: Any, hessian: Any
) -> None:
    """Adds the cost's gradient, the mean field's (`normal`), and the Hessian of their combination.

    `factors` are those of the cost and of its null term, and the mean field's multiplier, each per voxel.
    """
    keep_loops_plain()
    size = blocks.shape[1] - 2
    error_factor, null_factor, multiplier = factors
    turned = new_lanes(_CHUNK, size)
    voxel = new_lanes(_CHUNK, 3)
    for first in range(0, len(blocks), _CHUNK):
        count = min(_CHUNK, len(blocks) - first)
        for index in range(count):
            block = first + index
            weight, g = blocks[block, size], field[block, 3]
            error, lack = shortfalls(g, blocks[block, size + 1])
            slope = -2 * error_factor * error - 2 * null_factor * lack
            voxel[index, 0] = weight * (2 * error_factor + 2 * null_factor * one_if_above(lack, 0))
            voxel[index, 1] = weight * (slope - multiplier) / larger(g, _LEAST_CURVED_FIELD)
            voxel[index, 2] = weight * slope
            inverse = 1 / field[block, 2]
            cosine, sine = field[block, 0] * inverse, field[block, 1] * inverse
            for row in range(0, size, 2):
                real, imag = blocks[block, row], blocks[block, row + 1]
                turned[index, row] = cosine * real + sine * imag
                turned[index, row + 1] = cosine * imag - sine * real
        for row in range(size):
            slopes = weights = broadcast(0)
            for index in range(count):
                slopes += voxel[index, 2] * turned[index, row]
                weights += blocks[first + index, size] * turned[index, row]
            sign = 1 - 2 * (row % 2)
            gradient[row] += sign * total(slopes)
            normal[row] += sign * total(weights)
        _add_products(turned, 0, count, voxel, size, hessian)


@inline
def _add_products(maps: Any, first: int, count: int, curvature: Any, size: int, hessian: Any) -> None:
    """Adds, to the lower triangle, each voxel's curvature along its field (column 0) and across it (1)."""
    keep_loops_plain()
    for row in range(0, size, 2):
        for column in range(0, row + 1, 2):
            # Eight sums, so that no multiply-add waits for the one before it.
            along_rr = along_ri = along_ir = along_ii = broadcast(0)
            across_rr = across_ri = across_ir = across_ii = broadcast(0)
            for index in range(count):
                real, imag = maps[first + index, row], maps[first + index, row + 1]
                other_real, other_imag = maps[first + index, column], maps[first + index, column + 1]
                rr, ri, ir, ii = real * other_real, real * other_imag, imag * other_real, imag * other_imag
                along, across = curvature[index, 0], curvature[index, 1]
                along_rr, across_rr = along_rr + along * rr, across_rr + across * rr
                along_ri, across_ri = along_ri + along * ri, across_ri + across * ri
                along_ir, across_ir = along_ir + along * ir, across_ir + across * ir
                along_ii, across_ii = along_ii + along * ii, across_ii + across * ii
            hessian[row, column] += total(along_rr + across_ii)
            hessian[row, column + 1] += total(across_ir - along_ri)
            hessian[row + 1, column] += total(across_ri - along_ir)
            hessian[row + 1, column + 1] += total(along_ii + across_rr)


@kernel
def mean_gram(voxels: NDArray[np.float32]) -> NDArray[np.float64]:
    """The real matrix whose quadratic form is the weighted mean of |field|²."""
    keep_loops_plain()
    blocks = as_lanes(voxels)
    size = blocks.shape[1] - 2
    gram, summed_weight = np.zeros((size, size)), 0.0
    weights = new_lanes(_CHUNK, 2)
    for first in range(0, len(blocks), _CHUNK):
        count = min(_CHUNK, len(blocks) - first)
        for index in range(count):
            weights[index, 0] = weights[index, 1] = blocks[first + index, size]
            summed_weight += total(weights[index, 0])
        _add_products(blocks, first, count, weights, size, gram)
    for row in range(size):
        for column in range(row + 1):
            gram[column, row] = gram[row, column] = gram[row, column] / summed_weight
    return gram
