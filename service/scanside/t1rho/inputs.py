"""Checks a fit's arrays and times."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scanside.errors import InputError
from scanside.t1rho.models import SignalModel
from scanside.wording import listed

MOST_TIMES = 64
_LOOKS_LIKE_SECONDS = 0.2
_LONGEST_MS = 1e6
_SKIP_TOLERANCE = 1e-4


def check_images(images: NDArray[Any]) -> None:
    """Refuses all but numbers of shape `(x, y, z, n)` or `(x, y, n)`."""
    if images.dtype.kind not in "iufc":
        raise InputError(f"images: holds {images.dtype.name} values. Give real or complex numbers.")
    if images.ndim not in (3, 4) or images.size == 0:
        raise InputError(
            f"images: has shape {images.shape}. Give (x, y, z, n) or (x, y, n), with the spin-lock time last."
        )


def checked_times(tsl_ms: ArrayLike, model: SignalModel) -> NDArray[np.float64]:
    """The times as an array, if the model can be fitted at them."""
    try:
        times = np.atleast_1d(np.squeeze(np.asarray(tsl_ms, np.float64)))
    except (TypeError, ValueError):
        raise InputError("tsl_ms: is not a list of numbers. Give the times in ms, as 1,10,30,60.") from None
    if times.ndim != 1 or not np.all((times >= 0) & (times <= _LONGEST_MS)):
        raise InputError(
            f"tsl_ms: must be a flat list of times from 0 to {_LONGEST_MS:.0f} ms. Check each one."
        )
    if len(times) > MOST_TIMES:
        raise InputError(f"tsl_ms: has {len(times)} times. Give at most {MOST_TIMES}.")
    if (distinct := len(set(times.tolist()))) < model.unknowns:
        raise InputError(
            f"tsl_ms: has {distinct} distinct times to fit, and the {model.name} model has {model.unknowns} "
            f"parameters. Give more times{'' if model.unknowns == 2 else ', or choose a simpler model'}."
        )
    if times.max() < _LOOKS_LIKE_SECONDS:
        raise InputError(
            f"tsl_ms: times of {listed(times)} look like seconds. Give milliseconds: {listed(1e3 * times)}."
        )
    return times


def check_count(images: NDArray[Any], times: NDArray[np.float64]) -> None:
    """Refuses a list that does not have one time per image."""
    if len(times) != images.shape[-1]:
        raise InputError(
            f"tsl_ms: has {len(times)} times, but the last axis of the images {images.shape} has "
            f"{images.shape[-1]}. Give one time per image, and put the time axis last."
        )


def kept_images(
    times: NDArray[np.float64], skip: Sequence[float] | Literal["first"] | None
) -> NDArray[np.intp] | slice:
    """An index of the images that `skip` leaves; a slice where it can be, so that nothing is copied."""
    if not skip:
        return slice(None)
    unwanted = np.array([times.min()] if skip == "first" else skip)
    matches = np.isclose(unwanted[:, None], times, rtol=_SKIP_TOLERANCE, atol=0)
    if (unknown := unwanted[~matches.any(axis=1)]).size:
        raise InputError(f"skip: no image is at {listed(unknown)}. Name some of {listed(times)}.")
    kept = np.flatnonzero(~matches.any(axis=0))
    if kept.size == 0:
        raise InputError("skip: drops every image. Name fewer times.")
    return slice(kept[0], kept[-1] + 1) if kept[-1] - kept[0] == kept.size - 1 else kept


def checked_mask(mask: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """True where the mask, on a grid of this shape, is neither 0 nor NaN."""
    values = _on_grid("mask", mask, shape)
    inside: NDArray[np.bool_] = values if values.dtype == bool else (values > 0) | (values < 0)
    if not inside.any():
        raise InputError("mask: is empty. Mark the voxels to fit with a value other than 0, or leave it out.")
    return inside


def checked_labels(labels: ArrayLike, shape: tuple[int, ...]) -> NDArray[Any]:
    """The labels, if they are whole numbers on a grid of this shape. NaN counts as background."""
    values = _on_grid("labels", labels, shape)
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), 0, values)
    if (
        values.min() < 0
        or int(min(values.max().item(), 2**31)) == 2**31
        or (values.dtype.kind == "f" and np.any(values != np.rint(values)))
    ):
        raise InputError(
            "labels: must be whole numbers from 0, the background, to under 2^31. "
            "If they were resampled, do it again with nearest-neighbour interpolation."
        )
    if not values.any():
        raise InputError("labels: is empty. Number the regions from 1, or leave it out.")
    return values


def _on_grid(name: str, array: ArrayLike, shape: tuple[int, ...]) -> NDArray[Any]:
    values = np.asarray(array)
    if values.dtype.kind not in "biuf":
        raise InputError(f"{name}: holds {values.dtype.name} values. Give real numbers or booleans.")
    # A single slice may be (x, y) on one side and (x, y, 1) on the other.
    if (*values.shape, 1, 1)[:4] != (*shape, 1, 1)[:4] or values.ndim > 4:
        raise InputError(
            f"{name}: has shape {values.shape}, but the images' grid is {shape}. Give it on the same grid."
        )
    return values.reshape(shape)
