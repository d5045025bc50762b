"""What defines a training run. The same recipe gives the same model on the same machine."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from scanside.options import AnyCase, Options
from scanside_train.recipes import Seed, command_line

PAPER_EPOCHS = 100
FEWEST_SUBJECTS = 3

Bodies = Annotated[int, Field(ge=FEWEST_SUBJECTS, le=2000)]


class Cohort(Options):
    """Which subjects to use. Each field's docstring is its help text."""

    data: Path | None = None
    """A folder of one coil's maps, with a file or subfolder per subject. By default they are simulated."""
    voxel_mm: Annotated[float, Field(gt=0, le=50)] | None = None
    """The in-plane voxel size of files that give none. Only the paper's network needs it."""
    subjects: Bodies = 60
    """How many bodies to simulate."""
    cells: Annotated[int, Field(ge=100, le=8000)] = 1000
    """The field solver's cells per body. Its time grows with the cube of this, its memory with the square."""
    seed: Seed = 0
    """Of the simulation, the split and the training."""

    def command(self, name: str) -> str:
        """Returns the command line that repeats this run, without a site's paths, since cards are shared."""
        unused = {"subjects", "cells"} if self.data else set()
        values = self.model_dump(exclude_none=True, exclude=unused)
        return command_line(name, values | ({"data": "DIR"} if self.data else {}))


class Recipe(Cohort):
    """The options of `scanside-train shim`."""

    network: Annotated[Literal["staged", "paper"], AnyCase] = "staged"
    """`staged`: like the shipped one, which --data fine-tunes. `paper`: the published CNNs."""
    steps: PositiveInt | None = None
    """For `staged`: batches to train on; 6,000, or 1,000 to fine-tune."""
    epochs: PositiveInt | None = None
    """For `paper`: passes over the training slices; 100."""

    @property
    def for_any_coil(self) -> bool:
        """Whether this trains a model for every coil, like the shipped one, rather than for one."""
        return self.network == "staged" and self.data is None

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        unused, used = ("steps", "epochs") if self.network == "paper" else ("epochs", "steps")
        if getattr(self, unused) is not None:
            raise ValueError(f"{unused}: has no effect on the {self.network} network. Set {used}")
        return self


class Study(Cohort):
    """The options of `scanside-train reproduce shim`."""

    subjects: Bodies = 143
    """How many heads to simulate."""
    epochs: PositiveInt = PAPER_EPOCHS
    """Passes over the training samples."""


QUICK = {"subjects": 4, "cells": 200, "epochs": 1}
