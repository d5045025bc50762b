"""The options that say which voxels count, and what a coil may be driven with."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from scanside.options import Numbers, Options, quoted, split_list

MOST_CHANNELS = 64
MOST_NUMBERS = 10_000
_LEAST_VALUE = 1e-40


def _check_limit(limit: float) -> float:
    if limit <= 0:
        raise ValueError("must be above 0. Give inf to lift it")
    if limit < _LEAST_VALUE:
        raise ValueError(f"is under {_LEAST_VALUE}. Check its unit")
    return limit


Limit = Annotated[float, AfterValidator(_check_limit)]
PerChannel = Annotated[tuple[Limit, ...], BeforeValidator(split_list), Field(min_length=1)]


def read_ranges(text: str, room: int) -> list[int]:
    """Returns the numbers that `0-3, 6` stands for. Raises `ValueError` if they are more than `room`."""
    numbers: list[int] = []
    for item in split_list(re.sub(" ?[-–] ?", "-", " ".join(text.split())).replace(",", " ")):
        if not (span := re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", item)):
            raise ValueError(f"{quoted(item)} is not a whole number or a range. Write them as 1-3, 6")
        first, last = int(span[1]), int(span[2] or span[1])
        if not 0 <= last - first < room - len(numbers):
            raise ValueError(f"the range {item} runs backwards or is too long. Write it as first-last")
        numbers += range(first, last + 1)
    return numbers


def _split_ranges(value: object) -> object:
    return read_ranges(value, MOST_NUMBERS) if isinstance(value, str) else split_list(value)


class PtxOptions(Options):
    """The region, the limits on power and SAR, and the timing that turns those into averages."""

    box_mm: Numbers | None = None
    """Use only the voxels of the mask or body whose centres are in this box: its centre and size in RAS mm,
    as `x,y,z,dx,dy,dz`. The maps need a position."""
    max_power_ratio: Limit = 2.0
    """The limit on forward power, as a multiple of the baseline's. `inf` lifts it."""
    max_sar_ratio: Limit | None = None
    """The limit on peak local SAR, as a multiple of the baseline's, where there are VOPs. `inf` lifts it. It
    is 1 by default, unless `tr_ms` and an absolute limit on local SAR are known."""
    max_power: Limit | None = None
    """The limit on the sum of the channels' squared amplitudes."""
    max_amplitude: PerChannel | None = None
    """The limit on a channel's peak amplitude, in the drive's unit, such as volts. Give one number, or one
    per channel."""
    max_local_sar: Limit | None = None
    """The limit on peak local SAR: in W/kg, for VOPs in W/kg/V² and a drive in volts. It needs `vops`."""
    max_global_sar: Limit | None = None
    """The limit on global SAR: in W/kg, for `global_q` in W/kg/V² and a drive in volts."""
    max_channel_power_w: PerChannel | None = None
    """The limit on a channel's average power, in watts at 50 ohms. Give one number, or one per channel. It
    needs `tr_ms`."""
    tr_ms: Annotated[float, Field(ge=1e-3, le=1e7)] | None = None
    """The time from one excitation of a slice to its next, in which every shim is played. Absolute power and
    SAR are then averages over it, and the design holds the scanner's own limits on them. Without it, the
    reply gives the shortest TR that those allow. Needs `pulse_ms`."""
    pulses_per_tr: Annotated[int, Field(ge=1, le=10**6)] = 1
    """How many times each shim's pulse is played in one TR. With one shim for a stack of 2D slices, count
    them here."""
    pulse_ms: Annotated[float, Field(ge=1e-3, le=1e4)] | None = None
    """The duration of the pulse."""
    channels_off: Annotated[tuple[int, ...], BeforeValidator(_split_ranges)] = ()
    """Channels to leave at weight 0, counted from 1, as in `1-4, 7`. Limits are still measured against the
    whole baseline."""

    @property
    def rf_ms(self) -> float:
        """How long one shim's pulses last in a TR; 0 where no duration is given."""
        return self.pulses_per_tr * (self.pulse_ms or 0)

    @property
    def full_power_ms(self) -> float:
        """How long a rectangle of the same peak and energy as those pulses lasts."""
        return self.rf_ms

    @property
    def duty(self) -> float:
        """One shim's mean power over its peak power; 1 without `tr_ms`."""
        return 1.0 if self.tr_ms is None else self.full_power_ms / self.tr_ms

    @field_validator("box_mm")
    @classmethod
    def _check_box(cls, box: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if box is not None and (len(box) != 6 or min(box[3:]) <= 0 or not max(map(abs, box)) < 1e6):
            raise ValueError("needs a centre and three sizes above 0, in mm. Write it as x,y,z,dx,dy,dz")
        return box

    @field_validator("channels_off")
    @classmethod
    def _check_channels(cls, channels: tuple[int, ...]) -> tuple[int, ...]:
        if any(channel < 1 for channel in channels):
            raise ValueError("channels are counted from 1. Give 1 for the first")
        return channels

    @model_validator(mode="after")
    def _check_timing(self) -> Self:
        if self.tr_ms is not None and self.pulse_ms is None:
            raise ValueError("pulse_ms: is needed to average over tr_ms. Give the pulse's duration")
        for name in ("max_channel_power_w", "pulses_per_tr"):
            if self.tr_ms is None and getattr(self, name) != PtxOptions.model_fields[name].default:
                raise ValueError(f"tr_ms: is needed for {name} to have an effect. Give it too")
        return self
