"""Statistics per labelled region."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import LimitError
from scanside.runtime.run import Run
from scanside.t1rho.fitter import Fitter
from scanside.t1rho.kernels.scaling import NOISE_SHARE
from scanside.t1rho.noise_model import Noise
from scanside.t1rho.status import Status
from scanside.t1rho.tiles import TILE_VOXELS, Stack, normalised

MOST_REGIONS = 4096


def count_statuses(status: NDArray[np.uint8]) -> dict[str, int]:
    return {each.name.lower(): int(np.count_nonzero(status == each.value)) for each in Status}


def find_regions(labels: NDArray[Any]) -> dict[int, NDArray[np.intp]]:
    """Each label's positions in the flat `labels`."""
    positions = np.flatnonzero(labels != 0)
    numbers = labels[positions]
    # Sixteen-bit keys get NumPy's radix sort.
    numbers = numbers.astype(np.min_scalar_type(int(numbers.max())))
    order = np.argsort(numbers, kind="stable")
    numbers = numbers[order]
    starts = np.flatnonzero(numbers[1:] != numbers[:-1]) + 1
    if len(starts) >= MOST_REGIONS:
        raise LimitError(
            f"labels: has {len(starts) + 1} regions, and the most is {MOST_REGIONS}. "
            "Check that it is a label map and not an image."
        )
    return dict(zip(numbers[[0, *starts]].tolist(), np.split(positions[order], starts), strict=True))


def summarise(
    regions: dict[int, NDArray[np.intp]],
    maps: dict[str, NDArray[Any]],
    stack: Stack,
    fitter: Fitter,
    noise: Noise,
    run: Run,
) -> list[dict[str, Any]]:
    """`maps` are flat, in the stack's memory order."""

    def describe(voxels: NDArray[np.intp]) -> tuple[dict[str, Any], NDArray[Any], int]:
        status = maps["status"][voxels]
        fitted = voxels[(status != Status.NOT_FITTED.value) & (status != Status.FAILED.value)]
        counts = {"voxels": len(voxels), "status_counts": count_statuses(status)}
        return counts | _statistics(fitted, maps, fitter), _mean_signal(fitted, maps, stack), len(fitted)

    entries, signals, counts = zip(*run.map(describe, list(regions.values())), strict=True)
    fits = _fit_means(np.array(signals), np.array(counts), fitter, noise)
    return [
        {"label": label, **entry, "mean_signal": [_number(value) for value in signal], "mean_signal_fit": fit}
        for label, entry, signal, fit in zip(regions, entries, signals, fits, strict=True)
    ]


def _statistics(fitted: NDArray[np.intp], maps: dict[str, NDArray[Any]], fitter: Fitter) -> dict[str, Any]:
    options = fitter.options
    determined = fitted[maps["status"][fitted] != Status.UNDETERMINED.value]
    times = maps[fitter.names[0]][determined]
    free = ~on_bound(fitter.names[0], determined, maps, fitter).any(axis=0)
    low, high = options.valid_ms or (0, math.inf)
    counted = determined[free & (times >= low) & (times <= high)]
    entry: dict[str, Any] = {
        "time_on_bound": int(np.count_nonzero(~free)),
        "outside_valid_ms": int(np.count_nonzero(free)) - len(counted),
        "counted": len(counted),
        "maps": {
            name: _spread(maps[name][counted])
            | {"on_bound": int(np.count_nonzero(on_bound(name, counted, maps, fitter)))}
            for name in fitter.names
            if not name.startswith("phase_deg")  # An angle has no ordinary mean.
        },
    }
    if "model_choice" in maps:
        choices = np.bincount(maps["model_choice"][counted], minlength=1 + len(fitter.models))[1:].tolist()
        entry["model_counts"] = dict(zip((m.name for m in fitter.models), choices, strict=True))
    return entry


def on_bound(
    name: str, voxels: NDArray[np.intp], maps: dict[str, NDArray[Any]], fitter: Fitter
) -> NDArray[np.bool_]:
    """`(2, voxels)`: whether the map is on its lower and on its upper bound."""
    found = np.zeros((2, len(voxels)), bool)
    for choice, model in enumerate(fitter.models, 1):
        for parameter in model.parameters:
            if name == parameter.name or (name == fitter.names[0] and parameter is model.parameters[0]):
                values, (low, high) = maps[name][voxels], fitter.bounds[model][parameter.name]
                ends = np.array(
                    [values <= low, values >= (math.inf if high == parameter.natural_high else high)]
                )
                found |= ends & (maps["model_choice"][voxels] == choice) if "model_choice" in maps else ends
    return found


def _spread(values: NDArray[np.float32]) -> dict[str, float | None]:
    ordered = np.sort(values[np.isfinite(values)]).astype(np.float64)
    if ordered.size == 0:
        return dict.fromkeys(("mean", "sd", "median", "q1", "q3")) | {"count": 0}
    places = np.array([0.25, 0.5, 0.75]) * (ordered.size - 1)
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    q1, median, q3 = (below + (above - below) * (places % 1)).tolist()
    sd = float(ordered.std(ddof=1)) if ordered.size > 1 else None
    return {
        "mean": float(ordered.mean()),
        "sd": sd,
        "median": median,
        "q1": q1,
        "q3": q3,
        "count": ordered.size,
    }


def _mean_signal(fitted: NDArray[np.intp], maps: dict[str, NDArray[Any]], stack: Stack) -> NDArray[Any]:
    """Complex voxels are first turned to their own phase, or they would cancel."""
    summed = np.zeros(stack.images.shape[-1])
    for start in range(0, len(fitted), TILE_VOXELS):
        voxels = fitted[start : start + TILE_VOXELS]
        signals = stack.signals(voxels)
        if "phase_deg" in maps:
            signals = (signals * np.exp(-1j * np.radians(maps["phase_deg"][voxels]))[:, None]).real
        summed += np.ascontiguousarray(signals.T, np.float64).sum(axis=1)
    return summed / (len(fitted) or math.nan)


def _fit_means(
    signals: NDArray[Any], counts: NDArray[Any], fitter: Fitter, noise: Noise
) -> Iterator[dict[str, float | None]]:
    """By converged least squares, whatever the method: a mean signal needs no regularising."""
    method = "nls" if fitter.options.method == "nls" else "hybrid"
    options = fitter.options.model_copy(update={"method": method, "preset": "relaxed"})
    plain = Fitter(fitter.protocol, options, is_complex=False)
    tile = normalised(np.nan_to_num(signals))
    tile.scales[NOISE_SHARE, : tile.count] = 1 / np.maximum(counts, 1)
    for column in plain.fit(tile, noise).T:
        values = dict(zip((*plain.names, *plain.codes), column, strict=True))
        yield {name: _number(values[name]) for name in plain.names} | {
            name: int(np.nan_to_num(values[name])) for name in plain.codes
        }


def _number(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None
