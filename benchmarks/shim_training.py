"""`python -m benchmarks.shim_training` prints the shim network's accuracy on the measured sets."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from scanside import design_shim
from scanside.runtime.cards import SHIPPED_MODELS, read_card
from scanside.shim.network.proposer import ANY_COIL
from scanside_train.export import export_model
from scanside_train.served_models import serving
from scanside_train.shim.simulator.cohorts import varied_cohort
from scanside_train.shim.staged import StagedNetwork
from scanside_train.shim.staged_training import graphs
from tests.measured import b1_set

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
