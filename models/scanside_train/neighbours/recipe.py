"""What defines a training run. On a CPU, the same recipe gives the same model on the same machine."""

from typing import Annotated

from pydantic import Field, PositiveInt

from scanside.options import Options
from scanside_train.recipes import Seed, command_line


class Recipe(Options):
    """The options of `scanside-train neighbours`. Each field's docstring is its help text."""

    steps: PositiveInt = 23000
    """Batches to train on, each newly simulated."""
    patches: Annotated[int, Field(ge=1, le=256)] = 8
    """Patches of 64×64 voxels in a batch."""
    seed: Seed = 0
    """Of the simulation and the first weights."""

    @property
    def command(self) -> str:
        """The command line that repeats this run."""
        return command_line("neighbours", self.model_dump())
