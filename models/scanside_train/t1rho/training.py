"""The training loop: progress, checkpoints and the device."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress

from scanside.errors import SetupError
from scanside_train.checkpoints import load_checkpoint, save_checkpoint
from scanside_train.device import training_device, tuned_cpu
from scanside_train.t1rho.adaptive import AdaptiveLesson
from scanside_train.t1rho.paper import PaperLesson

Lesson: TypeAlias = AdaptiveLesson | PaperLesson


class Losses(NamedTuple):
    """One epoch's mean losses."""

    training: float
    validation: float


def epochs(lesson: Lesson, checkpoint: Path | None = None) -> Iterator[Losses]:
    """Trains `lesson.network`, and yields every epoch's losses, those in the checkpoint first.

    An epoch draws its random numbers from the seed and its own number, so resuming changes no bit.
    """
    recipe, network, device = lesson.recipe, lesson.network, training_device()
    network.to(device)
    optimiser = lesson.optimiser()
    history: list[Losses] = []
    if checkpoint and (state := load_checkpoint(checkpoint, recipe.model_dump())):
        network.load_state_dict(state["network"])
        optimiser.load_state_dict(state["optimiser"])
        history = [Losses(*losses) for losses in state["history"]]
    yield from history
    for epoch in range(len(history), recipe.epochs):
        with tuned_cpu(lesson.threads):
            history.append(Losses(_train_epoch(lesson, optimiser, epoch, device), _validate(lesson, device)))
        if checkpoint:
            state = {"network": network.state_dict(), "optimiser": optimiser.state_dict()}
            save_checkpoint(checkpoint, recipe.model_dump(), state | {"history": [*map(tuple, history)]})
        yield history[-1]
    network.cpu().eval()


def train_showing_progress(lesson: Lesson, checkpoint: Path | None) -> list[Losses]:
    """A bar on a terminal, and one line per epoch in a log."""
    recipe, history = lesson.recipe, []
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    resuming = f", resuming from {checkpoint}" if checkpoint and checkpoint.exists() else ""
    console.print(f"Training {recipe.name} ({recipe.network}) on {training_device()}{resuming}")
    with Progress(console=console, disable=not console.is_terminal) as progress:
        bar = progress.add_task("", total=recipe.epochs)
        for epoch, losses in enumerate(epochs(lesson, checkpoint), 1):
            if not np.isfinite(losses).all():
                raise SetupError(f"Training diverged in epoch {epoch}. Try another seed or narrower bounds.")
            history.append(losses)
            line = f"epoch {epoch}/{recipe.epochs}  loss {losses[0]:.4f}  validation {losses[1]:.4f}"
            progress.update(bar, completed=epoch, description=line)
            if progress.disable:
                console.print(line)
    return history


def _train_epoch(lesson: Lesson, optimiser: torch.optim.Optimizer, epoch: int, device: torch.device) -> float:
    random = np.random.default_rng([lesson.recipe.seed, 1, epoch])
    torch.manual_seed(int(random.integers(2**63)))
    weights = list(lesson.network.train().parameters())
    total = torch.zeros((), device=device)
    for step, batch in enumerate(lesson.batches(random), epoch * lesson.steps_per_epoch):
        optimiser.param_groups[0]["lr"] = lesson.learning_rate(step)
        optimiser.zero_grad()
        loss = lesson.loss(batch.to(device))
        loss.backward()
        if lesson.gradient_limit:
            torch.nn.utils.clip_grad_norm_(weights, lesson.gradient_limit)
        optimiser.step()
        total += loss.detach()
    return total.item() / lesson.steps_per_epoch


@torch.no_grad()
def _validate(lesson: Lesson, device: torch.device) -> float:
    lesson.network.eval()
    losses = [lesson.loss(batch.to(device)).item() for batch in lesson.validation]
    return float(np.average(losses, weights=[batch.sigma.numel() for batch in lesson.validation]))
