"""Drives designed weights to the target, as far as the limits allow, and measures what is driven."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scanside.ptx.forms import Reals
from scanside.ptx.limits import OHMS, Limits
from scanside.shim.region.metrics import null_voxels
from scanside.shim.region.region import Region, Response
from scanside.shim.result import Metrics, Shim, from_polar, to_polar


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
        self._baseline_figures = self._figures(np.tile(limits.baseline, (len(regions), 1)))

    def shims(self, responses: Sequence[Response]) -> tuple[list[Shim], Metrics]:
        """Returns each region's shim, and the metrics of all together."""
        magnitude, phase_deg, norms = to_polar(np.array([response.weights for response in responses]))
        wanted = np.array([self._target * region.voxels.share_of_target for region in self._regions])
        full = wanted * norms / [response.moments.mean for response in responses]
        written = from_polar(magnitude, phase_deg)
        reached = self._limits.allowed(written * full[:, None], self.bands)
        scales = full * reached
        *figures, together = self._figures(self._limits.loads.of(written * scales[:, None]))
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

    def channel_power_w(self, shims: Sequence[Shim]) -> Reals | None:
        """Returns each channel's mean power over the TR, or None without one."""
        if not self._limits.shared:
            return None
        squares = sum(shim.bands * (shim.scale * shim.magnitude) ** 2 for shim in shims)
        return np.asarray(squares * self._limits.duty / OHMS)

    def _figures(self, values: Reals) -> list[dict[str, float | None]]:
        """The metrics of power and SAR for each row of `(shims, loads)`, and last for all together."""
        limits, loads, bands = self._limits, self._limits.loads, np.array(self.bands)
        ratios, means = values * limits.over_baseline, values * (bands[:, None] * limits.duty)

        def highest(of: Reals, rows: slice) -> Reals:
            return np.asarray(of[..., rows].max(axis=-1, initial=0))

        def energy(rows: slice, factor: float = 1.0) -> list[float]:
            each = highest(means, rows) * factor
            return [
                *each.tolist(),
                float(highest(means.sum(axis=0), rows) * factor if limits.shared else each.mean()),
            ]

        def ending(each: Reals, together: float) -> list[float]:
            return [*each.tolist(), float(together)]

        power, channel, sar = (
            highest(ratios, rows) for rows in (loads.power, loads.channels, loads.local_sar)
        )
        amplitude, absent = bands * np.sqrt(highest(values, loads.channels)), [None] * (len(values) + 1)
        columns: dict[str, Sequence[float | None]] = {
            "power_ratio": ending(power, power.mean()),
            "peak_channel_ratio": ending(channel, channel.max()),
            "sar_ratio": ending(sar, sar.mean()) if loads.has_vops else absent,
            "power": energy(loads.power),
            "peak_amplitude": ending(amplitude, amplitude.max()),
            "channel_power_w": energy(loads.channels, 1 / OHMS) if limits.shared else absent,
            "local_sar": energy(loads.local_sar) if loads.has_vops else absent,
            "global_sar": energy(loads.global_sar) if loads.has_global_q else absent,
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _metrics(self, parts: Sequence[_Driven], figures: dict[str, float | None]) -> Metrics:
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
            **figures,  # type: ignore[arg-type]
        )
