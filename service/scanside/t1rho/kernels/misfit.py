"""Tests whether a voxel's curve fits its data: is the residual both beyond noise, and large?

Either the whole residual is large, or one image is far dimmer than the others predict. The second test is
needed because the fit follows the first and the last image closely, and so leaves little of a fault there.
It is one-sided, since a sum of exponentials does make the last image brighter than one exponential predicts.
"""

from scanside.runtime.simd.algebra import TINY
from scanside.runtime.simd.language import Number, at_least, dot, log, over_rows, sqrt, total, where
from scanside.t1rho.kernels.descent import Solution
from scanside.t1rho.kernels.floor import mean_magnitude
from scanside.t1rho.kernels.residuals import Problem
from scanside.t1rho.models import SignalModel

LARGE_RESIDUAL = 0.075
"""As ‖residual‖ / ‖signal‖. A mono-exponential fit of real cartilage leaves about 0.02."""
# An image is dim if it lacks this share of what the others predict, and that makes a residual of this size.
_DIM, _DIM_RESIDUAL = 0.3, 0.02
# In standard deviations: noise reaches the first once in 20,000 tests, and the second once in 9.
_CERTAIN, _LIKELY = 3.9, 1.2
_FEW_IMAGES, _PER_LOG_IMAGES = 4, 2.6
_MOST_LEVERAGE = 0.98


def misfit(
    model: SignalModel, problem: Problem, best: Solution, variance: Number, energy: Number, *, pooled: bool
) -> tuple[Number, Number]:
    """Whether the voxel is certainly misfit, and whether it is likely to be.

    `variance` is the σ² of the problem's signal and `energy` its sum of squares, in units of its peak. If
    `pooled`, the parameters were fitted to a neighbourhood, and only the amplitude to this signal.
    """
    amplitude = sqrt(dot(best.amplitudes, best.amplitudes))
    direction = [each / at_least(amplitude, TINY) for each in best.amplitudes]
    by_amplitude = 1 / at_least(best.decay_energy, TINY)
    by_time = 0.0 if pooled else amplitude * amplitude / at_least(best.curvature[0][0], TINY)

    def add(image: Number, so_far: tuple[Number, Number]) -> tuple[Number, Number]:
        decay, slopes = model.linearised(best.parameters, [column[image] for column in problem.columns])
        signal = amplitude * decay
        fitted, gain = mean_magnitude(signal, *problem.floor) if problem.floor else (signal, 1.0)
        residual = dot(direction, [part[image] for part in problem.parts]) - fitted
        # The leverage h of the amplitude and the main time. A fit without this image would leave the
        # residual r / (1 − h) here, and lower the cost by r² / (1 − h).
        slope = slopes[0] - best.coupling[0] * decay
        leverage = gain * gain * (decay * decay * by_amplitude + slope * slope * by_time)
        left = at_least(1 - leverage, 1 - _MOST_LEVERAGE)
        dim = residual * (1 - _DIM * leverage) < -_DIM * gain * signal * left
        return so_far[0] + 1, at_least(where(dim, residual * residual / left, 0.0), so_far[1])

    images, dimmed = over_rows(problem.columns[0], add, (0.0, 0.0))
    cost, parts = abs(best.cost), len(problem.parts)
    dimmed = where((dimmed > _DIM_RESIDUAL**2 * energy) & (dimmed < 2 * cost), dimmed, 0.0)
    ends = zip(best.parameters, problem.low, problem.high, strict=True)
    free = (
        0.0 if pooled else total(where((value > low) & (value < high), 1.0, 0.0) for value, low, high in ends)
    )
    spare = at_least(parts * (images - 1) - free, 1.0)
    spread = sqrt(2 / (9 * spare))
    # Each further image is a further chance for noise to look dim.
    dimmed = dimmed - _PER_LOG_IMAGES * variance * log(at_least(images / _FEW_IMAGES, 1.0))

    def beyond(deviations: float, size: Number) -> Number:
        # The cube root of a χ² is nearly normal (Wilson and Hilferty, PNAS 17, 1931).
        root = 1 - spread * spread + deviations * spread
        large = size > LARGE_RESIDUAL**2 * energy
        return (large & (cost > spare * root * root * root * variance)) | (dimmed > deviations**2 * variance)

    return beyond(_CERTAIN, cost - spare * variance), beyond(_LIKELY, cost)
