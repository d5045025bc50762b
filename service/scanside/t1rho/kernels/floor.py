"""The mean of a magnitude in noise, which is what a fit above the noise floor compares with the data.

A root sum of squares over n channels, each with complex noise of variance σ² per component, is σ times a
noncentral χ variable with 2n degrees of freedom. For n = 1 that is the Rician distribution. Its mean m for a
signal s has m² = s² + σ² g, where g falls from about 2n − ½ at s = 0 to 2n − 1 far above the floor.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from scanside.runtime.simd.language import Number, Rows, polynomial, sqrt

# Of g as a polynomial in u = 1 / (1 + s² / kσ²), with k = 2n + 6. The mean is then off by under 1e-4 σ.
_DEGREE = 5
_LOG_STEP = 0.4


@lru_cache(maxsize=16)
def floor_table(coils: float) -> tuple[float, ...]:
    """For `mean_magnitude`: k, the coefficients of g, and those of dg/du / k, highest power first.

    g is exact at the Chebyshev points of u. There, m = ∫ (1 − E e^(−t m²)) t^(−3/2) dt / 2√π over t > 0,
    with E e^(−t m²) = (1 + 2t)^(−n) exp(−s² t / (1 + 2t)) in units of σ, summed in even steps of ln t.
    """
    knee = 2 * coils + 6
    nearness = (1 - np.cos(np.pi * np.arange(1, _DEGREE + 1) / _DEGREE)) / 2
    power, t = knee * (1 / nearness - 1), np.exp(np.arange(-60, 60, _LOG_STEP))[:, None]
    integrand = -np.expm1(-coils * np.log1p(2 * t) - power * t / (1 + 2 * t)) / np.sqrt(t)
    mean = _LOG_STEP / (2 * math.sqrt(math.pi)) * integrand.sum(axis=0)
    series = np.linalg.solve(np.vander([0, *nearness]), [2 * coils - 1, *(mean * mean - power)])
    return (knee, *series.tolist(), *(np.polyder(series) / knee).tolist())


def floor_power(power: Number, variance: Number, table: Rows | Sequence[float]) -> Number:
    """σ² g: what noise of this σ² adds to the square of the mean magnitude, for a signal of this power s²."""
    series = [table[1 + at] for at in range(_DEGREE + 1)]
    return variance * polynomial(series, _nearness(power, variance, table))


def mean_magnitude(signal: Number, variance: Number, table: Rows | Sequence[float]) -> tuple[Number, Number]:
    """The mean magnitude of `signal` in noise of this σ², and its derivative by `signal`."""
    power, series = signal * signal, [table[_DEGREE + 2 + at] for at in range(_DEGREE)]
    mean, nearness = sqrt(power + floor_power(power, variance, table)), _nearness(power, variance, table)
    return mean, signal * (1 - nearness * nearness * polynomial(series, nearness)) / mean


def _nearness(power: Number, variance: Number, table: Rows | Sequence[float]) -> Number:
    return table[0] * variance / (table[0] * variance + power)
