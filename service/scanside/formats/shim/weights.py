"""Reads weights from text, a file or an array."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.parts.request_files import RequestFiles
from scanside.formats.shim.weights_text import parse_weights


def read_weights(
    inputs: RequestFiles, part: str, typed: Sequence[Sequence[complex]] | None, channels: int
) -> NDArray[np.complex128] | None:
    """Returns `(shims, channels)` weights, from the option's text, a text file or an array."""
    if typed is None and (text := inputs.sent_text(part)) is not None:
        try:
            typed = parse_weights(text)
        except ValueError as error:
            raise InputError(f"{part}: {error}.") from None
    if typed is not None:
        if counts := {len(row) for row in typed} - {channels}:
            raise InputError(
                f"{part}: has {min(counts)} pairs of magnitude and degrees, but the maps have {channels} "
                "channels. Give one pair for each."
            )
        return np.array(typed, np.complex128)
    found = inputs.find(part, lambda array: array.size == channels == max(array.shape, default=0))
    if found is None:
        return None
    shape = found.array.shape
    if shape not in ((channels,), (channels, 1)) and (len(shape) != 2 or shape[1] != channels):
        raise InputError(
            f"{part}: has shape {shape}, but the maps have {channels} channels. "
            "Give one complex weight for each, or magnitudes and degrees as text."
        )
    weights = found.array.load().astype(np.complex128).reshape(-1, channels)
    if found.array.dtype.kind != "c" and _are_ring_phases(weights[0].real):
        raise InputError(
            f"{part}: looks like a list of phases, which would be taken for amplitudes. "
            "Give one complex weight for each channel, or magnitudes and degrees as text."
        )
    return weights


def _are_ring_phases(values: NDArray[np.float64]) -> bool:
    """Whether they go round a circle in equal steps, either way, in degrees or in radians."""
    with np.errstate(invalid="ignore"):
        turns = np.diff(values) * np.array([[1], [-1]]) / np.array([[[360]], [[2 * np.pi]]]) % 1
    return len(values) > 2 and bool(np.isclose(turns, 1 / len(values), rtol=0.01).all(axis=-1).any())
