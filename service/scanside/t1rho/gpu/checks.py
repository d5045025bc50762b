"""Holds the GPU's maps to the CPU's: on known signals before it serves, and on a sample of every chunk."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import DeviceError
from scanside.runtime.simd.cpu import Floats
from scanside.t1rho.fitter import Fitter
from scanside.t1rho.noise_model import Noise
from scanside.t1rho.tiles import normalised

KNOWN_SIGMA = 10.0
_KNOWN_VOXELS, _KNOWN_AMPLITUDE = 500, 1000.0
_SAMPLE_VOXELS = 64
_TOLERANCE = 1e-3
# Rounding alone can send a voxel on a flat cost to another end, so some may always differ.
_FEW, _SHARE = 8, 0.25
_NUDGE, _NUDGED_FITS = 1e-6, 3


def known_problem(fitter: Fitter) -> NDArray[Any]:
    """Noisy decays of the fitter's last model, which its times can resolve and its bounds allow."""
    rng, model = np.random.default_rng(0), fitter.models[-1]
    time_ms = fitter.protocol.elapsed_ms.max() * rng.uniform(0.3, 1.5, (_KNOWN_VOXELS, 1))
    unknowns = (_KNOWN_AMPLITUDE, *model.solver_start(time_ms))
    clean = model.signal(
        [*map(np.clip, unknowns, *model.solver_bounds(fitter.bounds[model]))], fitter.protocol
    )
    noise = rng.normal(0, KNOWN_SIGMA, (*clean.shape, 2)) @ [1, 1j]
    signals: NDArray[Any] = clean * np.exp(1j * rng.uniform(-3, 3, time_ms.shape)) + noise
    signals[0], signals[1], signals[2, -1], signals[3, 0] = 0, np.nan, np.nan, np.inf
    return signals if fitter.is_complex else np.abs(signals)


def compare_known(maps: Floats, signals: NDArray[Any], fitter: Fitter, noise: Noise) -> None:
    """Raises `DeviceError` unless every row of the GPU's `maps` of the known signals is the CPU's."""
    if not _agree(maps, signals, fitter, noise, slice(None)):
        raise DeviceError("its maps of known signals differ from the CPU's")


def compare_sample(maps: Floats, signals: NDArray[Any], fitter: Fitter, noise: Noise) -> None:
    """The same for a sample of a chunk's main time and amplitude. Its other maps can be rounding alone."""
    sample = np.linspace(0, len(signals) - 1, min(len(signals), _SAMPLE_VOXELS), dtype=np.intp)
    if not _agree(
        maps[:, sample], signals[sample], fitter, noise.at(sample), [0, fitter.names.index("amplitude")]
    ):
        raise DeviceError("its maps of a sample of the images differ from the CPU's")


def _agree(
    maps: Floats, signals: NDArray[Any], fitter: Fitter, noise: Noise, rows: slice | list[int]
) -> bool:
    """Whether the CPU finds the same residuals, and in `rows` the same value wherever the data fix one.

    A value is open, like `short_ms` from four late times, if it moves when the signal's last bits do.
    """
    nudges = _NUDGE * np.random.default_rng(0).standard_normal((_NUDGED_FITS, *signals.shape))
    repeated = noise.at(np.tile(np.arange(len(signals)), 1 + _NUDGED_FITS))
    with np.errstate(all="ignore"):
        copies = np.concatenate([signals, *(signals * (1 + nudges))])
        expected, *nudged = np.split(fitter.fit(normalised(copies), repeated), 1 + _NUDGED_FITS, axis=1)
        fixed = np.isclose(nudged, expected, _TOLERANCE / 5, 0, equal_nan=True).all(axis=0)
        wrong = (fixed & ~np.isclose(maps, expected, _TOLERANCE, 0, equal_nan=True))[rows].any(axis=0)
        row = fitter.names.index("nrmsr")
        wrong |= ~np.isclose(maps[row], expected[row], _TOLERANCE, _TOLERANCE, equal_nan=True)
    unusable = ~(np.isfinite(signals).all(axis=1) & signals.any(axis=1))
    same_refusals = np.array_equal(maps[:, unusable], expected[:, unusable], equal_nan=True)
    return same_refusals and wrong.sum() <= _FEW + _SHARE * (~unusable).sum()
