"""What a design returns."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from scanside.options import Options
from scanside.ptx.usage import LoadMetrics, Usage
from scanside.shim.options import ShimOptions

if TYPE_CHECKING:
    from scanside.ptx.limits import Limits
    from scanside.ptx.maps import Maps


@dataclass(frozen=True)
class Metrics(LoadMetrics):
    """Of weights as driven. Ratios are over the baseline driven to the target over the whole mask."""

    cov: float
    """The field's standard deviation over its mean."""
    rmse: float
    """The RMS difference of the field and the target."""
    null_voxels: int
    mean_field: float
    min_field: float
    """In the weakest voxel. With a target map, each voxel's field is first divided by the map's shape."""
    pattern_error: float
    """RMS difference of the field and the target map, each over its mean; the CoV when there is no map."""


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
class Shim(Weights):
    """One region's weights, as the drive of one band."""

    slices: list[int]
    """Those in which the region has voxels."""
    bands: int
    """Of its pulse, which peaks at so many times the weights."""
    voxels: int
    reached: float
    """The fraction of the target that the limits leave."""
    metrics: Metrics
    baseline: Metrics
    excited: list[int] = field(repr=False)
    """All the slices that its pulse excites."""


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
    """Designs from the tightest limit that can be met to where it binds no more."""

    option: str
    """The option that `limit` is a value of."""
    points: list[TradeoffPoint]


@dataclass(frozen=True, eq=False)
class ShimDesign:
    """A request's shims, with all that was measured of them."""

    shims: list[Shim]
    overall: Metrics
    """The whole mask as driven. Peaks are the highest shim's, and ratios the mean. Power and SAR are the
    mean too, or with a TR the sum."""
    overall_baseline: Metrics
    limits: list[Usage]
    """Every limit that was applied, and how near the shims come to it."""
    channel_power_w: NDArray[np.float64] | None
    """Each channel's mean power over the TR. None without one."""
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
    bounds: Limits = field(repr=False)
    """What rounded weights are checked against."""

    def reply(self) -> dict[str, Any]:
        """Returns everything but the images, ready for JSON."""
        reply: dict[str, Any] = plain(self)
        return reply

    def field(self) -> NDArray[np.float32]:
        """Returns the `(x, y, z)` field as driven, in and outside the mask. NaN in slices with no shim."""
        weights = np.full((self.mask.shape[2], self.maps.channels), np.nan, np.complex128)
        for shim in self.shims:
            weights[shim.excited] = shim.weights
        return self.maps.field(weights)

    def baseline_field(self) -> NDArray[np.float32]:
        """Returns the `(x, y, z)` field of the baseline, driven to the target."""
        return self.maps.field(np.tile(self.baseline.weights, (self.mask.shape[2], 1)))


def from_polar(magnitude: NDArray[np.float64], phase_deg: NDArray[np.float64]) -> NDArray[np.complex128]:
    """Returns complex weights."""
    return np.asarray(magnitude * np.exp(1j * np.radians(phase_deg)))


def to_polar(weights: NDArray[np.complex128]) -> tuple[NDArray[np.float64], ...]:
    """Returns magnitudes of unit norm, phases in degrees, and the norm, along the last axis."""
    norm = np.linalg.norm(weights, axis=-1)
    return np.abs(weights) / norm[..., None], np.where(weights == 0, 0, np.angle(weights, deg=True)), norm


def plain(value: Any) -> Any:
    """Returns a result for JSON: dataclasses as dicts, less the fields kept from `repr`; arrays as lists."""
    if isinstance(value, LoadMetrics):
        return dict(vars(value))
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, Options):
        return value.model_dump(mode="json")
    if value is None or isinstance(value, float | int | str | dict):
        return value
    return {name: plain(getattr(value, name)) for name in _shown_fields(value.__class__)}


@cache
def _shown_fields(kind: type) -> list[str]:
    return [item.name for item in fields(kind) if item.repr]
