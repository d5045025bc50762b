"""Drives designed weights to the target, as far as the limits allow, and measures what is driven."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from scanside.shim.limits import Limits
from scanside.shim.metrics import Spread, Voxels, spread
from scanside.shim.regions import Region, Response
from scanside.shim.result import Metrics, Shim, from_polar, to_polar


class Driver:
    def __init__(self, regions: Sequence[Region], limits: Limits, target: float, drive: float) -> None:
        """`drive` takes the baseline to the target over the whole mask."""
        self.regions, self.limits, self.target, self.drive = regions, limits, target, drive
        self._baseline_peaks = self._peaks(limits.baseline[None])[0]

    def shims(self, responses: Sequence[Response]) -> tuple[list[Shim], Metrics]:
        """Each region's shim, and the metrics of all together."""
        magnitude, phase_deg, norms = to_polar(np.array([response.weights for response in responses]))
        written = from_polar(magnitude, phase_deg)
        wanted = [self.target * region.share_of_target for region in self.regions]
        full = np.array(wanted) * norms / [response.spread.mean for response in responses]
        scales = np.minimum(full, self.limits.most_scale(written))
        peaks = self._peaks(self.limits.loads.of(written * scales[:, None]))
        reached, gains = np.round(scales / full, 8).tolist(), (scales / norms).tolist()
        shims = [
            Shim(
                magnitude[index],
                phase_deg[index],
                float(scales[index]),
                region.slices,
                len(region.voxels.offsets),
                reached[index],
                self._metrics(responses[index].spread, gains[index], wanted[index], peaks[index]),
                self._metrics(region.baseline.spread, self.drive, wanted[index], self._baseline_peaks),
            )
            for index, region in enumerate(self.regions)
        ]
        power, channel, local_sar, global_sar = np.transpose(peaks)
        together = [power.mean(), channel.max(), local_sar.mean(), global_sar.mean()]
        return shims, self._overall(responses, gains, list(map(float, together)))

    def overall_baseline(self) -> Metrics:
        baselines = [region.baseline for region in self.regions]
        return self._overall(baselines, [self.drive] * len(baselines), self._baseline_peaks)

    def _overall(self, responses: Sequence[Response], gains: list[float], peaks: list[float]) -> Metrics:
        if len(responses) == 1:
            return self._metrics(
                responses[0].spread, gains[0], self.target * self.regions[0].share_of_target, peaks
            )
        field = np.concatenate(
            [response.field * gain for response, gain in zip(responses, gains, strict=True)]
        )
        voxels, share = self._all_voxels
        return self._metrics(
            spread(field, voxels, self.regions[0].maps.b1.shape[1]), 1.0, self.target * share, peaks
        )

    @cached_property
    def _all_voxels(self) -> tuple[Voxels, float]:
        """The regions' voxels as one set, and its share of the target."""
        shares = [region.share_of_target for region in self.regions]
        share = float(np.average(shares, weights=[region.summed_weight for region in self.regions]))
        parts = [
            region.voxels._replace(pattern=region.voxels.pattern * (region.share_of_target / share))
            for region in self.regions
        ]
        return Voxels(*map(np.concatenate, zip(*parts, strict=True))), share

    def _peaks(self, values: NDArray[np.float64]) -> list[list[float]]:
        """Per shim: its power, its most loaded channel's, and its local and global SAR."""
        loads = self.limits.loads
        kinds = (loads.power, loads.channels, loads.local_sar, loads.global_sar)
        peaks: list[list[float]] = np.transpose(
            [values[:, rows].max(axis=1, initial=0) for rows in kinds]
        ).tolist()
        return peaks

    def _metrics(self, field: Spread, gain: float, wanted_mean: float, peaks: list[float]) -> Metrics:
        power, channel, local_sar, global_sar = peaks
        has_vops = self.limits.loads.has_vops
        return Metrics(
            cov=field.cov,
            rmse=field.rmse(gain, wanted_mean),
            null_voxels=field.null_voxels,
            power_ratio=power / self._baseline_peaks[0],
            peak_channel_ratio=channel / self._baseline_peaks[1],
            sar_ratio=local_sar / self._baseline_peaks[2] if has_vops else None,
            mean_field=gain * field.mean,
            pattern_error=field.pattern_error,
            power=power,
            peak_amplitude=channel**0.5,
            local_sar=local_sar if has_vops else None,
            global_sar=global_sar if self.limits.loads.has_global_q else None,
        )
