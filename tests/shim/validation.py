"""`python -m tests.shim.validation [goals|few|starts]` prints figures of docs/validation.md."""

import math
import sys
import time
from functools import cache
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from scanside.shim.preparation import PreparedRegions, prepare_regions
from scanside.shim.search.starts import seeded_starts
from tests.measured import b1_set
from tests.shim.cases import mean_cov, shim
from tests.shim.reference import best_weights, most_in_the_weakest, score

load = cache(b1_set)


class Row(NamedTuple):
    """Figures of SciPy's SLSQP from 30 starts: the mean CoV, and how many shims have nulls."""

    name: str
    mode: str
    baseline: float
    default: tuple[float, int]
    with_vops: tuple[float, int] | None
    plain_mls: float


ROWS = [
    Row("head-7t", "slice", 0.215, (0.155, 2), None, 0.151),
    Row("head-7t", "volume", 0.312, (0.236, 1), None, 0.234),
    Row("head-7t-slice", "volume", 0.442, (0.146, 0), None, 0.109),
    Row("head-9t4-16ch", "slice", 0.279, (0.047, 0), (0.055, 0), 0.027),
    Row("head-9t4-16ch", "volume", 0.377, (0.215, 1), (0.215, 1), 0.189),
    Row("cardiac", "volume", 0.165, (0.101, 0), (0.102, 0), 0.101),
    Row("siemens-adj-phantom", "volume", 0.300, (0.209, 0), None, 0.175),
    Row("spine-coil", "slice", 0.109, (0.049, 0), (0.050, 0), 0.046),
    Row("spine-coil", "volume", 0.177, (0.096, 0), (0.113, 0), 0.088),
]
GOALS = {
    "efficiency": {"objective": "efficiency"},
    "sar-efficiency": {"objective": "sar-efficiency"},
    "phase_only": {"phase_only": True},
}


def solve(row, with_vops=False, **given):
    b1, mask, vops = load(row.name)
    return shim(b1, mask=mask, vops=vops if with_vops else None, mode=row.mode, **given)


def covs_at_the_baselines_field(row, vops):
    """Each region's CoV when it is shimmed alone, which is the problem that the references solved."""
    b1, mask, _ = load(row.name)
    whole, slices = solve(row), np.arange(np.atleast_3d(mask).shape[2])
    alone = (whole.mask & np.isin(slices, entry.slices) for entry in whole.shims)
    return [shim(b1, mask=each, vops=vops, baseline=whole.baseline.weights).overall.cov for each in alone]


def shims_with_nulls(result):
    return sum(entry.metrics.null_voxels > 0 for entry in result.shims)


def against_scipy(row, goal, starts=30):
    """Per shim, our score over SciPy's, with the set's VOPs where it has them."""
    result, vops = solve(row, with_vops=True, **GOALS[goal]), load(row.name)[2]
    objective, ratios = result.options.objective, []
    for entry in result.shims:
        if entry.voxels >= len(entry.magnitude):
            rows = np.nan_to_num(result.maps.b1[:, :, entry.slices][result.mask[:, :, entry.slices]])
            best = best_weights(
                rows, result.baseline.weights, objective, vops, result.options.phase_only, starts
            )
            ratios.append(score(rows, entry.weights, objective, vops) / score(rows, best, objective, vops))
    return ratios


def uniformity_cells(row):
    for with_vops, reference in ((False, row.default), (True, row.with_vops)):
        result = solve(row, with_vops)
        alone = np.mean(covs_at_the_baselines_field(row, load(row.name)[2] if with_vops else None))
        error = result.overall.rmse / result.target
        yield f"{mean_cov(result):.4f} ({shims_with_nulls(result)}); {error:.3f}" if reference else ""
        yield f"{alone:.4f}" if reference else ""
        yield "{:.3f} ({})".format(*reference) if reference else ""
    yield f"{mean_cov(solve(row, method='mls', max_power_ratio=math.inf)):.4f}"
    yield f"{row.plain_mls:.3f}"


def goal_cells(row):
    for goal in GOALS:
        if goal == "sar-efficiency" and not row.with_vops:
            yield ""
        else:
            yield f"{against_scipy(row, goal)[0]:.4f}"


def few_voxel_cells(row):
    """The worst of ten draws of four voxels: our field per root power over SciPy's, for both objectives."""
    b1, body = solve(row).maps.b1, solve(row).mask
    ratios = []
    for seed in range(10):
        mask = np.zeros_like(body)
        mask[tuple(np.random.default_rng(seed).choice(np.argwhere(body), 4, replace=False).T)] = True
        rows, lifted = np.nan_to_num(b1[mask]).astype(complex), {"mask": mask, "max_power_ratio": math.inf}
        weakest, efficient = (shim(b1, objective=goal, **lifted) for goal in ("worst-voxel", "efficiency"))
        best = best_weights(rows, efficient.baseline.weights, "efficiency", max_power_ratio=1e3)
        ratios.append(
            (
                weakest.overall.min_field / weakest.shims[0].scale / most_in_the_weakest(rows, 30),
                score(rows, best, "efficiency") / score(rows, efficient.shims[0].weights, "efficiency"),
            )
        )
    return [f"{ratio:.4f}" for ratio in np.min(ratios, axis=0)]


def start_cells(row):
    """The mean CoV and the processor time of `hybrid`, and of the same with other starts and no network."""

    def without_network(subject, groups, baseline, *others, designing):
        regions = prepare_regions(subject, groups, baseline, *others, designing=False).regions
        return PreparedRegions(regions, np.tile(seeded_starts(baseline), (len(regions), 1, 1)))

    def timed():
        times = []
        for _ in range(9):
            began = time.process_time()
            result = solve(row)
            times.append(time.process_time() - began)
        return mean_cov(result), min(times)

    cov, spent = timed()
    yield f"{cov:.4f}"
    for count in (16, 32, 64):
        with (
            patch("scanside.shim.request.prepare_regions", without_network),
            patch("scanside.shim.search.starts.STARTS", count),
        ):
            cov, own_time = timed()
        yield f"{cov:.4f} ({own_time / spent:.2f})"


if __name__ == "__main__":
    cells = {"": uniformity_cells, "goals": goal_cells, "few": few_voxel_cells, "starts": start_cells}[
        "".join(sys.argv[1:])
    ]
    for row in ROWS:
        if row.mode == "volume" or cells in (uniformity_cells, start_cells):
            print("|", " | ".join([row.name, row.mode, *cells(row)]), "|", flush=True)
