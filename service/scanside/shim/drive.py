"""Drives designed weights to the target, as far as the limits allow, and measures what is driven."""

from typing import Any

import numpy as np

from scanside.ptx.forms import Reals
from scanside.ptx.limits import Limits, Played
from scanside.ptx.result import from_polar, to_polar
from scanside.shim.region.regions import Regions, Response
from scanside.shim.result import Metrics, Shim


class Driver:
    """Turns responses into shims. `drive` takes the baseline to the target over the whole mask."""

    def __init__(self, regions: Regions, limits: Limits, target: float, drive: float) -> None:
        self._regions, self._limits, self._target = regions, limits, target
        figures = limits.figures(limits.of_shims(drive * regions.baseline.weights, regions.bands))
        *self._baselines, self.overall_baseline = self._metrics(
            regions.baseline, np.full(len(regions), drive), figures
        )

    def shims(self, responses: Response) -> tuple[list[Shim], Metrics, Played]:
        """Returns each region's shim, the metrics of all together, and their loads."""
        regions, limits = self._regions, self._limits
        magnitude, phase_deg, norms = to_polar(responses.weights)
        full = self._target * regions.voxels.share_of_target * norms / responses.moments.mean
        written = from_polar(magnitude, phase_deg)
        reached = limits.allowed(limits.of_shims(written * full[:, None], regions.bands))
        scales = full * reached
        played = limits.of_shims(written * scales[:, None], regions.bands)
        *metrics, overall = self._metrics(responses, scales / norms, limits.figures(played))
        numbers = zip(scales.tolist(), regions.voxels.counts.tolist(), reached.round(8).tolist(), strict=True)
        shims = [
            Shim(
                magnitude=magnitude[index],
                phase_deg=phase_deg[index],
                scale=scale,
                slices=regions.slices[index],
                bands=regions.groups[index].bands,
                voxels=voxels,
                reached=fraction,
                metrics=metrics[index],
                baseline=self._baselines[index],
                excited=regions.groups[index].slices,
            )
            for index, (scale, voxels, fraction) in enumerate(numbers)
        ]
        return shims, overall, played

    def _metrics(self, response: Response, gains: Reals, figures: list[dict[str, Any]]) -> list[Metrics]:
        """Of each region with its weights times its gain, and last of all their voxels as one set."""
        regions, voxels, moments = self._regions, self._regions.voxels, response.moments
        means, errors = (
            gains * moments.mean,
            moments.squared_error(gains, self._target * voxels.share_of_target),
        )
        nulls = moments.nulls.astype(np.int64)
        shares = voxels.summed_given_weight / voxels.summed_given_weight.sum()
        mean, relative = shares @ means, voxels.share_of_target / (shares @ voxels.share_of_target)
        variance = shares @ ((means * moments.cov) ** 2 + (means - mean) ** 2)
        all_nulls = nulls if len(regions) == 1 else regions.nulls(response, mean * relative / gains)
        each_and_all = {
            "cov": (moments.cov, np.sqrt(variance) / mean),
            "rmse": (np.sqrt(errors), np.sqrt(shares @ errors)),
            "null_voxels": (nulls, all_nulls.sum()),
            "mean_field": (means, mean),
            "min_field": (means * moments.least, (means * moments.least / relative).min()),
            "pattern_error": (
                moments.pattern_error,
                np.sqrt(shares @ moments.squared_error(gains, mean * relative)) / mean,
            ),
        }
        columns = [[*each.tolist(), together.item()] for each, together in each_and_all.values()]
        metrics = [
            Metrics(**dict(zip(each_and_all, row, strict=True)), **loads)
            for loads, *row in zip(figures, *columns, strict=True)
        ]
        return metrics[:1] * 2 if len(regions) == 1 else metrics
