"""How the paper's network learns: on one simulated set, split 80/10/10, with the loss of its equation 3."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from scanside.t1rho.network import parameter_bounds
from scanside_train.t1rho.networks import PaperNetwork
from scanside_train.t1rho.recipe import Recipe
from scanside_train.t1rho.simulate import Batch, decay, simulate

OPTIMISERS = {"Adam": torch.optim.Adam, "SGD": torch.optim.SGD, "RMSProp": torch.optim.RMSprop}
_LEARNING_RATE = 1e-3
_VALIDATION_BATCH = 10_000


@dataclass(frozen=True)
class Design:
    """The choices that the paper's sensitivity study varies. The defaults are the published ones."""

    layers: int = 7
    width: int = 512
    activation: str = "ReLU"
    optimiser: str = "Adam"
    batch_size: int = 200
    signal_weight: float = 10.0
    parameter_weight: float = 1.0


PUBLISHED = Design()


class PaperLesson:
    """The data, loss and schedule that train a `PaperNetwork`, as in the HDNLS paper."""

    gradient_limit: float | None = None
    threads: int | None = None

    def __init__(self, recipe: Recipe, design: Design = PUBLISHED) -> None:
        self.recipe, self.design = recipe, design
        model, total, tenth = recipe.signal_model, recipe.sample_count, recipe.sample_count // 10
        bounds = parameter_bounds(model, recipe.main_bounds)[:, None]
        random = np.random.default_rng([recipe.seed, 0])
        data = simulate(
            model, np.array([recipe.main_tsl_ms]), bounds, total, recipe.noise, random, varied=False
        )
        # The voxels are independent draws, so any cut is a random split.
        self.test = data.voxels(slice(tenth))
        self.validation = [
            data.voxels(index) for index in torch.arange(tenth, 2 * tenth).split(_VALIDATION_BATCH)
        ]
        self.training = data.voxels(slice(2 * tenth, None))
        self.steps_per_epoch = math.ceil((total - 2 * tenth) / design.batch_size)
        self.examples = [data.voxels(slice(32)), data.voxels(slice(100))]
        torch.manual_seed(recipe.seed)
        self.network = PaperNetwork((design.width,) * design.layers, design.activation, data)

    def describe_data(self) -> str:
        """Says in words what the network was trained on, for its card."""
        return (
            f"{self.recipe.sample_count:,} simulated voxels, split 80/10/10, on its times, even within its "
            f"bounds (times on a log scale), with Gaussian noise of {self.recipe.noise:g} of the amplitude"
        )

    def optimiser(self) -> torch.optim.Optimizer:
        """Returns a new optimiser of the design's kind over the network's weights."""
        speed = {"fused": True} if self.design.optimiser == "Adam" else {}
        optimiser: torch.optim.Optimizer = OPTIMISERS[self.design.optimiser](
            self.network.parameters(), **speed
        )
        return optimiser

    def learning_rate(self, step: int) -> float:
        """The same at every step."""
        return _LEARNING_RATE

    def batches(self, random: np.random.Generator) -> Iterator[Batch]:
        """Yields the training voxels once, in a random order."""
        order = torch.from_numpy(random.permutation(self.training.signals.shape[-1]))
        return map(self.training.voxels, order.split(self.design.batch_size))

    def loss(self, batch: Batch) -> Tensor:
        """Returns the mean of signal_weight × ‖signal − fit‖² + parameter_weight × ‖error / span‖²."""
        unknowns = self.network.unknowns(batch.signals)
        bounded = unknowns[:, 1:].clamp(batch.low, batch.high)
        fitted = unknowns[:, :1] * decay(self.recipe.signal_model, bounded, batch.tsl_ms)
        misfit = (batch.signals - fitted).square().sum(1)
        error = ((unknowns - batch.truth) / self.network.spread).square().sum(1)
        return (self.design.signal_weight * misfit + self.design.parameter_weight * error).mean()
