"""Drives designed weights to the target, as far as the limits allow, and measures what is driven."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.limits import Limits
from scanside.shim.region.metrics import null_voxels
from scanside.shim.region.regions import Region, Response
from scanside.shim.result import Metrics, Shim, from_polar, to_polar


class _Driven(NamedTuple):
    region: Region
    response: Response
    gain: float
    """What the response's weights are multiplied by."""


class Driver:
    def __init__(self, regions: Sequence[Region], limits: Limits, target: float, drive: float) -> None:
        """`drive` takes the baseline to the target over the whole mask."""
        self._regions, self._limits, self._target = regions, limits, target
        self._baselines = [_Driven(region, region.baseline, drive) for region in regions]
        self._baseline_peaks: list[float] = self._peaks(limits.baseline[None])[0].tolist()

    def shims(self, responses: Sequence[Response]) -> tuple[list[Shim], Metrics]:
        """Each region's shim, and the metrics of all together."""
        magnitude, phase_deg, norms = to_polar(np.array([response.weights for response in responses]))
        written = from_polar(magnitude, phase_deg)
        wanted = np.array([self._target * region.share_of_target for region in self._regions])
        full = wanted * norms / [response.spread.mean for response in responses]
        scales = np.minimum(full, self._limits.most_scale(written))
        peaks = self._peaks(self._limits.loads.of(written * scales[:, None]))
        driven = list(map(_Driven, self._regions, responses, (scales / norms).tolist()))
        reached = np.round(scales / full, 8)
        shims = [
            Shim(
                magnitude=magnitude[index],
                phase_deg=phase_deg[index],
                scale=float(scales[index]),
                slices=region.slices,
                voxels=len(region.voxels.offsets),
                reached=float(reached[index]),
                metrics=self._metrics([driven[index]], peaks[index].tolist()),
                baseline=self._metrics([self._baselines[index]], self._baseline_peaks),
            )
            for index, region in enumerate(self._regions)
        ]
        if len(shims) == 1:
            return shims, shims[0].metrics
        together = peaks.mean(axis=0)
        together[1] = peaks[:, 1].max()
        return shims, self._metrics(driven, together.tolist())

    def overall_baseline(self) -> Metrics:
        return self._metrics(self._baselines, self._baseline_peaks)

    def _peaks(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Per shim: its power, its most loaded channel's, and its local and global SAR."""
        loads = self._limits.loads
        kinds = (loads.power, loads.channels, loads.local_sar, loads.global_sar)
        return np.transpose([values[:, rows].max(axis=1, initial=0) for rows in kinds])

    def _metrics(self, parts: Sequence[_Driven], peaks: list[float]) -> Metrics:
        """Of the parts' voxels as one set, pooled from each part's moments."""
        summed_weight = mean = wanted = 0.0
        for region, response, gain in parts:
            summed_weight += region.summed_weight
            mean += region.summed_weight * gain * response.spread.mean
            wanted += region.summed_weight * region.share_of_target
        mean, wanted = mean / summed_weight, wanted / summed_weight
        variance = error = pattern_error = 0.0
        nulls = 0
        for region, (_, field, spread), gain in parts:
            share, own_mean = region.summed_weight / summed_weight, gain * spread.mean
            expected = mean * region.share_of_target / wanted
            variance += share * ((own_mean * spread.cov) ** 2 + (own_mean - mean) ** 2)
            error += share * spread.squared_error(gain, self._target * region.share_of_target)
            pattern_error += share * spread.squared_error(gain, expected)
            nulls += null_voxels(field, region.voxels, expected / gain)
        power, channel, local_sar, global_sar = peaks
        loads = self._limits.loads
        return Metrics(
            cov=math.sqrt(variance) / mean,
            rmse=math.sqrt(error),
            null_voxels=nulls,
            power_ratio=power / self._baseline_peaks[0],
            peak_channel_ratio=channel / self._baseline_peaks[1],
            sar_ratio=local_sar / self._baseline_peaks[2] if loads.has_vops else None,
            mean_field=mean,
            pattern_error=math.sqrt(pattern_error) / mean,
            power=power,
            peak_amplitude=math.sqrt(channel),
            local_sar=local_sar if loads.has_vops else None,
            global_sar=global_sar if loads.has_global_q else None,
        )
