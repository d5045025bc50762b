"""Holds the GPU's maps to the CPU's: on known signals before it serves, and on a sample of every chunk."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import DeviceError
from scanside.t1rho.fitter import Fitter
from scanside.t1rho.kernels.cpu import Floats
from scanside.t1rho.status import Status
from scanside.t1rho.tiles import normalised

KNOWN_SIGMA = 10.0
_KNOWN_VOXELS, _KNOWN_AMPLITUDE = 500, 1000.0
_SAMPLE_VOXELS = 128
_TOLERANCE = 1e-3
# Rounding alone can send a voxel on a flat cost to another end, so a few may always differ.
_FEW, _KNOWN_SHARE, _SAMPLE_SHARE = 4, 0.1, 0.25


def known_problem(fitter: Fitter) -> NDArray[Any]:
    """Noisy decays of the fitter's last model, which its times can resolve and its bounds allow."""
    rng, solver, tsl_ms = np.random.default_rng(0), fitter.solvers[-1], fitter.tsl_ms
    log_time = np.log(tsl_ms.max() * rng.uniform(0.3, 1.5, (_KNOWN_VOXELS, 1)))
    parameters = map(np.clip, solver.model.like_mono(log_time), solver.low, solver.high)
    clean = solver.model.signal((_KNOWN_AMPLITUDE, *parameters), tsl_ms, np.exp, np.log)
    noise = rng.normal(0, KNOWN_SIGMA, (*clean.shape, 2)) @ [1, 1j]
    signals: NDArray[Any] = clean * np.exp(1j * rng.uniform(-3, 3, log_time.shape)) + noise
    signals[0], signals[1] = 0, np.nan
    return signals if fitter.is_complex else np.abs(signals)


def compare_all(maps: Floats, signals: NDArray[Any], fitter: Fitter, sigma: float | None) -> None:
    expected = fitter.fit(normalised(signals), sigma)
    if not _agree(maps, expected, slice(None), fitter, _KNOWN_SHARE):
        raise DeviceError("its maps of known signals differ from the CPU's")


def compare_sample(maps: Floats, signals: NDArray[Any], fitter: Fitter, sigma: float | None) -> None:
    """Only the main time and the amplitude: real signals may leave the other maps open."""
    sample = np.linspace(0, len(signals) - 1, min(len(signals), _SAMPLE_VOXELS), dtype=np.intp)
    expected, rows = fitter.fit(normalised(signals[sample]), sigma), [0, fitter.names.index("amplitude")]
    if not _agree(maps[:, sample], expected, rows, fitter, _SAMPLE_SHARE):
        raise DeviceError("its maps of a sample of the images differ from the CPU's")


def _agree(found: Floats, expected: Floats, rows: slice | list[int], fitter: Fitter, share: float) -> bool:
    """Judges determined voxels by `rows`, undetermined ones by their residual, empty ones by status."""
    status, residual = expected[-1], fitter.names.index("nrmsr")
    empty, undetermined = status == Status.NOT_FITTED, status == Status.UNDETERMINED
    same_maps: Any = np.isclose(found[rows], expected[rows], _TOLERANCE, 0, equal_nan=True).all(axis=0)
    same_residual = np.isclose(found[residual], expected[residual], _TOLERANCE, _TOLERANCE)
    verdicts = (same_maps[~empty & ~undetermined], same_residual[undetermined])
    return (found[-1] == status)[empty].all() and all(
        (~same).sum() <= _FEW + share * same.size for same in verdicts
    )
