"""How large a reproduction is."""

from typing import Annotated

from pydantic import Field, PositiveInt

from scanside.options import Options
from scanside_train.recipes import Seed
from scanside_train.t1rho.recipe import Samples


class Size(Options):
    """The options of `scanside-train reproduce t1rho`. Each field's docstring is its help text."""

    samples: Samples = 10_000
    """Simulated voxels that each published network is given, before the 80/10/10 split."""
    epochs: PositiveInt = 100
    """Of every training, except where the study varies it."""
    study_samples: Samples = 2000
    """Simulated voxels for each network of the sensitivity study."""
    study_width: Annotated[int, Field(ge=1, le=4096)] = 64
    """Units per layer in the sensitivity study, which trains about 90 networks. The paper has 512."""
    voxels: Samples = 20_000
    """Simulated voxels that the methods are compared on."""
    seed: Seed = 0
    """Of every simulation and training."""


QUICK = {"samples": 1000, "epochs": 2, "study_samples": 1000, "study_width": 16, "voxels": 2000}
