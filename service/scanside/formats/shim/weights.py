"""Weights as files and arrays, in and out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.parts.request_files import RequestFiles
from scanside.formats.shim.weights_text import parse_weights

if TYPE_CHECKING:
    from scanside.shim.result import RoundedShims

_TEXT_DECIMALS = 3
_PULSEQ_DECIMALS = 6


def read_weights(
    inputs: RequestFiles, part: str, typed: Sequence[Sequence[complex]] | None, channels: int
) -> NDArray[np.complex128] | None:
    """`(shims, channels)`, from the option's text, a text file or an array."""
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


def write_text(shims: RoundedShims, notes: Sequence[str]) -> str:
    """One line of magnitude and degrees per shim, as Shimming Toolbox writes it; then comments."""
    lines = (
        " ".join(f"{value:.{_TEXT_DECIMALS}f}" for pair in zip(*shim, strict=True) for value in pair) + "\n"
        for shim in zip(shims.magnitude, shims.phase_deg, strict=True)
    )
    return "".join(lines) + _comments(
        shims, ["Each line has magnitude and degrees for each channel.", *notes]
    )


def written_digits(text: str) -> tuple[list[list[str]], str]:
    """Each shim's numbers, and the common scale, as `write_text` wrote them: the limits hold for those."""
    lines = text.splitlines()
    scale = next(line.removeprefix("# scale: ") for line in lines if line.startswith("# scale: "))
    return [line.split() for line in lines if not line.startswith("#")], scale


def write_pulseq(shims: RoundedShims, notes: Sequence[str]) -> str:
    """The `RF_SHIMS` table of a Pulseq 1.5.1 file: id, channels, then magnitude and radians."""
    lines = [_comments(shims, notes), "extension RF_SHIMS 1\n"]
    for number, shim in enumerate(zip(shims.magnitude, np.radians(shims.phase_deg), strict=True), 1):
        pairs = (f"{size:.{_PULSEQ_DECIMALS}f} {phase:.15g}" for size, phase in zip(*shim, strict=True))
        lines.append(f"{number} {len(shim[0])} {' '.join(pairs)}\n")
    return "".join(lines)


def _comments(shims: RoundedShims, notes: Sequence[str]) -> str:
    return "".join(f"# {' '.join(note.split())}\n" for note in (f"scale: {shims.scale:.6g}", *notes))


WRITERS = {"text": (write_text, _TEXT_DECIMALS), "pulseq": (write_pulseq, _PULSEQ_DECIMALS)}
"""Each format's writer, and the decimals that the shims must already be rounded to."""
