"""Rows as a CSV file."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from scanside.formats.files.outgoing import Encoded

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_csv(rows: Sequence[Mapping[str, Any]], filename: str) -> Encoded:
    """An undefined number is an empty cell, and text never runs as a formula."""
    columns = dict.fromkeys(column for row in rows for column in row)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    # Without the byte-order mark, Excel misreads the ρ of T1ρ.
    return Encoded("text/csv; charset=utf-8", filename, [text.getvalue().encode("utf-8-sig")])


def _cell(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value
