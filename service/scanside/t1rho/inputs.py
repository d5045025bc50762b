"""Checks a fit's arrays and times."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scanside.errors import InputError
from scanside.t1rho.models import SignalModel
from scanside.t1rho.options import T1rhoOptions
from scanside.t1rho.protocol import Protocol
from scanside.wording import listed

MOST_TIMES, MOST_FREQUENCIES = 64, 8
_LOOKS_LIKE_SECONDS, _LOOKS_LIKE_KILOHERTZ = 0.2, 10
_LARGEST = 1e6
_SKIP_TOLERANCE = 1e-4


def check_images(images: NDArray[Any]) -> None:
    """Refuses all but numbers of shape `(x, y, z, n)` or `(x, y, n)`."""
    if images.dtype.kind not in "iufc":
        raise InputError(f"images: holds {images.dtype.name} values. Give real or complex numbers.")
    if images.ndim not in (3, 4) or images.size == 0:
        raise InputError(
            f"images: has shape {images.shape}. Give (x, y, z, n) or (x, y, n), with the spin-lock time last."
        )


def checked_protocol(
    given: Protocol, options: T1rhoOptions, shape: tuple[int, ...] | None = None
) -> tuple[Protocol, NDArray[np.intp] | slice]:
    """The protocol of the images that `skip` leaves, as arrays, and an index of those images.

    The columns of `given` are any lists; but for `tsl_ms`, one number stands for every image. `shape` is that
    of the images, if known. Raises `InputError` unless the options can fit such a series.
    """
    tsl_ms, others = _column("tsl_ms", given.tsl_ms), {}
    for name, values in (("t2_prep_ms", given.t2_prep_ms), ("spin_lock_hz", given.spin_lock_hz)):
        if values is None:
            continue
        if len(column := _column(name, values)) not in (1, len(tsl_ms)):
            raise InputError(
                f"{name}: has {len(column)} values, and tsl_ms has {len(tsl_ms)}. Give one for each image, "
                "in the same order, with 0 where an image has no such preparation."
            )
        others[name] = np.resize(column, len(tsl_ms))
    whole = Protocol(tsl_ms, **others)
    _check_fittable(whole, options)
    if shape is not None and len(whole) != shape[-1]:
        raise InputError(
            f"tsl_ms: has {len(whole)} times, but the last axis of the images {shape} has {shape[-1]}. "
            "Give one time per image, and put the time axis last."
        )
    kept = kept_images(whole.elapsed_ms, options.skip)
    if options.skip:
        _check_fittable(whole := whole[kept], options)
    return whole, kept


def _column(name: str, values: ArrayLike) -> NDArray[np.float64]:
    what, unit, example = (
        ("frequencies", "Hz", "500,500") if name.endswith("hz") else ("times", "ms", "1,10,30,60")
    )
    try:
        column = np.array(np.array(values, np.float64).squeeze(), ndmin=1)
    except (TypeError, ValueError):
        raise InputError(
            f"{name}: is not a list of numbers. Give the {what} in {unit}, as {example}."
        ) from None
    if column.ndim != 1 or not all((column >= 0) & (column <= _LARGEST)):
        raise InputError(
            f"{name}: must be a flat list of {what} from 0 to {_LARGEST:.0f} {unit}. Check each one."
        )
    if len(column) > MOST_TIMES:
        raise InputError(f"{name}: has {len(column)} {what}. Give at most {MOST_TIMES}.")
    return column


def _check_fittable(protocol: Protocol, options: T1rhoOptions) -> None:
    if (hz := protocol.spin_lock_hz) is not None and len(set(hz)) > 1 and hz.max() < _LOOKS_LIKE_KILOHERTZ:
        raise InputError("spin_lock_hz: the frequencies look like kHz. Give Hz, as 500.")
    if protocol.is_one_decay:
        _check_distinct(protocol, max(options.signal_models, key=lambda model: model.unknowns))
        options.models_for(protocol)
    else:
        _check_separable(protocol, options)
    for name, times in (("tsl_ms", protocol.tsl_ms), ("t2_prep_ms", protocol.t2_prep_ms)):
        if times is not None and 0 < times.max() < _LOOKS_LIKE_SECONDS:
            raise InputError(
                f"{name}: times of {listed(times)} look like seconds. "
                f"Give milliseconds: {listed(1e3 * times)}."
            )


def _check_distinct(protocol: Protocol, model: SignalModel) -> None:
    if protocol.distinct < model.unknowns:
        raise InputError(
            f"tsl_ms: has {protocol.distinct} distinct times to fit, and the {model.name} model has "
            f"{model.unknowns} parameters. "
            f"Give more times{'' if model.unknowns == 2 else ', or choose a simpler model'}."
        )


def _check_separable(protocol: Protocol, options: T1rhoOptions) -> None:
    """ln S is linear in ln A and the rates, so they are all determined if that system has full rank."""
    if len(protocol.frequencies) > MOST_FREQUENCIES:
        raise InputError(
            f"spin_lock_hz: has {len(protocol.frequencies)} frequencies. "
            f"Fit at most {MOST_FREQUENCIES} at once."
        )
    (model,) = options.models_for(protocol)
    if np.linalg.matrix_rank([np.ones(len(protocol)), *model.columns(protocol)], rtol=1e-6) < model.unknowns:
        raise InputError(
            f"{'t2_prep_ms' if protocol.has_t2 else 'spin_lock_hz'}: these images cannot tell "
            f"{', '.join(model.default_bounds)} and the amplitude apart. Each needs a time of its own, and "
            "one of them two. Check the lists, and that each has 0 where an image lacks that preparation."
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
