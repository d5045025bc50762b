"""Holds the GPU's maps to the CPU's, bit for bit: on known signals before it serves, then in every fit."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import DeviceError
from scanside.runtime.simd.cpu import Floats
from scanside.t1rho.fitter import Fitter
from scanside.t1rho.noise_model import Noise
from scanside.t1rho.status import Status
from scanside.t1rho.tiles import Stack

KNOWN_SIGMA = 10.0
SAMPLE_VOXELS = 2048
_KNOWN_AMPLITUDE = 1000.0
# A large stack has a larger sample, so that no chunk has few voxels in it.
_MOST_APART = 4096
# Positions tried, to find as many again inside a mask.
_MOST_DRAWS = 2**17
# Each fit has another sample, so that a rare fault is found in the end.
_seeds = itertools.count()


def known_signals(fitter: Fitter) -> NDArray[Any]:
    """`(voxels, images)`: noisy decays within the times and the bounds, and some that cannot be fitted."""
    rng, model = np.random.default_rng(0), fitter.models[-1]
    time_ms = fitter.protocol.elapsed_ms.max() * rng.uniform(0.3, 1.5, (SAMPLE_VOXELS, 1))
    unknowns = (_KNOWN_AMPLITUDE, *model.solver_start(time_ms))
    clean = model.signal(
        [*map(np.clip, unknowns, *model.solver_bounds(fitter.bounds[model]))], fitter.protocol
    )
    noise = rng.normal(0, KNOWN_SIGMA, (*clean.shape, 2)) @ [1, 1j]
    signals: NDArray[Any] = clean * np.exp(1j * rng.uniform(-3, 3, time_ms.shape)) + noise
    signals[0], signals[1], signals[2, -1], signals[3, 0], signals[4] = 0, np.nan, np.nan, np.inf, noise[4]
    return signals.astype(np.complex64) if fitter.is_complex else np.abs(signals).astype(np.float32)


class Sample:
    """Voxels from all over a stack, which the CPU fits while the GPU fits them all."""

    def __init__(self, stack: Stack, fitter: Fitter, noise: Noise) -> None:
        self._stack, self._fitter, self._noise = stack, fitter, noise

    def fit_on_cpu(self) -> None:
        """Draws the voxels and fits them. Call it once, before `compare`."""
        stack, rng = self._stack, np.random.default_rng(next(_seeds))
        count = max(SAMPLE_VOXELS, stack.size // _MOST_APART)
        voxels = _spread(stack.size, count, rng)
        if stack.inside is not None:
            more = _spread(stack.size, min(count * stack.size // max(stack.fitted, 1), _MOST_DRAWS), rng)
            voxels = np.concatenate([voxels, more[stack.inside[more]]])
        self._voxels, self._expected = voxels, self._fitter.fit(stack.tile(voxels), self._noise.at(voxels))
        if stack.inside is not None:
            blank = [np.nan] * len(self._fitter.names) + [0] * (len(self._fitter.codes) - 1)
            self._expected[:, ~stack.inside[voxels]] = np.array([*blank, Status.NOT_FITTED])[:, None]

    def compare(self, values: Floats, codes: NDArray[np.uint8]) -> None:
        """Raises `DeviceError` if any map of any sampled voxel differs. The rows are `Fitter.fit`'s."""
        found = np.concatenate([rows.take(self._voxels, axis=1) for rows in (values, codes)])
        same = (found == self._expected) | (np.isnan(found) & np.isnan(self._expected))
        if wrong := np.count_nonzero(~same.all(axis=0)):
            raise DeviceError(
                f"its maps differ from the CPU's in {wrong:,} of {same.shape[1]:,} voxels checked"
            )


def _spread(size: int, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """One position at random from each of `count` equal stretches, or every position if there are fewer."""
    if count >= size:
        return np.arange(size)
    return np.minimum(((np.arange(count) + rng.random(count)) * (size / count)).astype(np.intp), size - 1)
