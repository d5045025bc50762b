"""Runs every experiment, in the order of the report."""

import platform
from collections.abc import Sequence
from pathlib import Path

from scanside.runtime.pool import shared_pool
from scanside.t1rho.models import TRAINED_MODELS
from scanside_train.device import training_device
from scanside_train.t1rho.release import train_and_release
from scanside_train.t1rho.reproduction import measured, methods, sensitivity, starts
from scanside_train.t1rho.reproduction.report import Report
from scanside_train.t1rho.reproduction.size import Size


def reproduce_paper(output: Path, size: Size, regions: Sequence[measured.Region]) -> Path:
    """Returns the report's path. The published networks are left in `output / "models"`, ready to serve."""
    settings = ", ".join(f"{name} {value:,}" for name, value in size.model_dump().items())
    report = Report(
        output,
        f"# HDNLS, reproduced\n\nSize: {settings}. Trained on {training_device()}, and fitted on "
        f"{shared_pool().threads} {platform.machine()} threads. "
        "Times are wall times, so they need an idle machine.",
    )
    models = output / "models"
    histories = {
        model: train_and_release(
            sensitivity.paper_recipe(model, size.samples, size.epochs, size.seed), models
        )[1]
        for model in TRAINED_MODELS
    }
    methods.table7(report, size, models)
    methods.shipped_networks(report, size)
    starts.savings(report, size)
    starts.error_against_iterations(report, size, models)
    for region in regions:
        measured.compare(report, region)
    sensitivity.study(report, size)
    sensitivity.loss_curves(report, histories)
    return report.path
