"""A pulse as the scanner plays it: on the site's gradient axes, and from the isocentre.

A pulse is designed about its own centre `c`. There the scanner's gradients add the field `G · c`, which turns
the spins by `θ(t) = γ ∫ G · c dt`. RF times `exp(−iθ)` turns with them: a phase offset for each sub-pulse,
and under a slice-select gradient a frequency offset too.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.pulse.timing import RAD_PER_MM
from scanside.volume import directions

if TYPE_CHECKING:
    from scanside.pulse.result import Pulse

# A sample that is held while the spins turn by θ loses θ² / 24 of its effect: here, 0.2%.
_MOST_TURN_RAD = 0.2
_OVERSAMPLING = (1, 2, 5, 10)
_NOTABLE_LOSS = 0.01


class Playout(NamedTuple):
    """One pulse's samples for a file."""

    slices: list[int]
    rf_volts: NDArray[np.complex128]
    """`(samples × oversampling, channels)`, in the scanner's convention."""
    gradient_mt_m: NDArray[np.float64]
    """`(samples, 3)`, on the scanner's axes."""
    oversampling: int


def at_isocentre(
    pulse: Mapping[str, Any],
    rf_volts: NDArray[np.complex128],
    gradient_mt_m: NDArray[np.float64],
    site: Mapping[str, Any],
) -> Playout:
    """Returns the samples to write for one of a reply's `pulses`, given its waveforms and the `site`."""
    rf_volts, gradient_mt_m = rf_volts[: pulse["samples"]], gradient_mt_m[: pulse["samples"]]
    turns = RAD_PER_MM * gradient_mt_m @ pulse["centre_mm"]
    fastest = _fastest(turns, rf_volts)
    factor = next((each for each in _OVERSAMPLING if fastest <= _MOST_TURN_RAD * each), _OVERSAMPLING[-1])
    turns = np.repeat(turns / factor, factor)
    offsets = np.exp((1j if site["conjugate_weights"] else -1j) * (np.cumsum(turns) - turns / 2))
    axes = directions(site["gradient_axes"])
    return Playout(
        pulse["slices"],
        np.repeat(rf_volts, factor, axis=0) * offsets[:, None],
        gradient_mt_m @ axes.T + 0.0,
        factor,
    )


def warnings(pulses: Sequence[Pulse]) -> list[str]:
    """Returns what could make the files differ from the prediction."""
    found = []
    fastest = max(
        _fastest(RAD_PER_MM * each.gradient_mt_m @ each.centre_mm, each.rf_volts) for each in pulses
    )
    if (loss := 1 - np.sinc(fastest / _OVERSAMPLING[-1] / (2 * np.pi))) > _NOTABLE_LOSS:
        found.append(
            "The slices farthest from the isocentre need a frequency offset that samples of 1 µs hardly "
            f"follow, and lose up to {loss:.0%} of their flip angle. Widen slice_mm, or lengthen pulse_ms."
        )
    return found


def _fastest(turns: NDArray[np.float64], rf_volts: NDArray[np.complex128]) -> float:
    return float(np.abs(turns[rf_volts.any(axis=1)]).max(initial=0))
