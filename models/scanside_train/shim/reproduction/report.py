"""Runs the experiments, and writes report.md with its figures and every sample's metrics."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from scanside_train import markdown
from scanside_train.shim.recipe import Study
from scanside_train.shim.reproduction import figures
from scanside_train.shim.reproduction.experiments import CNN, MLS, Comparison, Experiments, Outcome, column
from scanside_train.shim.reproduction.figures import METRICS
from scanside_train.shim.reproduction.statistics import paired_test

_PUBLISHED_SLICES = {
    MLS: ("0.94 ± 0.24", "0.14 ± 0.03", "17.22 ± 9.89", "13.84%"),
    CNN: ("0.71 ± 0.20", "0.13 ± 0.04", "17.82 ± 5.84", "4.70%"),
}
_VARIANTS = {
    "slice": ("One slice", "The paper trained on 3,059 slices, and all three differences had P < 0.05."),
    "multislice": (
        "Two slices at once",
        "The paper trained on 1,313 pairs, and its CNN beat MLS on all three metrics (P < 0.05).",
    ),
    "volume": (
        "A volume",
        "The paper trained on 98 volumes. MLS had the better RMSE (P = 0.63) and CoV (P = 0.06), "
        "and its CNN the lower energy (P < 0.05).",
    ),
}
_HEADINGS = [*METRICS.values(), "With nulls"]


def reproduce_paper(study: Study, output: Path) -> Path:
    """Runs every experiment, writes the results into the folder `output`, and returns the report's path."""
    checkpoints = output / "checkpoints"
    experiments = Experiments(study, checkpoints)

    def picture(name: str, figure: Figure) -> str:
        figure.savefig(output / f"{name}.png", dpi=110)
        return f"![{name.replace('-', ' ')}]({name}.png)"

    blocks = [
        "# The shim CNN paper, reproduced",
        f"`{study.command('reproduce shim')}`",
        f"{experiments.data}. The paper measured 143 heads at 7 T, and trained for 100 epochs.",
        "Figures are means ± standard deviations over the test samples, for a target of 5.7° and no limits. "
        "A null is under 0.6 of the target. MLS is the best of 101 starts. The shipped network was not "
        "trained on these subjects. A subject's slices are alike, so P values overstate the evidence.",
    ]
    comparisons = {}
    for variant, (title, published) in _VARIANTS.items():
        comparison, trained_on = experiments.compare(variant)
        comparisons[variant] = comparison
        blocks += [
            f"## {title}",
            f"Trained on {trained_on} samples and tested on {len(comparison[MLS])}. {published}",
            _comparison_table(comparison, with_published=variant == "slice"),
            picture(f"{variant}-violins", figures.violins(comparison)),
        ]
    slices, sizes = comparisons["slice"], experiments.size_study()
    blocks += [
        "## Maps",
        picture("best-median-and-worst-maps", figures.ranked_maps(slices)),
        picture("largest-nulls", figures.null_maps(slices)),
        "## Training size",
        "The paper's CNN began to work at 86 slices, and matched its full result at 514.",
        markdown.table(
            ["Slices", "Validation RMSE (°)", *_HEADINGS],
            ([str(size), f"{loss:.3f}", *_cells(outcomes)] for size, (loss, outcomes) in sizes.items()),
        ),
        picture(
            "training-size", figures.size_curves({size: row[1] for size, row in sizes.items()}, slices[MLS])
        ),
    ]
    samples = [
        {"variant": variant, "method": method}
        | {key: value for key, value in outcome._asdict().items() if key != "flip_deg"}
        for variant, comparison in comparisons.items()
        for method, outcomes in comparison.items()
        for outcome in outcomes
    ]
    (output / "samples.json").write_text(json.dumps(samples, indent=1), encoding="utf-8")
    (output / "report.md").write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
    shutil.rmtree(checkpoints)
    return output / "report.md"


def _comparison_table(comparison: Comparison, *, with_published: bool) -> str:
    rows = [[method, *_cells(outcomes)] for method, outcomes in comparison.items()]
    if with_published:
        rows += [[f"{method}, as published", *cells] for method, cells in _PUBLISHED_SLICES.items()]
    for method, outcomes in comparison.items():
        if method != MLS:
            tests = [paired_test(column(outcomes, key), column(comparison[MLS], key)) for key in METRICS]
            rows.append([f"{method} against MLS", *tests, ""])
    return markdown.table(["", *_HEADINGS], rows)


def _cells(outcomes: Sequence[Outcome]) -> list[str]:
    spreads = [f"{column(outcomes, key).mean():.3f} ± {column(outcomes, key).std():.3f}" for key in METRICS]
    return [*spreads, f"{(column(outcomes, 'null_voxels') > 0).mean():.1%}"]
