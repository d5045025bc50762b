"""What the result of any RF design holds, whether a shim or a pulse."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.options import Options
from scanside.ptx.usage import LoadMetrics, Usage

_PLAIN = {type(None), bool, int, float, np.float64, str, dict}


@dataclass(frozen=True, eq=False)
class Weights:
    """One complex weight per channel: `scale * magnitude` at `phase_deg`."""

    magnitude: NDArray[np.float64]
    """Of unit L2 norm."""
    phase_deg: NDArray[np.float64]
    scale: float

    @property
    def weights(self) -> NDArray[np.complex128]:
        """The complex weights as driven."""
        return from_polar(self.scale * self.magnitude, self.phase_deg)


@dataclass(frozen=True, eq=False)
class Baseline(Weights):
    """The default weights. `scale` drives them to the target over the whole mask."""

    estimated: bool


@dataclass(frozen=True, eq=False)
class PtxDesign:
    """What a design says of its inputs and its limits."""

    limits: list[Usage]
    """Every limit that was applied, and how near the design comes to it."""
    channel_power_w: NDArray[np.float64] | None
    """Each channel's mean power over the TR. None without one."""
    shortest_tr_ms: float | None
    """At which the scanner's limits on mean SAR and power hold. None without them, or without volts."""
    baseline: Baseline
    voxels: int
    voxels_without_signal: int
    """Left out of the mask, because every channel is 0 or NaN there."""
    dead_channels: list[int]
    """Counted from 1, like `weak_channels`."""
    weak_channels: list[int]
    local_sar_assessed: bool
    """False with no VOPs, and with diagonal ones: those give a `sar_ratio`, but only cap channels' power."""
    warnings: list[str]
    device: str
    model: str | None
    timing_ms: dict[str, float]
    mask: NDArray[np.bool_] = field(repr=False)
    """`(x, y, z)`: the voxels that the design is for."""

    def reply(self) -> dict[str, Any]:
        """Returns everything but the images and waveforms, ready for JSON. A subclass's fields lead."""
        reply: dict[str, Any] = _plain(self)
        return dict(sorted(reply.items(), key=lambda item: item[0] in _shown_fields(PtxDesign)))


def from_polar(magnitude: NDArray[np.float64], phase_deg: NDArray[np.float64]) -> NDArray[np.complex128]:
    """Returns complex weights."""
    return np.asarray(magnitude * np.exp(1j * np.radians(phase_deg)))


def to_polar(weights: NDArray[np.complex128]) -> tuple[NDArray[np.float64], ...]:
    """Returns magnitudes of unit norm, phases in degrees, and the norm, along the last axis."""
    norm = np.linalg.norm(weights, axis=-1)
    return np.abs(weights) / norm[..., None], np.where(weights == 0, 0, np.angle(weights, deg=True)), norm


def _plain(value: Any) -> Any:
    """Dataclasses become dicts, less the fields kept from `repr`, and arrays become lists."""
    match value:
        case np.ndarray():
            return value.tolist()
        case LoadMetrics():
            return {**value.__dict__}
        case list():
            return [*value] if not value or value[0].__class__ in _PLAIN else [*map(_plain, value)]
        case Options():
            return value.model_dump(mode="json")
    given = value.__dict__
    return {
        name: given[name] if given[name].__class__ in _PLAIN else _plain(given[name])
        for name in _shown_fields(value.__class__)
    }


@cache
def _shown_fields(kind: type) -> list[str]:
    return [item.name for item in fields(kind) if item.repr]
