"""How the adaptive network learns: to land on the least-squares minimum, on ever new protocols."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from scanside.t1rho.network import parameter_bounds
from scanside_train.t1rho.networks import AdaptiveNetwork
from scanside_train.t1rho.protocols import random_bounds, random_times
from scanside_train.t1rho.recipe import Recipe
from scanside_train.t1rho.simulate import Batch, decay, simulate

# Every voxel pays for these units: just enough to keep the network's own error well under the noise's.
_WIDTHS = {"mono": 12, "stretched": 16, "biexp": 24}
_LISTS, _VOXELS = 32, 64
_TEST_VOXELS = 20_000
# (fewest times, most times, batches per round). Batches of like length need little padding.
_LIST_LENGTHS = ((2, 4, 2), (4, 10, 13), (11, 24, 4), (25, 64, 1))
_PEAK_LEARNING_RATE = 0.01
_WARM_UP_STEPS = 200
_TRUTH_WEIGHT = 0.01
_OUTSIDE_WEIGHT = 0.01


class AdaptiveLesson:
    """The data, loss and schedule that train an `AdaptiveNetwork`. Every batch is newly simulated."""

    gradient_limit: float | None = 1.0
    threads: int | None = 1
    """Its tensors are too small to share out, and on a busy machine threads would wait for each other."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.steps_per_epoch = math.ceil(recipe.sample_count / (_LISTS * _VOXELS))
        random = np.random.default_rng([recipe.seed, 0])
        self.validation = self._round(random)
        self.examples = [self._simulate(random, 1, 4, most, voxels) for most, voxels in ((10, 96), (64, 512))]
        model, tsl_ms = recipe.signal_model, np.array([recipe.main_tsl_ms])
        bounds = parameter_bounds(model, recipe.main_bounds)[:, None]
        self.test = simulate(model, tsl_ms, bounds, _TEST_VOXELS, recipe.noise, random, varied=False)
        torch.manual_seed(recipe.seed)
        self.network = AdaptiveNetwork(_WIDTHS[recipe.model], self._simulate(random, 1024, 4, 16, 1))

    def describe_data(self) -> str:
        """Says in words what the network was trained on, for its card."""
        recipe = self.recipe
        voxels = recipe.epochs * self.steps_per_epoch * _LISTS * _VOXELS
        times = "random lists of 2 to 64 times and the paper's" if recipe.serves_any_times else "its times"
        bounds = "default and random" if recipe.serves_any_bounds else "its"
        return (
            f"{voxels:,} simulated voxels, each seen once, on {times}, within {bounds} bounds, with Gaussian "
            f"or Rician noise of 0.4 to 2.5 times {recipe.noise:g} of the amplitude, or noise alone"
        )

    def optimiser(self) -> torch.optim.Optimizer:
        """Returns a new Adam optimiser over the network's weights."""
        return torch.optim.Adam(self.network.parameters(), betas=(0.9, 0.99), fused=True)

    def learning_rate(self, step: int) -> float:
        """Rises linearly for 200 steps, then falls linearly to 0 at the last."""
        left = 1 - step / (self.recipe.epochs * self.steps_per_epoch)
        return _PEAK_LEARNING_RATE * min((step + 1) / _WARM_UP_STEPS, left)

    def batches(self, random: np.random.Generator) -> Iterator[Batch]:
        """Yields one epoch's batches, each of 32 protocols with 64 voxels."""
        rounds = (batch for _ in itertools.count() for batch in self._round(random))
        return itertools.islice(rounds, self.steps_per_epoch)

    def loss(self, batch: Batch) -> Tensor:
        """Returns the mean of √n / 2 × ln(1 + χ² / n) over voxels of n images, plus two weak penalties.

        χ² is that of the network's parameters with the best amplitude. The penalties pull towards the truth,
        which matters where χ² is flat, and back inside the bounds.
        """
        free = self.network.parameters_of(batch)
        bounded = free.clamp(batch.low, batch.high)
        shape = decay(self.recipe.signal_model, bounded, batch.tsl_ms) * batch.used
        overlap = (shape * batch.signals).sum(1, keepdim=True)
        amplitude = overlap.relu() / (shape.square().sum(1, keepdim=True) + 1e-12)
        cost = (batch.signals - amplitude * shape).square().sum(1, keepdim=True)
        count = batch.used.sum(1, keepdim=True)
        misfit = count.sqrt() / 2 * torch.log1p(cost / (count * batch.sigma.square()))
        spread, is_tissue = batch.protocol[-1][..., None] + 0.1, batch.truth[:, :1] > 0
        error = ((free - batch.truth[:, 1:]) / spread).abs() * is_tissue
        outside = (free - bounded).abs()
        return misfit.mean() + (_TRUTH_WEIGHT * error + _OUTSIDE_WEIGHT * outside).mean()

    def _round(self, random: np.random.Generator) -> list[Batch]:
        batches = []
        for fewest, most, count in _LIST_LENGTHS:
            lot = self._simulate(random, count * _LISTS, fewest, most, _VOXELS)
            batches += [lot.lists(slice(index * _LISTS, (index + 1) * _LISTS)) for index in range(count)]
        return [batches[index] for index in random.permutation(len(batches))]

    def _simulate(
        self, random: np.random.Generator, lists: int, fewest: int, most: int, voxels: int
    ) -> Batch:
        recipe, model = self.recipe, self.recipe.signal_model
        if recipe.serves_any_times:
            tsl_ms = random_times(random, lists, max(fewest, model.unknowns), most)
        else:
            tsl_ms = np.tile(recipe.main_tsl_ms, (lists, 1))
        if recipe.serves_any_bounds:
            bounds = random_bounds(random, model, lists)
        else:
            bounds = parameter_bounds(model, recipe.main_bounds)[:, None].repeat(lists, 1)
        return simulate(model, tsl_ms, bounds, voxels, recipe.noise, random, varied=True)
