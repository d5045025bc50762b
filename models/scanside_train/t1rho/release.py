"""From a recipe to a served model: trains the network, measures it, and writes it with its card."""

from pathlib import Path

import torch

from scanside.runtime.cards import ModelCard
from scanside.t1rho.network import Serves
from scanside.wording import listed
from scanside_train.export import export_model
from scanside_train.t1rho.adaptive import AdaptiveLesson
from scanside_train.t1rho.metrics import mnad
from scanside_train.t1rho.paper import PaperLesson
from scanside_train.t1rho.recipe import Recipe
from scanside_train.t1rho.training import Lesson, Losses, train_showing_progress


def checkpoint_path(recipe: Recipe, output: Path) -> Path:
    """Returns where a run that writes to the folder `output` keeps its checkpoint."""
    return output / f"{recipe.name}.checkpoint"


def train_and_release(recipe: Recipe, output: Path) -> tuple[ModelCard, list[Losses]]:
    """Leaves the model's folder in `output`, and its checkpoint beside it."""
    lesson = PaperLesson(recipe) if recipe.network == "paper" else AdaptiveLesson(recipe)
    history = train_showing_progress(lesson, checkpoint_path(recipe, output))
    return _release(lesson, history[-1], output / recipe.name), history


def _release(lesson: Lesson, last: Losses, folder: Path) -> ModelCard:
    recipe, network = lesson.recipe, lesson.network
    serves = Serves(
        architecture=recipe.network,
        widths=network.widths,
        tsl_ms=None if recipe.serves_any_times else recipe.main_tsl_ms,
        bounds=None if recipe.serves_any_bounds else dict(recipe.main_bounds),
    )
    times = listed(recipe.main_tsl_ms)
    ranges = ", ".join(f"{name} {low:g} to {high:g}" for name, (low, high) in recipe.main_bounds.items())
    error = {"validation_loss": last.validation} | _test_error(lesson)
    card = ModelCard(
        name=recipe.name,
        command=recipe.command,
        seed=recipe.seed,
        data=f"{lesson.describe_data()}. The error is against the truth of {lesson.test.sigma.numel():,} "
        f"unseen voxels at {times} with Gaussian noise of {recipe.noise:g}, even over {ranges} "
        "(times on a log scale).",
        error={name: float(f"{value:.4g}") for name, value in error.items()},
        serves=serves.model_dump(mode="json"),
    )
    return export_model(folder, card, network.graphs(lesson.examples))


@torch.no_grad()
def _test_error(lesson: Lesson) -> dict[str, float]:
    test = lesson.test
    answers = lesson.network.parameters_of(test).clamp(test.low, test.high)[0].numpy()
    return {
        f"dl_mnad_percent_{parameter.name}": mnad(parameter.from_solver(answer), parameter.from_solver(truth))
        for parameter, answer, truth in zip(
            lesson.recipe.signal_model.parameters, answers, test.truth[0, 1:].numpy(), strict=True
        )
    }
