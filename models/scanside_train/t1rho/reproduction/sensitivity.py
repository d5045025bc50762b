"""Figures 4 to 7: how the published network's error depends on its design, and its loss curves."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from rich.console import Console
from rich.progress import track

from scanside.t1rho.models import TRAINED_MODELS
from scanside_train.t1rho.networks import ACTIVATIONS
from scanside_train.t1rho.paper import OPTIMISERS, PUBLISHED, Design, PaperLesson
from scanside_train.t1rho.recipe import Recipe
from scanside_train.t1rho.reproduction.report import Report, Row
from scanside_train.t1rho.reproduction.size import Size
from scanside_train.t1rho.training import Losses, epochs

_FIRST_EPOCHS = 10


def paper_recipe(model: str, samples: int, epoch_count: int, seed: int) -> Recipe:
    """Returns the recipe of the published network, within the paper's bounds."""
    return Recipe.parse(
        {"model": model, "network": "paper", "bounds": "paper"}
        | {"samples": samples, "epochs": epoch_count, "seed": seed}
    )


def study(report: Report, size: Size) -> None:
    """Trains a network for each design choice that the paper varies, and adds their errors to the report."""
    report.section(
        "Figures 4 to 6: the sensitivity study",
        f"One training per point, of {size.study_width} units a layer on {size.study_samples:,} voxels. "
        "RMSE is over the test split's parameters, each as a share of its bounds (times on a log scale).",
    )
    epoch_counts = sorted({max(1, round(size.epochs * share)) for share in (0.2, 0.5, 1, 2)})
    # Each panel varies one choice, with any others that it holds away from the published design.
    figures: dict[str, list[tuple[str, Sequence[Any], dict[str, Any]]]] = {
        "figure4": [
            ("optimiser", [*OPTIMISERS], {}),
            ("epochs", epoch_counts, {}),
            ("batch_size", (50, 200, 500, 1000), {}),
            ("layers", (4, 7, 9, 11), {}),
        ],
        "figure5": [("activation", [*ACTIVATIONS], {"optimiser": name}) for name in OPTIMISERS],
        "figure6": [
            ("parameter_weight", (1, 2, 5, 10), {"signal_weight": 1}),
            ("signal_weight", (1, 5, 10, 15), {}),
        ],
    }
    cached_rmse = cache(_rmse)

    def errors(choices: dict[str, Any]) -> dict[str, float]:
        epoch_count = choices.pop("epochs", size.epochs)
        design = replace(PUBLISHED, width=size.study_width, **choices)
        return {
            model: cached_rmse(paper_recipe(model, size.study_samples, epoch_count, size.seed), design)
            for model in TRAINED_MODELS
        }

    rows: list[Row] = []
    for name, panels in figures.items():
        with report.figure(name, 1, len(panels)) as axes:
            for panel, (varied, values, held) in zip(axes[0], panels, strict=True):
                shown = track(values, f"{name}: {varied}", console=Console(stderr=True))
                results = [errors(held | {varied: value}) for value in shown]
                title = ", ".join(f"{choice} {value}" for choice, value in held.items())
                for model in TRAINED_MODELS:
                    style = "o" if isinstance(values[0], str) else "o-"
                    panel.plot(values, [result[model] for result in results], style, label=model)
                panel.set(xlabel=varied, ylabel="RMSE", title=title)
                rows += [
                    {"figure": name, "varied": varied, "value": value, "with": title, **result}
                    for value, result in zip(values, results, strict=True)
                ]
            axes[0, 0].legend()
    report.table("sensitivity", rows)


def loss_curves(report: Report, histories: Mapping[str, Sequence[Losses]]) -> None:
    """Adds each model's training and validation loss by epoch."""
    report.section(
        "Figure 7: loss curves", "Of the published network. Dropout acts on the training loss only."
    )
    with report.figure("figure7", 2, len(histories)) as axes:
        for panels, (model, history) in zip(axes.T, histories.items(), strict=True):
            for panel, losses in zip(panels, (history[:_FIRST_EPOCHS], history), strict=True):
                for label, curve in zip(Losses._fields, zip(*losses, strict=True), strict=True):
                    panel.semilogy(range(1, len(curve) + 1), curve, label=label)
                panel.set(xlabel="epoch", ylabel="loss", title=model)
        axes[0, 0].legend()
    rows: list[Row] = [
        {"model": model, "epoch": epoch, **losses._asdict()}
        for model, history in histories.items()
        for epoch, losses in enumerate(history, 1)
    ]
    report.table("losses", rows, shown=False)


def _rmse(recipe: Recipe, design: Design) -> float:
    lesson = PaperLesson(recipe, design)
    deque(epochs(lesson), maxlen=0)
    test = lesson.test
    with torch.no_grad():
        answers = lesson.network.parameters_of(test).clamp(test.low, test.high)
    return float(((answers - test.truth[:, 1:]) / (test.high - test.low)).square().mean().sqrt())
