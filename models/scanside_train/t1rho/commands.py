"""The `scanside-train` commands for T1ρ. torch is imported only once one runs."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from scanside.errors import InputError
from scanside_train.outputs import Output, Switch, refuse_existing
from scanside_train.t1rho.recipe import Recipe
from scanside_train.t1rho.reproduction.size import QUICK, Size


def train(
    recipe: Annotated[Recipe | None, Parameter(name="*")] = None,
    *,
    output: Output = Path("trained-models"),
    force: Switch = False,
) -> None:
    """Train a T1rho network on simulated voxels. Repeat the command to resume an interrupted run.

    Parameters
    ----------
    output
        The folder that gets the model, for SCANSIDE_MODELS to name.
    force
        Replace a model that is already there.
    """
    recipe = recipe or Recipe()
    folder = output / recipe.name
    refuse_existing(folder, force)
    output.mkdir(parents=True, exist_ok=True)

    from scanside_train.t1rho.release import checkpoint_path, train_and_release

    card, _ = train_and_release(recipe, output)
    checkpoint_path(recipe, output).unlink()
    for name, value in card.error.items():
        print(f"{name}: {value:g}")
    print(f"Wrote {folder}. Serve it with SCANSIDE_MODELS={output}")


def reproduce(
    *,
    size: Annotated[Size | None, Parameter(name="*")] = None,
    quick: Switch = False,
    stack: Annotated[list[Path] | None, Parameter(consume_multiple=True, negative=())] = None,
    tsl_ms: str | None = None,
    mask: Path | None = None,
    roi: Path | None = None,
    output: Output = Path("hdnls-reproduction"),
    force: Switch = False,
) -> None:
    """Repeat the experiments of the HDNLS paper, and write its tables and figures.

    Parameters
    ----------
    quick
        The smallest size. It checks that everything runs, and its networks learn next to nothing.
    stack
        Measured images for the real-data comparison, in any form that `scanside t1rho` reads.
    tsl_ms
        The stack's spin-lock times, where its files do not give them.
    mask
        The part of the stack to compare on, such as the whole joint. By default all of it.
    roi
        A second region to compare on, such as the cartilage.
    output
        The folder that gets report.md, its tables and figures, and the trained networks.
    force
        Write into a folder that is not empty. The published networks resume from its checkpoints.
    """
    size = Size.parse((QUICK if quick else {}) | (size.model_dump(exclude_unset=True) if size else {}))
    if not stack and (tsl_ms or mask or roi):
        raise InputError("stack: --tsl-ms, --mask and --roi describe one. Name it with --stack.")
    refuse_existing(output, force)

    from scanside_train.t1rho.reproduction.experiments import reproduce_paper
    from scanside_train.t1rho.reproduction.measured import read_region

    masks = {"whole": mask} | ({"roi": roi} if roi else {})
    regions = [read_region(name, stack, path, tsl_ms) for name, path in masks.items()] if stack else []
    output.mkdir(parents=True, exist_ok=True)
    print(f"Wrote {reproduce_paper(output, size, regions)}")
