"""Each voxel's power per field, `‖x‖² t² / |b x|²`, whose largest value `worst-voxel` minimises.

`voxels` is laid out as `cost` describes, with single numbers for lanes.
"""

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import Reals
from scanside.runtime.kernels import inline
from scanside.runtime.simd.lanes import LANES, keep_loops_plain
from scanside.shim.sqp.cost import TINY_SQUARE
from scanside.shim.sqp.quadratic import dot


@inline
def _field(voxels: NDArray[np.float32], voxel: int, x: Reals) -> tuple[float, float, float]:
    """The two parts of `b x`, and `t²`, which is 0 for a lane that holds no voxel."""
    keep_loops_plain()
    block, lane = np.uintp(voxel // LANES), np.uintp(voxel % LANES)
    real = imag = 0.0
    for row in range(0, len(x), 2):
        a, b = voxels[block, row, lane], voxels[block, row + 1, lane]
        real, imag = real + a * x[row] - b * x[row + 1], imag + a * x[row + 1] + b * x[row]
    wanted = float(voxels[block, len(x) + 1, lane]) if voxels[block, len(x), lane] > 0 else 0.0
    return real, imag, wanted * wanted


@inline
def voxel_ratio(voxels: NDArray[np.float32], voxel: int, x: Reals) -> float:
    """Returns `t² / |b x|²`."""
    real, imag, wanted = _field(voxels, voxel, x)
    return wanted / (real * real + imag * imag + TINY_SQUARE)


@inline
def differentiate_voxel(
    voxels: NDArray[np.float32], voxel: int, x: Reals, gradient: Reals, multiplier: float, hessian: Reals
) -> float:
    """Returns the row's value `r`, writes its gradient, and adds its curvature times `multiplier`.

    The curvature is that of `(t² ‖x‖² − r |b x|²) / |b x|²` with `r` and the divisor held, in the lower
    triangle. What that leaves out of the Hessian vanishes along steps that keep the row's value.
    """
    keep_loops_plain()
    block, lane = np.uintp(voxel // LANES), np.uintp(voxel % LANES)
    real, imag, wanted = _field(voxels, voxel, x)
    inverse = 1 / (real * real + imag * imag + TINY_SQUARE)
    value = wanted * dot(x, x) * inverse
    by_power, by_field = 2 * wanted * inverse, -2 * value * inverse
    for i in range(0, len(x), 2):
        a, b = voxels[block, i, lane], voxels[block, i + 1, lane]
        gradient[i] = by_power * x[i] + by_field * (real * a + imag * b)
        gradient[i + 1] = by_power * x[i + 1] + by_field * (imag * a - real * b)
        for j in range(0, i + 1, 2):
            c, d = voxels[block, j, lane], voxels[block, j + 1, lane]
            same = multiplier * (by_field * (a * c + b * d) + by_power * (i == j))
            mixed = multiplier * by_field * (a * d - b * c)
            hessian[i, j] += same
            hessian[i + 1, j + 1] += same
            hessian[i + 1, j] += mixed
            hessian[i, j + 1] -= mixed
    return value
