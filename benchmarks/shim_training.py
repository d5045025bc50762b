"""The shim network and the field solver. `python -m benchmarks.shim_training` prints measured accuracy."""

from functools import partial

import numpy as np
import torch

from benchmarks.harness import Comparison, seconds
from scanside import design_shim
from scanside.shim.baseline import estimate_baseline
from scanside.shim.network import proposer
from scanside_train.shim.simulator.cohorts import one_coil_cohort, varied_cohort
from tests.measured import DATA, b1_set

CPU = torch.device("cpu")
MEASURED = [
    ("head-7t", "slice"),
    ("head-7t", "multislice"),
    ("head-7t", "volume"),
    ("head-7t-slice", "volume"),
    ("head-9t4-16ch", "slice"),
    ("head-9t4-16ch", "volume"),
    ("cardiac", "volume"),
    ("spine-coil", "slice"),
]


def network_rows(name, b1, mask):
    slices = np.flatnonzero(mask.any(axis=(0, 1))).tolist()
    propose = partial(proposer(b1.shape[-1]).propose, b1, mask, baseline=estimate_baseline(b1))
    for mode, regions in (("slice", [[index] for index in slices]), ("volume", [slices])):
        network, mls = seconds(
            partial(propose, regions), partial(design_shim, b1, mask, mode=mode, method="mls"), repeats=5
        )
        yield Comparison(f"{name}, mode {mode}: the network's proposals, on one core", network, "`mls`", mls)


def run():
    for subject in list(varied_cohort(1, seed=101, device=CPU, cells=400))[1:3]:
        yield from network_rows(f"simulated head, {subject.channels} channels", subject.b1, subject.mask)
    if DATA.is_dir():
        yield from network_rows("head-7t", *b1_set("head-7t")[:2])
    four, one = seconds(
        lambda: list(varied_cohort(1, 0, CPU, 1000)),
        lambda: list(one_coil_cohort(1, 0, CPU, 1000)),
        repeats=1,
    )
    yield Comparison("simulating a head in four coils (34 channels)", four, "in one (8 channels)", one)


def print_accuracy():
    print("| Set | Mode | Baseline | `cnn` | `hybrid` | Gap closed |", "|---" * 6 + "|", sep="\n")
    for name, mode in MEASURED:
        b1, mask, _ = b1_set(name)
        cnn, hybrid = (design_shim(b1, mask, mode=mode, method=method).shims for method in ("cnn", "hybrid"))
        columns = [
            [shim.baseline for shim in cnn],
            *([shim.metrics for shim in shims] for shims in (cnn, hybrid)),
        ]
        covs = [np.mean([metrics.cov for metrics in column]) for column in columns]
        nulls = [sum(metrics.null_voxels > 0 for metrics in column) for column in columns]
        cells = " | ".join(f"{cov:.3f} ({count})" for cov, count in zip(covs, nulls, strict=True))
        print(f"| {name} | {mode} | {cells} | {(covs[0] - covs[1]) / (covs[0] - covs[2]):.0%} |")


if __name__ == "__main__":
    print_accuracy()
