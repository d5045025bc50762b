"""A first look at a sample of the voxels: the noise's level, and which of them are tissue.

Knowing σ before the main pass lets that pass finish each tile at once, status and standard errors included.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.run import Run
from scanside.runtime.simd.algebra import solve, triangle
from scanside.runtime.simd.language import Number, clip, dot
from scanside.t1rho.fitter import Fitter
from scanside.t1rho.kernels.descent import Solution
from scanside.t1rho.kernels.floor import floor_table, mean_magnitude
from scanside.t1rho.kernels.reporting import air_energy
from scanside.t1rho.kernels.scaling import ENERGY, PEAK, relative_variance
from scanside.t1rho.noise_model import Noise
from scanside.t1rho.tiles import Stack, Tile, normalised

_SAMPLE_SIZES = (8000, 32_000, 128_000)
_ENOUGH_TISSUE = 1500
_SPARSE_SIGNAL = 0.1
_ITERATION_CAP = 30
_TISSUE_MARGIN = 5.0
_BRIGHT_SHARE = 0.15
_RICIAN_ROUNDS = 3
_FAR_ABOVE_FLOOR = 30.0
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@dataclass(frozen=True)
class Survey:
    noise: Noise
    """Its σ is None where no time point is spare."""
    tissue: NDArray[np.intp]
    """The positions in the stack of the sampled voxels that stand clear of the noise and are not faint."""
    scatter: float | None
    """A rough σ from the residuals, whatever the options give."""
    network_bias: float
    """With `dl`: the median, in those voxels, of its main time over that of least squares. Else 1."""


def survey(stack: Stack, fitter: Fitter, run: Run) -> Survey:
    """The sample depends on the grid and the mask alone, and grows until it holds enough tissue."""
    candidates, sizes = stack.mask, list(_SAMPLE_SIZES)
    narrowed = False
    while True:
        run.check()
        index, everything = _sample(stack.shape, candidates, sizes[0])
        voxels = stack.positions(index)
        tile = normalised(stack.signals(voxels))
        if not (everything or narrowed) and np.mean(tile.scales[PEAK] > 0) < _SPARSE_SIGNAL:
            # Images that were masked with zeros or NaN: look only where they hold something.
            brightest = stack.images[..., np.argmin(fitter.protocol.elapsed_ms)]
            present = (brightest != 0) & np.isfinite(brightest)
            candidates, narrowed = present if candidates is None else present & candidates, True
            continue
        states = fitter.solve(tile, cap=_ITERATION_CAP)
        sigma, scatter, tissue = _measure(tile, fitter, states)
        sizes.pop(0)
        if everything or not sizes or np.count_nonzero(tissue) >= _ENOUGH_TISSUE:
            peaks = np.where(tissue, tile.scales[PEAK], 0)[: tile.count]
            bright = peaks > _BRIGHT_SHARE * _near_largest(peaks)
            noise = Noise(sigma, int(fitter.options.noise == "rician"))
            return Survey(noise, voxels[bright], scatter, _network_bias(tile, fitter, states, bright))


def _network_bias(tile: Tile, fitter: Fitter, states: list[Solution], voxels: NDArray[np.bool_]) -> float:
    if fitter.options.method != "dl" or not voxels.any():
        return 1.0
    guessed, fitted = (found.parameters[0] for found in (*fitter.solve(tile, cap=0), *states))
    return math.exp(np.median((guessed - fitted)[: tile.count][voxels]))


def _sample(
    shape: tuple[int, ...], mask: NDArray[np.bool_] | None, size: int
) -> tuple[tuple[NDArray[np.intp], ...], bool]:
    """About `size` voxels of the mask, evenly spread with no period; and whether that is all of them."""
    voxels = math.prod(shape)
    inside = voxels if mask is None else int(np.count_nonzero(mask))
    if inside <= 2 * size:
        return np.unravel_index(np.arange(voxels) if mask is None else np.flatnonzero(mask), shape), True
    steps = np.arange(size * voxels // inside, dtype=np.float64)
    jitter = steps * _GOLDEN_RATIO
    index = np.unravel_index(
        ((steps + jitter - np.floor(jitter)) * (voxels / len(steps))).astype(np.intp), shape
    )
    if mask is None:
        return index, False
    chosen = mask[index]
    return tuple(axis[chosen] for axis in index), False


def _measure(
    tile: Tile, fitter: Fitter, states: list[Solution]
) -> tuple[float | None, float | None, NDArray[np.bool_]]:
    """σ, the survey's `scatter`, and which of the tile's voxels are tissue."""
    present = tile.scales[PEAK] > 0
    if not present.any():
        return fitter.options.noise_sigma, None, present
    unit = np.square(np.where(present, tile.scales[PEAK], 0), dtype=np.float64)
    costs, spare = _residuals(tile, fitter, states)
    # Unlike the peak, the part of the signal that the fit explains is independent of the residuals.
    explained = np.fmax(tile.scales[ENERGY] - costs.min(axis=0), 0) * unit
    times = len(fitter.protocol)
    threshold = air_energy(times, _TISSUE_MARGIN)
    # A model that misfits can only raise the estimate, so start from the lowest.
    estimates = [
        _bright_median(_variances(cost * unit, freedom)[present], explained[present])
        for model, cost, freedom in zip(fitter.models, costs, spare, strict=True)
        if len(tile.parts) * (times - 1) > len(model.parameters)
    ]
    scatter = math.sqrt(min(estimates)) if estimates else None
    if (given := fitter.options.noise_sigma) is not None:
        return given, scatter, explained > threshold * given * given
    if not estimates:
        return None, None, present
    variance = min(estimates)
    for _ in states:
        tissue = explained > threshold * variance
        variance = _pooled(fitter, costs * unit, spare, variance, tissue if tissue.any() else present)
    tissue = explained > threshold * variance
    if fitter.options.noise == "rician" and variance > 0:
        for _ in range(_RICIAN_ROUNDS):
            floored = fitter.solve(tile, Noise(math.sqrt(variance), 1), starts=[s.parameters for s in states])
            costs, spare = _residuals(tile, fitter, floored)
            costs /= _scatter_at_floor(fitter, floored[0], math.sqrt(variance), tile)
            variance = _pooled(fitter, costs * unit, spare, variance, tissue if tissue.any() else present)
    return math.sqrt(variance), scatter, tissue


def _residuals(tile: Tile, fitter: Fitter, states: list[Solution]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Per model and voxel, the cost and its degrees of freedom. A parameter on a bound uses up none."""
    parts, costs, spare = len(tile.parts), [], []
    for model, best in zip(fitter.models, states, strict=True):
        ends = zip(
            best.parameters, *(end[1:] for end in model.solver_bounds(fitter.bounds[model])), strict=True
        )
        costs.append(np.fmin(np.abs(best.cost), tile.scales[ENERGY]))
        spare.append(
            parts * (len(fitter.protocol) - 1)
            - sum((value > low) & (value < high) for value, low, high in ends)
        )
    return np.array(costs), np.array(spare)


def _variances(costs: NDArray[Any], spare: NDArray[Any]) -> NDArray[Any]:
    """Each voxel's cost over the median of its χ², so that the median of these is σ²."""
    freedom = np.arange(1, spare.max() + 2)
    medians = freedom - 2 / 3 + 32 / (405 * freedom) + 1472 / (25515 * freedom**2)
    return costs / np.array([np.nan, 0.45494, *medians[1:]])[np.maximum(spare, 0)]  # type: ignore[no-any-return]


def _bright_median(variances: NDArray[Any], energies: NDArray[Any]) -> float:
    """The median weighted by energy: air has next to no say in it, however much of it there is."""
    order = np.argsort(variances)
    weights = np.cumsum(np.clip(energies, 0, _near_largest(energies))[order])
    return float(variances[order[np.searchsorted(weights, weights[-1] / 2)]])


def _near_largest(values: NDArray[Any]) -> float:
    """The largest but for a few wild voxels."""
    rank = len(values) - 1 - min(len(values) // 4, 10)
    return float(np.partition(values, rank)[rank]) if len(values) else 0.0


def _pooled(
    fitter: Fitter, costs: NDArray[Any], spare: NDArray[Any], variance: float, voxels: NDArray[np.bool_]
) -> float:
    """With several models, each voxel's residuals are those of the model that `variance` would choose."""
    cost, freedom = costs[0], spare[0]
    if len(costs) > 1:
        choice = np.argmin(costs + variance * np.array([[m.auto_penalty] for m in fitter.models]), axis=0)
        for model in range(1, len(costs)):
            chosen = (choice == model) & (spare[model] > 0)
            cost, freedom = np.where(chosen, costs[model], cost), np.where(chosen, spare[model], freedom)
    variances = _variances(cost[voxels], freedom[voxels])
    return float(np.partition(variances, len(variances) // 2)[len(variances) // 2])


def _scatter_at_floor(fitter: Fitter, point: Solution, sigma: float, tile: Tile) -> Number:
    """The residuals' variance over σ². A magnitude's falls from 1 to 0.43 at the floor.

    Each time counts by what the fit leaves of its noise, one less its leverage: the faint ones count most.
    """
    model = fitter.models[0]
    with np.errstate(all="ignore"):
        variance = relative_variance(sigma, tile.scales[PEAK])
        left, slopes = model.linearised(point.parameters, model.columns(fitter.protocol.as_column()))
        ratio = np.fmin(point.amplitudes[0] * left / np.sqrt(variance), _FAR_ABOVE_FLOOR)
        mean, gain = mean_magnitude(ratio, 1.0, floor_table(1))
        basis = tuple(gain * entry for entry in (left, *slopes))
        gram = triangle(len(basis), lambda row, column: np.sum(basis[row] * basis[column], axis=0))
        kept = clip(1 - dot(basis, solve(gram, basis)), 1e-3, 1.0)
    return np.sum(kept * (ratio * ratio + 2 - mean * mean), axis=0) / np.sum(kept, axis=0)
