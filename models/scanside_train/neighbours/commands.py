"""`scanside-train neighbours`. torch is imported only once it runs."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from scanside.t1rho.neighbours.inputs import MODEL_NAME
from scanside_train.neighbours.recipe import Recipe
from scanside_train.outputs import Output, Switch, refuse_existing


def train(
    recipe: Annotated[Recipe | None, Parameter(name="*")] = None,
    *,
    output: Output = Path("trained-models"),
    force: Switch = False,
) -> None:
    """Train the network that weighs neighbours for rnls. Repeat the command to resume an interrupted run.

    Parameters
    ----------
    output
        The folder that gets the model, for SCANSIDE_MODELS to name.
    force
        Replace a model that is already there.
    """
    refuse_existing(output / MODEL_NAME, force)
    output.mkdir(parents=True, exist_ok=True)

    from scanside_train.neighbours.release import train_and_release

    for name, value in train_and_release(recipe or Recipe(), output).error.items():
        print(f"{name}: {value:g}")
    print(f"Wrote {output / MODEL_NAME}. Serve it with SCANSIDE_MODELS={output}")
