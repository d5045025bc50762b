"""Weights as people type them: pairs of magnitude and degrees, one line per shim."""

import cmath
import math
import re

from scanside.options import split_list

_LONGEST_TEXT = 2**20
_REMEDY = "Write magnitude and degrees for each channel in turn, as in 0.5 0 0.5 45"


def parse_weights(text: str) -> list[list[complex]]:
    """One list per shim. Raises `ValueError` with the cause and the remedy."""
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"is too long to be a list of weights. {_REMEDY}")
    lines = [line.partition("#")[0].strip() for line in text.splitlines()]
    lines = [line for line in lines if line.strip(",;")]
    if lines and re.search("mag.*phase", lines[0][:80], re.IGNORECASE):
        if "rad" in lines.pop(0).lower():
            raise ValueError(f"gives phases in radians. {_REMEDY}")
        lines = [re.sub(r"^Tx\d+[\s,;]+", "", line) for line in lines]
    rows = [[_number(item) for item in split_list(line)] for line in lines]
    # A shim has two channels or more, so lines of one number or one pair are channels, not shims.
    if all(len(row) == 1 for row in rows) or all(len(row) == 2 for row in rows):
        rows = [[number for row in rows for number in row]]
    if not rows[0] or any(len(row) % 2 or len(row) != len(rows[0]) for row in rows):
        raise ValueError(f"does not hold the same whole number of pairs on each line. {_REMEDY}")
    if any(magnitude < 0 for row in rows for magnitude in row[::2]):
        raise ValueError(f"has a negative magnitude. {_REMEDY}")
    return [list(map(cmath.rect, row[::2], map(math.radians, row[1::2]))) for row in rows]


def _number(item: str) -> float:
    try:
        number = float(item.strip('"').replace("−", "-").removesuffix("°"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"holds something that is not a finite number. {_REMEDY}")
    return number
