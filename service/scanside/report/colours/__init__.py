"""Colour scales. The tables beside this file are Fabio Crameri's; see LICENSE.txt."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

TIMES = "navia"
"""Recommended for T1ρ by Fuderer et al., https://doi.org/10.1002/mrm.30290."""
FIELD = "vik"
"""Diverging: pale on the target, blue under it and red over it."""
OTHER = "batlow"
REGIONS = ("#ff8a5c", "#ff5cd6", "#5ce1ff", "#ffe14d", "#ff4d4d", "#b48cff", "#ffffff")
"""For outlines, by label from 1, over and over. The first ones are in none of the scales of times."""
LAYER = "#00c853"
"""For the outline of deep layers."""


@dataclass(frozen=True)
class Scale:
    """Linear from `low` to `high`."""

    colours: str
    low: float
    high: float
    label: str


@cache
def table(name: str) -> NDArray[np.uint8]:
    """`(256, 3)`, from the low end to the high end."""
    return np.round(255 * np.loadtxt(Path(__file__).with_name(f"{name}.txt"))).astype(np.uint8)
