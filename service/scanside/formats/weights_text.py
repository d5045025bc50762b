"""Weights as people type them: pairs of magnitude and degrees, as one line per shim or as a table."""

import cmath
import csv
import math
import re

from scanside.options import split_list

_LONGEST_TEXT = 2**20
_LONGEST_HEADING = 200
_REMEDY = (
    "Write magnitude and degrees for each channel in turn, with a point for decimals, as in 0.5 0 0.5 45"
)

Lines = list[tuple[int, str]]


def parse_weights(text: str) -> list[list[complex]]:
    """One list per shim. Raises `ValueError` with the cause and the remedy."""
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"is too long to be a list of weights. {_REMEDY}")
    stripped = (line.partition("#")[0] for line in text.splitlines())
    lines = [(number, line) for number, line in enumerate(stripped, 1) if line.strip(",; \t")]
    heading = next((index for index, (_, line) in enumerate(lines) if _is_heading(line)), None)
    if heading is not None:
        rows = [_table(lines[heading][1], lines[heading + 1 :])]
    else:
        rows = [[_number(item, number) for item in split_list(line)] for number, line in lines]
    # A shim has two channels or more, so lines of one number or one pair are channels, not shims.
    if all(len(row) == 1 for row in rows) or all(len(row) == 2 for row in rows):
        rows = [[value for row in rows for value in row]]
    if not rows[0]:
        raise ValueError(f"holds no weights. {_REMEDY}")
    if any(len(row) % 2 or len(row) != len(rows[0]) for row in rows):
        raise ValueError(f"does not hold the same whole number of pairs on each line. {_REMEDY}")
    if any(magnitude < 0 for row in rows for magnitude in row[::2]):
        raise ValueError(f"has a negative magnitude. {_REMEDY}")
    return [list(map(cmath.rect, row[::2], map(math.radians, row[1::2]))) for row in rows]


def _is_heading(line: str) -> bool:
    return len(line) < _LONGEST_HEADING and "mag" in line.lower() and "phase" in line.lower()


def _table(heading: str, lines: Lines) -> list[float]:
    """One row per channel, with the columns found by their names."""
    if "rad" in heading.lower():
        raise ValueError(f"gives phases in radians. {_REMEDY}")
    delimiter = next((mark for mark in "\t;," if mark in heading), None)

    def cells(line: str) -> list[str]:
        return (
            next(csv.reader([line[:1000].replace("\0", "?")], delimiter=delimiter))
            if delimiter
            else line.split()
        )

    names = cells(re.sub(r"\s*\(.*?\)", "", heading.lower()))
    columns = [index for word in ("mag", "phase") for index, name in enumerate(names) if word in name]
    if len(set(columns)) != 2:
        raise ValueError(f"has no single column of magnitude and of phase. {_REMEDY}")
    values = []
    for number, line in lines:
        row = cells(line)
        if len(row) <= max(columns) or any(cell.strip() for cell in row[len(names) :]):
            raise ValueError(f"line {number} has other columns than the heading. {_REMEDY}")
        values += [_number(row[column], number) for column in columns]
    return values


def _number(item: str, line: int) -> float:
    try:
        number = float(item.strip('" ').replace("−", "-").removesuffix("°"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"line {line} holds something that is not a finite number. {_REMEDY}")
    return number
