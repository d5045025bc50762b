"""The `scanside-train` commands for T1ρ. torch is imported only once one runs."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from scanside.errors import InputError
from scanside.runtime.cards import CARD_FILE
from scanside_train.t1rho.recipe import Recipe


def train(
    recipe: Annotated[Recipe | None, Parameter(name="*")] = None,
    *,
    output: Annotated[Path, Parameter(alias="-o")] = Path("trained-models"),
    force: Annotated[bool, Parameter(negative=())] = False,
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
    if (folder / CARD_FILE).exists() and not force:
        raise InputError(f"output: {folder} already holds a model. Name another folder, or pass --force.")
    output.mkdir(parents=True, exist_ok=True)

    from scanside_train.t1rho.release import train_and_release

    card, _ = train_and_release(recipe, output)
    for name, value in card.error.items():
        print(f"{name}: {value:g}")
    print(f"Wrote {folder}. Serve it with SCANSIDE_MODELS={output}")
