"""The limits that a scanner states in its own files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class MatrixLimit(NamedTuple):
    """A limit on the time average of `wᴴQw`, with `w` in volts, for each matrix `Q`."""

    quantity: str
    """In words, as "Coil power"."""
    unit: str
    limit: float
    matrices: NDArray[np.number]
    """`(n, channels, channels)`"""


@dataclass(frozen=True)
class ScannerLimits:
    """What a request's files say of limits. The default is a request with no such files."""

    volts: Sequence[float] | None = None
    """The most peak amplitude: one number, or one per channel."""
    local_sar: float | None = None
    """The most time-averaged local SAR at the request's VOPs, in W/kg."""
    others: Sequence[MatrixLimit] = ()
    """Limits on further matrices."""
    gradient_mt_m: float | None = None
    slew_t_m_s: float | None = None
    """The most that each gradient axis gives, like `gradient_mt_m`."""
    either_reading: bool = False
    """Whether the request's VOPs may be meant transposed, so that limits must hold both ways."""
