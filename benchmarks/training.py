"""Training: its steps at three sizes beside their bare passes, and each command from start to exit."""

import sys
import tempfile
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import SCANSIDE, Comparison, command_cost, compare
from scanside_train.shim.batches import draw_batch
from scanside_train.shim.simulator.cohorts import one_coil_cohort, varied_cohort
from scanside_train.shim.staged import StagedNetwork
from scanside_train.shim.staged_training import losses
from scanside_train.t1rho.adaptive import AdaptiveLesson
from scanside_train.t1rho.paper import PaperLesson
from scanside_train.t1rho.recipe import Recipe
from scanside_train.t1rho.training import epochs

CPU = torch.device("cpu")
_THREADS = torch.get_num_threads()
_PASSES = "its forward and backward passes alone"
COMMANDS = (
    "t1rho --model biexp --epochs 1 --samples 100000",
    "t1rho --model mono --network paper --epochs 1 --samples 1000",
    "shim --data site --voxel-mm 4 --steps 5",
    "shim --data site --voxel-mm 4 --network paper --epochs 1",
    "universal --data site",
    "reproduce t1rho --quick --epochs 1",
    "reproduce shim --quick",
)


def t1rho_epoch(model, network, samples):
    recipe = Recipe(model=model, network=network, epochs=1, samples=samples)
    lesson = PaperLesson(recipe) if network == "paper" else AdaptiveLesson(recipe)
    batch = next(lesson.batches(np.random.default_rng(0)))

    def bare_passes():
        torch.set_num_threads(lesson.threads or _THREADS)
        for _ in range(lesson.steps_per_epoch):
            torch.sum(lesson.network.train().parameters_of(batch)).backward()
        torch.set_num_threads(_THREADS)

    what = f"An epoch of the {network} {model} network, {samples:,} voxels"
    return compare(what, lambda: deque(epochs(lesson), 0), _PASSES, bare_passes, repeats=1)


def shim_steps(subjects, steps=5):
    network = StagedNetwork()

    def batch(step):
        return draw_batch(subjects, np.random.default_rng(step), CPU)

    def with_loss():
        for step in range(steps):
            losses(network, batch(step)).mean().backward()

    batches = [batch(step) for step in range(steps)]

    def bare_passes():
        for drawn in batches:
            network(**drawn.inputs).sum().backward()

    return compare(f"{steps} batches of the shim network", with_loss, _PASSES, bare_passes, repeats=1)


def _simulate(cells):
    return list(one_coil_cohort(1, 0, CPU, cells))


def simulation(cells):
    """Its time should grow with the cube of the cells."""
    matrix = torch.randn(3 * cells, 3 * cells, dtype=torch.complex64)
    ours = partial(_simulate, cells)
    peer = "factorising a matrix of its size"
    return compare(
        f"Simulating a head of {cells:,} cells", ours, peer, partial(torch.linalg.lu_factor, matrix), 1
    )


def commands():
    floor = command_cost([sys.executable, "-c", "import torch"])
    with tempfile.TemporaryDirectory() as name:
        (site := Path(name, "site")).mkdir()
        for index, head in enumerate(one_coil_cohort(3, 0, CPU, 200)):
            np.savez(site / f"{index}.npz", b1=head.b1[:, :, 5:-4:4], mask=head.mask[:, :, 5:-4:4])
        for index, words in enumerate(COMMANDS):
            output = f"{index}.txt" if words.startswith("universal") else str(index)
            ours = command_cost([f"{SCANSIDE}-train", *words.split(), "-o", output], name)
            yield Comparison.of(f"`scanside-train {words}`", ours, "importing torch", floor)


def run():
    for model in ("mono", "stretched"):
        yield t1rho_epoch(model, "adaptive", 100_000)
    for samples in (10_000, 100_000, 1_000_000):
        yield t1rho_epoch("biexp", "adaptive", samples)
    for samples in (1000, 3000, 10_000):
        yield t1rho_epoch("biexp", "paper", samples)
    yield shim_steps(list(varied_cohort(1, 0, CPU, 200)))
    yield from map(simulation, (100, 300, 1000))
    yield from commands()
