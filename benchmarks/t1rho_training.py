"""The T1ρ networks: their cost per voxel, what their start saves, and the pace of training."""

from collections import deque

import numpy as np
import torch

from benchmarks.harness import Comparison, seconds
from scanside.samples import PAPER_TSL_MS
from scanside.t1rho.models import MODELS
from scanside.t1rho.network import starter
from scanside.t1rho.tiles import TILE_VOXELS
from scanside_train.t1rho.adaptive import AdaptiveLesson
from scanside_train.t1rho.paper import PaperLesson
from scanside_train.t1rho.recipe import Recipe
from scanside_train.t1rho.reproduction.voxels import TIME_LISTS, TISSUE, draw
from scanside_train.t1rho.training import epochs


def run():
    for model in MODELS.values():
        yield from serving(model)
    yield from training()


def serving(model):
    voxels = draw(model, PAPER_TSL_MS, TISSUE, TILE_VOXELS, seed=0)
    signals = voxels.signals / np.abs(voxels.signals).max(0)
    start = starter(model, voxels.tsl_ms, model.default_bounds)

    def bare_products():
        hidden = signals
        for layer in range(3):
            hidden = start.layers[f"weight{layer}"] @ hidden

    set_up, tile, floor = seconds(
        lambda: starter(model, voxels.tsl_ms, model.default_bounds), lambda: start(signals), bare_products
    )
    yield Comparison(
        f"{model.name} network, {TILE_VOXELS:,} voxels", tile, "its matrix products in NumPy", floor
    )
    yield Comparison(f"{model.name} network, set up for a request", set_up, "one tile through it", tile)

    for label, tsl_ms in TIME_LISTS.items():
        voxels = draw(model, tsl_ms, TISSUE, 2_000_000 // len(tsl_ms), seed=0)
        hybrid, nls = (min(voxels.fit(method=method)[1] for _ in range(3)) for method in ("hybrid", "nls"))
        yield Comparison(
            f"{model.name} from the network's start, {label} ms", hybrid, "closed-form start", nls
        )


def training():
    for lesson in (
        AdaptiveLesson(Recipe(model="biexp", epochs=1, samples=200_000)),
        PaperLesson(Recipe(model="biexp", network="paper", epochs=1, samples=5000)),
    ):
        batch = next(lesson.batches(np.random.default_rng(0)))

        def bare_passes(lesson=lesson, batch=batch):
            for _ in range(lesson.steps_per_epoch):
                torch.sum(lesson.network.train().parameters_of(batch)).backward()

        epoch, floor = seconds(lambda lesson=lesson: deque(epochs(lesson), 0), bare_passes, repeats=3)
        what = f"training the {lesson.recipe.network} biexp network, {lesson.steps_per_epoch} steps"
        yield Comparison(what, epoch, "its forward and backward passes alone", floor)
