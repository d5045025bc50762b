"""The shim network and the field solver. `python -m benchmarks.shim_training` prints measured accuracy."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.harness import Comparison, seconds
from scanside import design_shim
from scanside.runtime.cards import SHIPPED_MODELS, read_card
from scanside.shim.baseline import estimate_baseline
from scanside.shim.network import ANY_COIL, proposer
from scanside_train.export import export_model
from scanside_train.served_models import serving
from scanside_train.shim.simulator.cohorts import one_coil_cohort, varied_cohort
from scanside_train.shim.staged import StagedNetwork
from scanside_train.shim.staged_training import graphs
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


def export_untrained(models):
    """The shipped graph with the weights that its training starts from."""
    torch.manual_seed(0)
    card = read_card(SHIPPED_MODELS / ANY_COIL)
    export_model(models / ANY_COIL, card, graphs(StagedNetwork(), list(varied_cohort(1, 0, CPU, 200))))


def print_accuracy(untrained_models):
    print("| Set | Mode | Baseline | Untrained | `cnn` | `hybrid` | Gap closed |", "|---" * 7 + "|", sep="\n")
    for name, mode in MEASURED:
        design = partial(design_shim, *b1_set(name)[:2], mode=mode)
        with serving(untrained_models):
            results = [design(method="cnn")]
        results += [design(method="cnn"), design()]
        columns = [[shim.baseline for shim in results[0].shims]]
        columns += [[shim.metrics for shim in result.shims] for result in results]
        covs = [np.mean([metrics.cov for metrics in column]) for column in columns]
        nulls = [sum(metrics.null_voxels > 0 for metrics in column) for column in columns]
        cells = " | ".join(f"{cov:.3f} ({count})" for cov, count in zip(covs, nulls, strict=True))
        print(f"| {name} | {mode} | {cells} | {(covs[0] - covs[2]) / (covs[0] - covs[3]):.0%} |")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        export_untrained(Path(folder))
        print_accuracy(Path(folder))
