"""Random protocols: the lists of times and the bounds that one network must serve."""

import numpy as np
from numpy.typing import NDArray

from scanside.samples import PAPER_TSL_MS
from scanside.t1rho.models import SignalModel
from scanside.t1rho.network import parameter_bounds
from scanside.t1rho.options import T1rhoOptions

_PAPER_SHARE = 0.08
_USUAL_LONGEST_MS = (25, 150)
_ANY_LONGEST_MS = (3, 5000)


def log_uniform(random: np.random.Generator, low: float, high: float, *shape: int) -> NDArray[np.float64]:
    """Returns an array of this shape whose logarithms are uniform between those of `low` and `high`."""
    return np.exp(random.uniform(np.log(low), np.log(high), shape))


def random_times(random: np.random.Generator, lists: int, fewest: int, most: int) -> NDArray[np.float64]:
    """`(lists, most)` times in ms, padded with infinity: even to geometric, from 0 or later."""

    def often(share: float) -> NDArray[np.bool_]:
        return random.random((lists, 1)) < share

    count = log_uniform(random, fewest, most + 1, lists, 1).astype(int)
    index = np.arange(most)
    # Irregular lists keep their ends, and may hold near repeats.
    jitter = random.normal(0, 0.4, (lists, most)) * often(0.5) * (index > 0) * (index < count - 1)
    position = np.clip((index + jitter) / (count - 1), 0, 1)
    growth = np.where(often(0.35), 1e-3, random.uniform(0, 6, (lists, 1)))
    position = np.expm1(growth * position) / np.expm1(growth)
    first = np.where(often(0.15), 1 / count, log_uniform(random, 1e-3, 0.4, lists, 1) * often(0.7))
    longest_ms = np.where(
        often(0.7),
        log_uniform(random, *_USUAL_LONGEST_MS, lists, 1),
        log_uniform(random, *_ANY_LONGEST_MS, lists, 1),
    )
    tsl_ms = np.where(index < count, (first + (1 - first) * position) * longest_ms, np.inf)
    if fewest <= len(PAPER_TSL_MS) <= most:
        paper = np.pad(PAPER_TSL_MS, (0, most - len(PAPER_TSL_MS)), constant_values=np.inf)
        tsl_ms = np.where(often(_PAPER_SHARE), paper, tsl_ms)
    return tsl_ms


def random_bounds(random: np.random.Generator, model: SignalModel, lists: int) -> NDArray[np.float64]:
    """`(2, lists, parameters)` in the solver's units: the default, the paper's, or a user's own."""
    default, paper = (
        parameter_bounds(model, T1rhoOptions(bounds=choice).bounds_for(model))[:, None]
        for choice in (None, "paper")
    )
    is_time = np.array([parameter.is_time for parameter in model.parameters])
    shape = (2, lists, len(is_time))
    shifted = paper + random.uniform(-0.5, 2.5, (lists, 1)) + random.uniform(-1, 1, shape)
    inwards = (paper[::-1] - paper) * random.uniform(0, 0.48, shape) * (random.random(shape) < 0.5)
    kind = random.random((lists, 1))
    return np.select(
        [kind < 0.55, kind < 0.75], [default, paper], np.where(is_time, shifted, paper + inwards)
    )
