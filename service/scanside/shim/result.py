"""What a design returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.result import PtxDesign, Weights
from scanside.ptx.usage import LoadMetrics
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
class ShimDesign(PtxDesign):
    """A request's shims, with all that was measured of them."""

    shims: list[Shim]
    overall: Metrics
    """The whole mask as driven. Peaks are the highest shim's, and ratios the mean. Power and SAR are the
    mean too, or with a TR the sum."""
    overall_baseline: Metrics
    target: float
    tradeoff: Tradeoff | None
    method: str
    options: ShimOptions

    maps: Maps = field(repr=False)
    """Of the request's own array, not a copy."""
    bounds: Limits = field(repr=False)
    """What rounded weights are checked against."""

    def field(self) -> NDArray[np.float32]:
        """Returns the `(x, y, z)` field as driven, in and outside the mask. NaN in slices with no shim."""
        weights = np.full((self.mask.shape[2], self.maps.channels), np.nan, np.complex128)
        for shim in self.shims:
            weights[shim.excited] = shim.weights
        return self.maps.field(weights)

    def baseline_field(self) -> NDArray[np.float32]:
        """Returns the `(x, y, z)` field of the baseline, driven to the target."""
        return self.maps.field(np.tile(self.baseline.weights, (self.mask.shape[2], 1)))
