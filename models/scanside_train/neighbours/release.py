"""From a recipe to a served model: trains the network, measures it, and writes it with its card."""

from pathlib import Path

import torch

from scanside.runtime.cards import ModelCard
from scanside.t1rho.neighbours.inputs import MODEL_NAME
from scanside.t1rho.neighbours.network import Serves
from scanside_train.device import training_device, tuned_cpu
from scanside_train.export import Graph, export_model
from scanside_train.neighbours.draws import SIDE
from scanside_train.neighbours.loss import INTERVAL, judged, pool, see, shape_error
from scanside_train.neighbours.network import HALO, OFFSETS, NeighbourNetwork
from scanside_train.neighbours.recipe import Recipe
from scanside_train.neighbours.scans import Scanner, Scans
from scanside_train.neighbours.training import TESTING, train

_TEST_PATCHES = 256


def train_and_release(recipe: Recipe, output: Path) -> ModelCard:
    """Writes the model's folder in `output`. Until then, a checkpoint lies beside it."""
    checkpoint = output / f"{MODEL_NAME}.checkpoint"
    with tuned_cpu():
        network, seconds = train(recipe, checkpoint, training_device())
    patches = recipe.steps * recipe.patches
    test = Scanner(recipe.seed + 1, torch.device("cpu")).scan(min(max(patches, 4), _TEST_PATCHES), TESTING)
    spent = " and ".join(f"{each:.0f} s on {device}" for device, each in seconds.items())
    card = ModelCard(
        name=MODEL_NAME,
        command=recipe.command,
        seed=recipe.seed,
        data=f"{patches:,} simulated patches of {SIDE}×{SIDE} voxels: curved layers with "
        "gradients, texture and lesions, under random protocols, at an SNR of 5 to 400, with white or "
        f"zero-filled noise. Training took {spent}. The errors are of {len(test.noisy)} unseen patches "
        "of that kind, in the component of the signal that follows its main time.",
        error=_test_error(network, test),
        serves=Serves(offsets=OFFSETS, halo=HALO).model_dump(mode="json"),
    )
    card = export_model(output / MODEL_NAME, card, {"weights": _graph(network, test)})
    checkpoint.unlink()
    return card


@torch.no_grad()
def _test_error(network: NeighbourNetwork, test: Scans) -> dict[str, float]:
    batches = (pool(network, see(network, scans), scans) for scans in test.split(8))
    error, _, standard_error = map(torch.cat, zip(*batches, strict=True))
    tissue, unpooled = judged(test.importance, test)[:, 0] > 0, shape_error(test.noisy, test.clean)[0]
    own, pooled = (each[:, 1][tissue].abs() for each in (judged(unpooled, test), error))
    figures = {
        "median_error_over_own": pooled.median() / own.median(),
        "interval_coverage": (pooled <= INTERVAL * standard_error[:, 0][tissue]).float().mean(),
    }
    return {name: round(value.item(), 4) for name, value in figures.items()}


def _graph(network: NeighbourNetwork, scans: Scans) -> Graph:
    examples = [
        {
            "signals": scans.noisy[:count, :, :width, :height].contiguous(),
            "usable": scans.usable[:count, :, :width, :height].contiguous(),
            "correlation": scans.correlation[:count, :, 1].contiguous(),
            "caution": scans.caution[:count],
        }
        for count, width, height in ((3, SIDE, SIDE - 8), (1, 2, 2), (4, 22, SIDE))
    ]
    images, rows = {0: "slices", 2: "x", 3: "y"}, {0: "slices"}
    axes = {"signals": images, "usable": images, "correlation": rows, "caution": rows}
    return Graph(network, examples, axes, 1e-3)
