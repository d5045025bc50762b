"""The weights that a search starts from, beside a network's proposals. All are seeded."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.simd.lanes import LANES

Starts = NDArray[np.complex128]
"""`(regions, starts, channels)`, or without the first axis where all regions have the same."""

STARTS = 2 * LANES
"""Two batches of the screen."""
# Phases alone have many more optima.
_PHASE_STARTS = 8 * LANES
_PAPER_STARTS = 100


@cache
def _scatter(count: int, channels: int) -> Starts:
    """Factors for the baseline: 1, then in turn near 1 and anywhere."""
    draws = np.random.default_rng(0).normal(size=(count, 2 * channels)).view(np.complex128)
    draws[::2] = 1 + 0.6 * draws[::2]
    draws[0] = 1
    return draws


def seeded_starts(baseline: NDArray[np.complex128], phase_only: bool = False) -> Starts:
    """Returns the baseline and random weights that follow its phases, so cable lengths change nothing."""
    factors = _scatter(_PHASE_STARTS if phase_only else STARTS, len(baseline))
    starts: Starts = factors * np.exp(1j * np.angle(baseline))
    starts[0] = baseline / np.abs(baseline).max()
    return starts


def paper_starts(baseline: NDArray[np.complex128]) -> Starts:
    """Returns the starts of Kilic et al.'s MLS: the baseline as CP, and 100 random weights.

    Those have any phase, and a magnitude from 1/√channels to √channels.
    """
    random, shape = np.random.default_rng(0), (_PAPER_STARTS, len(baseline))
    magnitude = random.uniform(shape[1] ** -0.5, shape[1] ** 0.5, shape)
    phase = np.angle(baseline) + random.uniform(-np.pi, np.pi, shape)
    return np.vstack([baseline / np.abs(baseline).max(), magnitude * np.exp(1j * phase)])
