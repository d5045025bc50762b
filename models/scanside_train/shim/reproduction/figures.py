"""The paper's figures, from our outcomes."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from scanside_train.shim.paper import TARGET_DEG
from scanside_train.shim.reproduction.experiments import CNN, MLS, Comparison, Outcome, column

METRICS = {"rmse_deg": "RMSE (°)", "cov": "CoV", "energy": "Energy"}


def violins(comparison: Comparison) -> Figure:
    """Draws each metric's distribution over the test samples, a violin per method."""
    figure = Figure(figsize=(12, 3.5), layout="constrained")
    for axes, (metric, label) in zip(figure.subplots(1, len(METRICS)), METRICS.items(), strict=True):
        axes.violinplot([column(outcomes, metric) for outcomes in comparison.values()], showmeans=True)
        axes.set_xticks(range(1, len(comparison) + 1), list(comparison))
        axes.set_ylabel(label)
    return figure


def ranked_maps(comparison: Comparison) -> Figure:
    """Draws every method's flip angles on the best, median and worst slices of MLS and of the CNN."""
    picks = {}
    for method in (MLS, CNN):
        order = column(comparison[method], "rmse_deg").argsort()
        for rank, index in zip(("Best", "Median", "Worst"), order[[0, len(order) // 2, -1]], strict=True):
            picks[f"{rank} for {method}"] = index
    return _maps(comparison, picks)


def null_maps(comparison: Comparison) -> Figure:
    """Draws every method's flip angles on the three slices where MLS leaves the largest nulls."""
    order = column(comparison[MLS], "null_voxels").argsort()[::-1][:3]
    outcomes = {index: comparison[MLS][index] for index in order}
    return _maps(
        comparison, {f"{mls.subject}, slice {mls.slices[0]}": index for index, mls in outcomes.items()}
    )


def size_curves(rows: Mapping[int, Sequence[Outcome]], mls: Sequence[Outcome]) -> Figure:
    """Draws the CNN's mean ± SD of each metric against its training slices, with MLS's mean."""
    figure = Figure(figsize=(12, 3.5), layout="constrained")
    for axes, (metric, label) in zip(figure.subplots(1, len(METRICS)), METRICS.items(), strict=True):
        values = np.array([column(outcomes, metric) for outcomes in rows.values()])
        axes.errorbar(list(rows), values.mean(1), values.std(1), marker="o", capsize=3, label=CNN)
        axes.axhline(column(mls, metric).mean(), color="grey", linestyle="--", label=MLS)
        axes.set(xscale="log", xlabel="Training slices", ylabel=label)
        axes.legend()
    return figure


def _maps(comparison: Comparison, picks: Mapping[str, int]) -> Figure:
    figure = Figure(figsize=(2.2 * len(picks) + 1, 7), layout="constrained")
    grid = figure.subplots(len(comparison), len(picks), squeeze=False)
    for row, (method, outcomes) in zip(grid, comparison.items(), strict=True):
        for axes, index in zip(row, picks.values(), strict=True):
            outcome = outcomes[index]
            image = axes.imshow(outcome.flip_deg[:, :, 0], origin="lower", vmin=0, vmax=1.6 * TARGET_DEG)
            caption = (
                f"RMSE {outcome.rmse_deg:.2f}°, CoV {outcome.cov:.2f}\n{outcome.null_voxels} null voxels"
            )
            axes.set(xticks=[], yticks=[], xlabel=caption)
        row[0].set_ylabel(method)
    for axes, title in zip(grid[0], picks, strict=True):
        axes.set_title(title, fontsize="medium", parse_math=False)
    figure.colorbar(image, ax=grid, shrink=0.6, label="Flip angle (°)")
    return figure
