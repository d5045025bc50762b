"""Drives designed weights to the target, as far as the limits allow, and measures what is driven."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from scanside.ptx.limits import Limits
from scanside.ptx.result import from_polar, to_polar
from scanside.shim.region.metrics import null_voxels
from scanside.shim.region.region import Region, Response
from scanside.shim.result import Metrics, Shim


class _Driven(NamedTuple):
    region: Region
    response: Response
    gain: float
    """What the response's weights are multiplied by."""


class Driver:
    """Turns responses into shims. `drive` takes the baseline to the target over the whole mask."""

    def __init__(self, regions: Sequence[Region], limits: Limits, target: float, drive: float) -> None:
        self._regions, self._limits, self._target = regions, limits, target
        self.bands = [region.group.bands for region in regions]
        self._baselines = [_Driven(region, region.baseline, drive) for region in regions]
        self._baseline_figures = limits.figures(
            limits.of_shims(np.tile(drive * regions[0].baseline.weights, (len(regions), 1)), self.bands)
        )

    def shims(self, responses: Sequence[Response]) -> tuple[list[Shim], Metrics]:
        """Returns each region's shim, and the metrics of all together."""
        magnitude, phase_deg, norms = to_polar(np.array([response.weights for response in responses]))
        wanted = np.array([self._target * region.voxels.share_of_target for region in self._regions])
        full = wanted * norms / [response.moments.mean for response in responses]
        written = from_polar(magnitude, phase_deg)
        reached = self._limits.allowed(self._limits.of_shims(written * full[:, None], self.bands))
        scales = full * reached
        *figures, together = self._limits.figures(
            self._limits.of_shims(written * scales[:, None], self.bands)
        )
        driven = list(map(_Driven, self._regions, responses, (scales / norms).tolist()))
        shims = [
            Shim(
                magnitude=magnitude[index],
                phase_deg=phase_deg[index],
                scale=float(scales[index]),
                slices=region.slices,
                bands=region.group.bands,
                voxels=len(region.voxels.offsets),
                reached=round(float(reached[index]), 8),
                metrics=self._metrics([driven[index]], figures[index]),
                baseline=self._metrics([self._baselines[index]], self._baseline_figures[index]),
                excited=region.group.slices,
            )
            for index, region in enumerate(self._regions)
        ]
        return shims, shims[0].metrics if len(shims) == 1 else self._metrics(driven, together)

    def overall_baseline(self) -> Metrics:
        """Returns the metrics of the baseline, played in the place of each shim."""
        return self._metrics(self._baselines, self._baseline_figures[-1])

    def _metrics(self, parts: Sequence[_Driven], figures: dict[str, Any]) -> Metrics:
        """Of the parts' voxels as one set, pooled from each part's moments."""
        summed_weight = mean = wanted = 0.0
        for region, response, gain in parts:
            summed_weight += region.summed_weight
            mean += region.summed_weight * gain * response.moments.mean
            wanted += region.summed_weight * region.voxels.share_of_target
        mean, wanted = mean / summed_weight, wanted / summed_weight
        variance = error = pattern_error = 0.0
        nulls, least = 0, math.inf
        for region, (_, field, moments), gain in parts:
            share, own_mean = region.summed_weight / summed_weight, gain * moments.mean
            relative = region.voxels.share_of_target / wanted
            variance += share * ((own_mean * moments.cov) ** 2 + (own_mean - mean) ** 2)
            error += share * moments.squared_error(gain, self._target * region.voxels.share_of_target)
            pattern_error += share * moments.squared_error(gain, mean * relative)
            nulls += null_voxels(field, region.voxels, moments, mean * relative / gain)
            least = min(least, own_mean * moments.least / relative)
        return Metrics(
            cov=math.sqrt(variance) / mean,
            rmse=math.sqrt(error),
            null_voxels=nulls,
            mean_field=mean,
            min_field=least,
            pattern_error=math.sqrt(pattern_error) / mean,
            **figures,
        )
