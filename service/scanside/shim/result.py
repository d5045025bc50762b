"""What a design returns."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, is_dataclass
from decimal import ROUND_DOWN, Context
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from scanside.shim.options import ShimOptions

if TYPE_CHECKING:
    from scanside.ptx.limits import Limits
    from scanside.ptx.maps import Maps

_LEAST_KEPT = 0.995


@dataclass(frozen=True)
class Metrics:
    """Of weights as driven. Ratios are over the baseline driven to the target over the whole mask."""

    cov: float
    rmse: float
    null_voxels: int
    power_ratio: float
    peak_channel_ratio: float
    """Of forward power in the most loaded channel."""
    sar_ratio: float | None
    mean_field: float
    pattern_error: float
    """RMS difference of the field and the target map, each over its mean; the CoV when there is no map."""
    power: float
    peak_amplitude: float
    local_sar: float | None
    global_sar: float | None


@dataclass(frozen=True, eq=False)
class Weights:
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
    """`scale` drives it to the target over the whole mask."""

    estimated: bool


@dataclass(frozen=True, eq=False)
class Shim(Weights):
    slices: list[int]
    voxels: int
    reached: float
    """The fraction of the target that the limits leave."""
    metrics: Metrics
    baseline: Metrics


@dataclass(frozen=True, eq=False)
class TradeoffPoint:
    """The design under one value of `max_power_ratio` or `max_sar_ratio`."""

    limit: float
    cov: float
    """The mean over the shims."""
    overall: Metrics
    shims: list[Shim]


@dataclass(frozen=True, eq=False)
class Tradeoff:
    option: str
    """The option that `limit` is a value of."""
    points: list[TradeoffPoint]


@dataclass(frozen=True, eq=False)
class RoundedShims:
    """Shims for a coarse format. Shim `i` is driven as `scale * magnitude[i]` at `phase_deg[i]`."""

    magnitude: NDArray[np.float64]
    """`(shims, channels)`, at most 1."""
    phase_deg: NDArray[np.float64]
    scale: float
    """Has six significant digits."""
    reached: list[float]
    """Each shim's fraction of the target, once `scale` is lowered for the rounded digits."""


@dataclass(frozen=True, eq=False)
class ShimDesign:
    shims: list[Shim]
    overall: Metrics
    """The whole mask as driven. Power and SAR are means over the shims, and peaks are the highest."""
    overall_baseline: Metrics
    target: float
    baseline: Baseline
    tradeoff: Tradeoff | None
    voxels: int
    voxels_without_signal: int
    """Left out of the mask, because every channel is 0 or NaN there."""
    dead_channels: list[int]
    """Counted from 1, like `weak_channels`."""
    weak_channels: list[int]
    local_sar_assessed: bool
    """False with no VOPs, and with diagonal ones: those give a `sar_ratio`, but only cap channels' power."""
    warnings: list[str]
    method: str
    device: str
    model: str | None
    timing_ms: dict[str, float]
    options: ShimOptions

    mask: NDArray[np.bool_] = field(repr=False)
    """`(x, y, z)`: the voxels that were shimmed."""
    maps: Maps = field(repr=False)
    """Of the request's own array, not a copy."""
    limits: Limits = field(repr=False)

    def reply(self) -> dict[str, Any]:
        """Everything but the images, ready for JSON."""
        reply: dict[str, Any] = _plain(self)
        return reply

    def field(self) -> NDArray[np.float32]:
        """`(x, y, z)`: the field as driven, inside and outside the mask. NaN in slices that have no shim."""
        weights = np.full((self.mask.shape[2], self.maps.channels), np.nan, np.complex128)
        for shim in self.shims:
            weights[shim.slices] = shim.weights
        return self.maps.field(weights)

    def baseline_field(self) -> NDArray[np.float32]:
        """`(x, y, z)`: the field of the baseline, driven to the target."""
        return self.maps.field(np.tile(self.baseline.weights, (self.mask.shape[2], 1)))

    def rounded(self, decimals: int) -> RoundedShims:
        """The shims at fewer decimals, with their relative scale kept and every limit held as driven."""
        top = max(shim.scale for shim in self.shims)
        exact = np.array([shim.magnitude * (shim.scale / top) for shim in self.shims])
        phase_deg = np.round([shim.phase_deg for shim in self.shims], decimals) + 0.0  # No "-0.000".
        magnitude = np.round(exact, decimals)
        allowed = self.limits.most_scale(from_polar(magnitude, phase_deg))
        # A small magnitude on its limit, if rounded up, would take the common scale down with it.
        if (costly := allowed < _LEAST_KEPT * top).any():
            magnitude[costly] = np.floor(exact[costly] * 10**decimals) / 10**decimals
            allowed = self.limits.most_scale(from_polar(magnitude, phase_deg))
        scale = significant(min(top, allowed.min()), 6, ROUND_DOWN)
        kept = scale / top * (magnitude * exact).sum(axis=1) / np.square(exact).sum(axis=1)
        return RoundedShims(
            magnitude, phase_deg, scale, (kept * [shim.reached for shim in self.shims]).tolist()
        )


def from_polar(magnitude: NDArray[np.float64], phase_deg: NDArray[np.float64]) -> NDArray[np.complex128]:
    return np.asarray(magnitude * np.exp(1j * np.radians(phase_deg)))


def to_polar(weights: NDArray[np.complex128]) -> tuple[NDArray[np.float64], ...]:
    """Magnitudes of unit norm, phases in degrees, and the norm, along the last axis."""
    norm = np.linalg.norm(weights, axis=-1)
    return np.abs(weights) / norm[..., None], np.where(weights == 0, 0, np.angle(weights, deg=True)), norm


def significant(value: float, digits: int, rounding: str) -> float:
    """`value` at so many significant digits, by one of `decimal`'s roundings."""
    return float(Context(prec=digits, rounding=rounding).create_decimal(repr(float(value))))


def _plain(value: Any) -> Any:
    if isinstance(value, Metrics):
        return dict(vars(value))
    if is_dataclass(value):
        return {item.name: _plain(getattr(value, item.name)) for item in fields(value) if item.repr}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, ShimOptions):
        return value.model_dump(mode="json")
    return value.tolist() if isinstance(value, np.ndarray) else value
