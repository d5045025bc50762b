"""The noise floor of magnitude images."""

from scanside.runtime.simd.language import Number, Rows, polynomial, sqrt

# (mean² − signal²) / σ² of a Rician magnitude, in u = 1 / (1 + signal² / 8σ²). The mean is off by 4e-5 σ.
_SERIES = (-0.863091, 2.10021, -0.993553, 0.274581, 0.052548, 1.0)
_SLOPE_SERIES = tuple(term * (5 - place) for place, term in enumerate(_SERIES[:-1]))


def floor_table(coils: float) -> tuple[float, ...]:
    """The numbers that `mean_magnitude` needs. So far they are those of one channel."""
    return (*_SERIES, *_SLOPE_SERIES)


def mean_magnitude(signal: Number, variance: Number, table: Rows) -> tuple[Number, Number]:
    """E|signal + noise| for complex noise of this variance per component, and its derivative by `signal`."""
    terms = [table[at] for at in range(len(_SERIES) + len(_SLOPE_SERIES))]
    power = signal * signal
    nearness = 8 * variance / (8 * variance + power)
    mean = sqrt(power + variance * polynomial(terms[: len(_SERIES)], nearness))
    slope = 1 - 0.125 * nearness * nearness * polynomial(terms[len(_SERIES) :], nearness)
    return mean, signal * slope / mean
