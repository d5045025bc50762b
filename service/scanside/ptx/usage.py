"""What a reply says of power and SAR."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    """How near some pulses come to one limit, in the channel or matrix that comes nearest."""

    quantity: str
    set_by: str
    """An option's name, or `scanner`."""
    unit: str
    value: float
    limit: float | None
    """None where it is lifted."""

    @property
    def fraction(self) -> float:
        """The value over the limit."""
        return self.value / (self.limit or math.inf)


@dataclass(frozen=True)
class LoadMetrics:
    """Power and SAR as driven. Ratios are over the baseline's."""

    power_ratio: float
    peak_channel_ratio: float
    """Of forward power in the most loaded channel."""
    sar_ratio: float | None
    power: float
    """The sum of squared amplitudes. Like `channel_power_w` and SAR, it counts each band, and with a TR it is
    the mean over that."""
    peak_amplitude: float
    """Of the pulse that is played, with all its bands."""
    channel_power_w: float | None
    """Of the most loaded channel. None without a TR."""
    local_sar: float | None
    global_sar: float | None
