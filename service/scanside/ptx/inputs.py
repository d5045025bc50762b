"""Checks of a request's arrays. Each returns the array in the one form that the solver takes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scanside.errors import InputError, LimitError
from scanside.ptx.options import MOST_CHANNELS, PtxOptions
from scanside.settings import settings

# A matrix stored with four digits passes; one read along the wrong axes does not.
_MOST_ASYMMETRY = 0.01
_MATRICES_AT_ONCE = 512
_WIDEST_SCALE = 1e40


def check_scale(name: str, size: float) -> None:
    """Refuses a size so extreme that a product of fields, weights and SAR matrices could leave float64."""
    if not 1 / _WIDEST_SCALE <= size <= _WIDEST_SCALE:
        raise InputError(
            f"{name}: has a size of about {size:.0e}, which no unit explains. Check how it was written."
        )


def _numbers(name: str, given: ArrayLike, kinds: str = "biufc") -> NDArray[Any]:
    try:
        array = np.ma.filled(given, 0)
    except ValueError:
        raise InputError(f"{name}: has rows of different lengths. Give a rectangular array.") from None
    if array.dtype.kind not in kinds:
        wanted = "numbers" if "c" in kinds else "real numbers"
        raise InputError(f"{name}: holds {array.dtype.name} values. Give an array of {wanted}.")
    return np.asarray(array)


def _require_finite(name: str, array: NDArray[Any]) -> None:
    if not np.isfinite(array).all():
        raise InputError(f"{name}: holds NaN or infinite values. Give finite numbers.")


def check_maps(given: ArrayLike) -> NDArray[np.complexfloating]:
    """Returns complex maps as `(x, y, z, channels)`."""
    b1 = _numbers("b1", given)
    if b1.ndim not in (3, 4) or b1.size == 0:
        raise InputError(f"b1: has shape {b1.shape}. Give (x, y, z, channels) or (x, y, channels).")
    if b1.dtype.kind != "c":
        raise InputError("b1: is real-valued, and a shim needs each channel's phase. Give complex maps.")
    if not 2 <= b1.shape[-1] <= MOST_CHANNELS:
        raise InputError(
            f"b1: has shape {b1.shape}, so its channel count is {b1.shape[-1]}. "
            f"Give 2 to {MOST_CHANNELS} channels, on the last axis."
        )
    return b1 if b1.ndim == 4 else b1[:, :, None]


def _image(name: str, given: ArrayLike, shape: tuple[int, ...]) -> NDArray[Any]:
    image = _numbers(name, given, "biuf")
    if (*image.shape, 1, 1)[:3] != shape or image.size != np.prod(shape):
        raise InputError(
            f"{name}: has shape {image.shape}, but the maps have {shape}. Give it on the grid of the maps."
        )
    return image.reshape(shape)


def check_mask(given: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Returns a mask of that `(x, y, z)` shape. Any value but 0 and NaN is inside."""
    image = _image("mask", given, shape)
    mask: NDArray[np.bool_] = image if image.dtype == bool else (image > 0) | (image < 0)
    if not mask.any():
        raise InputError("mask: is empty. Mark the voxels to shim with 1, or leave the mask out.")
    return mask


def check_profile(name: str, given: ArrayLike, mask: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Returns a value per voxel, such as a weight, scaled to at most 1, and 0 outside the mask."""
    image = np.where(mask, _image(name, given, mask.shape), 0).astype(np.float64)
    _require_finite(name, image)
    if image.min() < 0 or image.max() == 0:
        raise InputError(
            f"{name}: is negative somewhere in the mask, or 0 in all of it. Give values from 0 up."
        )
    return np.asarray(image / image.max())


def check_weights(name: str, given: ArrayLike, channels: int) -> NDArray[np.complex128]:
    """Returns `(n, channels)` weights, from one vector or a row per shim."""
    weights = np.atleast_2d(_numbers(name, given).squeeze()).astype(np.complex128)
    if weights.ndim != 2 or weights.shape[1] != channels or not weights.size:
        raise InputError(
            f"{name}: has shape {np.shape(given)}, but the maps have {channels} channels. "
            "Give one complex weight per channel."
        )
    _require_finite(name, weights)
    for row in np.abs(weights):
        if not row.any():
            raise InputError(f"{name}: is 0 on every channel. Give weights that drive the coil.")
        check_scale(name, row.max())
    return weights


def check_matrices(name: str, given: ArrayLike, channels: int) -> NDArray[np.complex128]:
    """Returns `(n, channels, channels)` SAR matrices. Negative eigenvalues pass: compression leaves some."""
    matrices = _numbers(name, given)
    if matrices.ndim not in (2, 3) or matrices.shape[-2:] != (channels, channels) or not matrices.size:
        shape = f"({'n, ' if name == 'vops' else ''}{channels}, {channels})"
        raise InputError(
            f"{name}: has shape {matrices.shape}, but the maps have {channels} channels. "
            f"Give this coil's, as {shape}."
        )
    matrices = matrices.reshape(-1, channels, channels)
    if len(matrices) > settings().max_vops:
        raise LimitError(
            f"{name}: has {len(matrices)} matrices, and the limit is {settings().max_vops}. "
            "Compress them further, or raise SCANSIDE_MAX_VOPS."
        )
    matrices = matrices.astype(np.complex128, copy=False)
    _require_finite(name, matrices)
    largest = 0.0
    for first in range(0, len(matrices), _MATRICES_AT_ONCE):
        some = matrices[first : first + _MATRICES_AT_ONCE]
        sizes = np.abs(some).max(axis=(1, 2))
        lopsided = (
            np.abs(some / 2 - some.conj().swapaxes(1, 2) / 2).max(axis=(1, 2)) > _MOST_ASYMMETRY / 2 * sizes
        )
        if lopsided.any():
            raise InputError(
                f"{name}: matrix {first + lopsided.argmax()} is far from Hermitian, so it gives no real SAR. "
                "Check the order of the axes, and that both triangles are filled."
            )
        largest = max(largest, sizes.max())
    if largest == 0:
        raise InputError(f"{name}: is 0 throughout, so it limits nothing. Give this coil's matrices.")
    check_scale(name, largest)
    return matrices


def channels_in_use(options: PtxOptions, channels: int) -> NDArray[np.bool_]:
    """Returns True for each channel that `channels_off` does not name."""
    if max(options.channels_off, default=0) > channels:
        raise InputError(
            f"channels_off: names channel {max(options.channels_off)}, but the maps have {channels}. "
            "Count channels from 1."
        )
    used = np.array([channel + 1 not in options.channels_off for channel in range(channels)])
    if not used.any():
        raise InputError("channels_off: names every channel. Leave at least one on.")
    return used
