"""The `scanside-train` commands for shims. torch is imported only once one runs."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from scanside.errors import InputError
from scanside_train.outputs import Output, Switch, refuse_existing
from scanside_train.shim.recipe import QUICK, Cohort, Recipe, Study


def train(
    recipe: Annotated[Recipe | None, Parameter(name="*")] = None,
    *,
    output: Output = Path("trained-models"),
    force: Switch = False,
) -> None:
    """Train a shim network without labels. Repeat the command to resume an interrupted run.

    Parameters
    ----------
    output
        The folder that gets the model, for SCANSIDE_MODELS to name.
    force
        Replace a model that is already there.
    """
    from scanside.shim.network.proposer import ANY_COIL, model_name
    from scanside_train.shim.cohort import gather
    from scanside_train.shim.release import Release

    recipe = recipe or Recipe()
    output.mkdir(parents=True, exist_ok=True)
    if recipe.for_any_coil:
        refuse_existing(output / ANY_COIL, force)
    subjects, what = gather(recipe, varied=recipe.for_any_coil)
    folder = output / (ANY_COIL if recipe.for_any_coil else model_name(subjects[0].channels))
    refuse_existing(folder, force)
    error = Release(recipe, folder.name, subjects, what).train(output).error
    print("Held-out slices       mean CoV   with nulls")
    for name in (key.removeprefix("cov_") for key in error if key.startswith("cov_")):
        print(f"{name:20}{error[f'cov_{name}']:10.4f}{error[f'null_rate_{name}']:13.1%}")
    if error["cov_cnn"] >= error.get("cov_shipped", float("inf")):
        print(f"Wrote {folder}. It is no better than the shipped model on these subjects.")
    else:
        print(f"Wrote {folder}. Serve it with SCANSIDE_MODELS={output}")


def universal(
    cohort: Annotated[Cohort | None, Parameter(name="*")] = None,
    *,
    baseline: str | None = None,
    vops: Path | None = None,
    max_power_ratio: float | None = None,
    max_sar_ratio: float | None = None,
    output: Output = Path("universal-shim.txt"),
    force: Switch = False,
) -> None:
    """Design one fixed shim for a cohort, for scans that have no B1+ map.

    Parameters
    ----------
    baseline
        The scanner's default weights, as for `scanside shim`. By default the mean of the subjects' baselines.
    vops
        The coil's virtual observation points.
    max_power_ratio
        Most forward power, over the baseline's, as for `scanside shim`.
    max_sar_ratio
        Most peak local SAR, over the baseline's, as for `scanside shim`.
    output
        The file that gets the weights: .txt, or .seq for Pulseq.
    force
        Replace a file that is already there.
    """
    if output.suffix not in (".txt", ".seq"):
        raise InputError(f"output: {output.name} is not a file of weights. End its name in .txt or .seq.")
    refuse_existing(output, force)

    from scanside_train.shim.cohort import gather
    from scanside_train.shim.universal import cross_validate, universal_shim

    subjects, what = gather(cohort or Cohort())
    given = {"vops": vops, "max_power_ratio": max_power_ratio, "max_sar_ratio": max_sar_ratio}
    options = {name: value for name, value in given.items() if value is not None}
    result = universal_shim(subjects, baseline, options)
    print(f"{what}. Mean CoV of the whole volume, each subject held out:")
    covs = cross_validate(subjects, baseline, options)
    for name, cov in covs.items():
        print(f"{name:20}{cov:10.4f}")
    if covs["universal"] >= covs["baseline"]:
        print("Warning: On subjects that it has not seen, this shim is no better than the baseline.")
    result.save(output, force=force)
    print(*(f"Warning: {warning}" for warning in result.warnings), f"Wrote {output}", sep="\n")


def reproduce(
    study: Annotated[Study | None, Parameter(name="*")] = None,
    *,
    quick: Switch = False,
    output: Output = Path("shim-reproduction"),
    force: Switch = False,
) -> None:
    """Repeat the experiments of the shim CNN paper, and write its tables and figures.

    Parameters
    ----------
    quick
        The smallest size. It checks that everything runs, and its networks learn next to nothing.
    output
        The folder that gets report.md, its figures and every sample's metrics.
    force
        Write into a folder that is not empty. Training resumes from its checkpoints.
    """
    study = Study.parse((QUICK if quick else {}) | (study.model_dump(exclude_unset=True) if study else {}))
    refuse_existing(output, force)

    from scanside_train.shim.reproduction.report import reproduce_paper

    output.mkdir(parents=True, exist_ok=True)
    print(f"Wrote {reproduce_paper(study, output)}")
