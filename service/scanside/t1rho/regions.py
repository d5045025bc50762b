"""Statistics per labelled region."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import reduce
from itertools import chain
from operator import or_
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from scanside.errors import LimitError
from scanside.runtime.run import Run
from scanside.t1rho.counting import count_statuses
from scanside.t1rho.fitter import Fitter
from scanside.t1rho.kernels.floor import floor_table, mean_magnitude
from scanside.t1rho.kernels.scaling import NOISE_SHARE
from scanside.t1rho.map_names import EFFECTIVE_NEIGHBOURS
from scanside.t1rho.noise.correlation import variance_inflation
from scanside.t1rho.noise_model import Noise
from scanside.t1rho.ranks import quantiles
from scanside.t1rho.status import SUSPECT, Status
from scanside.t1rho.tiles import TILE_VOXELS, Stack, normalised

MOST_REGIONS = 4096

Key = TypeVar("Key", bound=Hashable)
Array: TypeAlias = NDArray[np.float64]
Maps: TypeAlias = dict[str, NDArray[Any]]
"""A fit's maps by name, each flat, in the stack's memory order."""

# A gross outlier's main time is this many interquartile ranges beyond the quartiles, as logarithms (Tukey's
# far fence), and also this factor from the median, which keeps lesions in.
_FAR_OUT, _GROSS_FACTOR = 3.0, 2.5
_FEWEST_FOR_OUTLIERS = 8
_QUARTILES = (0.25, 0.5, 0.75)
IS_DETERMINED = np.isin(np.arange(len(Status)), (Status.CONVERGED, Status.ON_BOUND, Status.STOPPED))
"""By status: whether a voxel's fit counts."""
_IN_MEAN_SIGNAL = IS_DETERMINED | (np.arange(len(Status)) == Status.UNDETERMINED)


class _Mean(NamedTuple):
    """A region's mean signal, and its noise."""

    signal: NDArray[np.float64]
    """Per image."""
    sigma: float
    """The RMS σ of its voxels. NaN if unknown."""
    share: float
    """The mean's variance, over σ²."""


def find_regions(labels: NDArray[Any]) -> dict[int, NDArray[np.intp]]:
    """Each label's positions in the flat `labels`. 0 is the background."""
    positions = np.flatnonzero(labels != 0)
    numbers = labels.take(positions)
    # Sixteen-bit keys get NumPy's radix sort.
    numbers = numbers.astype(np.min_scalar_type(int(numbers.max())))
    order = np.argsort(numbers, kind="stable")
    numbers = numbers.take(order)
    starts = np.flatnonzero(numbers[1:] != numbers[:-1]) + 1
    if len(starts) >= MOST_REGIONS:
        raise LimitError(
            f"labels: has {len(starts) + 1} regions, and the most is {MOST_REGIONS}. "
            "Check that it is a label map and not an image."
        )
    return dict(zip(numbers[[0, *starts]].tolist(), np.split(positions.take(order), starts), strict=True))


def summarise(
    regions: Mapping[Key, NDArray[np.intp]], maps: Maps, stack: Stack, fitter: Fitter, noise: Noise, run: Run
) -> list[dict[str, Any]]:
    """The summary's `regions`: for each, its counts, its maps' statistics, and the fit of its mean signal.

    `regions` gives each one's rising positions in the stack, by its `label`. They may overlap.
    """

    def describe(voxels: NDArray[np.intp]) -> tuple[dict[str, Any], _Mean]:
        status = maps["status"].take(voxels)
        entry, outliers = _statistics(voxels[IS_DETERMINED.take(status)], maps, fitter)
        in_mean = _IN_MEAN_SIGNAL.take(status)
        in_mean[voxels.searchsorted(outliers)] = False
        averaged = voxels[in_mean]
        counts = {"voxels": len(voxels), "status_counts": count_statuses(status)}
        inflation = 1.0
        if noise.correlation is not None:
            inflation = variance_inflation(stack.index(averaged), noise.correlation)
        entry["independent_voxels"] = entry["counted"] / inflation
        if EFFECTIVE_NEIGHBOURS in maps and len(averaged):
            # Pooling narrows the voxels' spread, but leaves the error of their median as it was.
            entry["independent_voxels"] /= float(np.median(maps[EFFECTIVE_NEIGHBOURS][averaged]))
        return counts | entry, _mean(averaged, maps, stack, noise, inflation)

    entries, means = zip(*run.map(describe, list(regions.values())), strict=True)
    signals, sigmas, shares = map(np.array, zip(*means, strict=True))
    fits, described = _fit_means(signals, sigmas, shares, fitter, noise), []
    curves = _curves(fits, sigmas, fitter, noise)
    for at, (label, entry) in enumerate(zip(regions, entries, strict=True)):
        listed = {"mean_signal": [*map(_number, signals[at])], "fitted_signal": [*map(_number, curves[at])]}
        fit = {name: (int if name in fitter.codes else _number)(row[at]) for name, row in fits.items()}
        described.append({"label": label, **entry, **listed, "mean_signal_fit": fit})
    return described


def _statistics(
    determined: NDArray[np.intp], maps: Maps, fitter: Fitter
) -> tuple[dict[str, Any], NDArray[np.intp]]:
    """The statistics of those of these voxels that count; and the outliers, which do not."""
    main, valid_ms = fitter.names[0], fitter.options.valid_ms
    if valid_ms == (0, math.inf):  # Tables ask for this, only so that a fit without labels has a region.
        valid_ms = None
    ends = [on_bound(name, determined, maps, fitter) for name in fitter.names[: fitter.models[0].main_times]]
    free = determined[~reduce(or_, chain(*ends))]
    ordered = np.sort(times := maps[main].take(free))
    # A range from the user takes the place of the rule for outliers.
    low, high = valid_ms or _fences(ordered)
    inside = (times >= low) & (times <= high)
    counted, outliers = free[inside], free[:0] if valid_ms else free[~inside]
    entry: dict[str, Any] = {
        "time_on_bound": len(determined) - len(free),
        "outside_valid_ms": len(free) - len(counted) - len(outliers),
        "outliers": len(outliers),
        "counted": len(counted),
        "maps": {
            name: _spread(
                ordered[(ordered >= low) & (ordered <= high)]
                if name == main
                else np.sort(maps[name].take(counted))
            )
            | {"on_bound": int(sum(map(np.count_nonzero, on_bound(name, counted, maps, fitter))))}
            for name in fitter.names
            if not name.startswith("phase_deg")  # An angle has no ordinary mean.
        },
    }
    if "model_choice" in maps:
        choices = np.bincount(maps["model_choice"][counted], minlength=len(fitter.models) + 1)[1:].tolist()
        entry["model_counts"] = dict(zip((model.name for model in fitter.models), choices, strict=True))
    return entry, outliers


def _fences(ordered: NDArray[np.float32]) -> tuple[float, float]:
    """The range outside which one of these sorted times is a gross outlier."""
    if len(ordered) < _FEWEST_FOR_OUTLIERS:
        return 0.0, math.inf
    q1, median, q3 = quantiles(ordered, *_QUARTILES)
    reach = (q3 / q1) ** _FAR_OUT
    return min(q1 / reach, median / _GROSS_FACTOR), max(q3 * reach, median * _GROSS_FACTOR)


def on_bound(
    name: str, voxels: NDArray[np.intp], maps: Maps, fitter: Fitter
) -> tuple[NDArray[np.bool_], ...]:
    """Whether each voxel's map is on its lower bound, and whether on its upper one. Empty if it has none."""
    found: tuple[NDArray[np.bool_], ...] = ()
    for choice, model in enumerate(fitter.models, 1):
        for parameter in model.parameters:
            if name == parameter.name or (name == fitter.names[0] and parameter is model.parameters[0]):
                values, (low, high) = maps[name].take(voxels), fitter.bounds[model][parameter.name]
                ends = [values <= low, values >= (math.inf if high == parameter.natural_high else high)]
                if "model_choice" in maps:
                    chosen = maps["model_choice"].take(voxels) == choice
                    ends = [end & chosen for end in ends]
                found = tuple(map(or_, found, ends) if found else ends)
    return found


def _spread(values: NDArray[np.float32]) -> dict[str, float | None]:
    """The statistics of the finite ones among sorted values."""
    ordered = values[np.isfinite(values)].astype(np.float64)
    if ordered.size == 0:
        return dict.fromkeys(("mean", "sd", "median", "q1", "q3")) | {"count": 0}
    q1, median, q3 = quantiles(ordered, *_QUARTILES)
    ordered -= (mean := float(ordered.sum()) / ordered.size)
    sd = math.sqrt(ordered @ ordered / (ordered.size - 1)) if ordered.size > 1 else None
    return {"mean": mean, "sd": sd, "median": median, "q1": q1, "q3": q3, "count": ordered.size}


def _mean(voxels: NDArray[np.intp], maps: Maps, stack: Stack, noise: Noise, inflation: float) -> _Mean:
    """Complex voxels are first turned to their own phase, or they would cancel."""
    summed = np.zeros(stack.images.shape[-1])
    if not len(voxels):
        return _Mean(summed + math.nan, math.nan, 1.0)
    for start in range(0, len(voxels), TILE_VOXELS):
        some = voxels[start : start + TILE_VOXELS]
        signals = stack.rows(some)[:, : len(some)]
        if "phase_deg" in maps:
            phases = np.radians(maps["phase_deg"][some])
            signals = signals[: len(summed)] * np.cos(phases) + signals[len(summed) :] * np.sin(phases)
        summed += signals.sum(axis=1, dtype=np.float64)
    sigmas = np.asarray(noise.at(voxels).sigma, np.float64)
    return _Mean(
        summed / len(voxels), math.sqrt(np.vdot(sigmas, sigmas) / sigmas.size), inflation / len(voxels)
    )


def _fit_means(signals: Array, sigmas: Array, shares: Array, fitter: Fitter, noise: Noise) -> Maps:
    """By converged least squares, whatever the method: a mean signal needs no regularising.

    The arrays are the fields of `_Mean`, with a row per region.
    """
    method = "nls" if fitter.options.method == "nls" else "hybrid"
    options = fitter.options.model_copy(update={"method": method, "preset": "relaxed"})
    plain = Fitter(fitter.protocol, options, is_complex=False)
    tile = normalised(np.nan_to_num(signals))
    tile.scales[NOISE_SHARE, : tile.count] = shares
    noise = replace(noise, sigma=sigmas.astype(np.float32) if noise.is_present else noise.sigma)
    fits = dict(zip((*plain.names, *plain.codes), plain.fit(tile, noise), strict=True))
    if noise.floor_error and options.uncertainty:
        # Averaging does not lower the error that comes from the floor's level.
        higher = plain.fit(tile, replace(noise, coils=noise.coils * (1 + noise.floor_error)))
        for name, values in zip(plain.names, higher, strict=False):
            if (error := f"{name}_se") in fits:
                fits[error] = np.hypot(fits[error], np.nan_to_num(values - fits[name]))
    # A mean has no neighbours to confirm a suspicion.
    fits["status"] %= SUSPECT
    return fits


@np.errstate(all="ignore")
def _curves(fits: Maps, sigmas: Array, fitter: Fitter, noise: Noise) -> Array:
    """`(regions, images)`: what each fit of a mean signal expects, noise floor included. NaN if it failed."""
    columns = {name: values[:, None].astype(np.float64) for name, values in fits.items()}
    curves = np.full((len(sigmas), len(fitter.protocol)), math.nan)
    for choice, model in enumerate(fitter.models, 1):
        solved = (parameter.to_solver(columns[parameter.name]) for parameter in model.parameters)
        curve = model.signal((columns["amplitude"], *solved), fitter.protocol)
        curves = np.where(columns.get("model_choice", 1) == choice, curve, curves)
    if noise.coils:
        raised = mean_magnitude(curves, np.square(sigmas)[:, None], floor_table(noise.coils))[0]
        curves = np.where(sigmas[:, None] > 0, raised, curves)
    return curves


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
