"""A result's summary as text for a terminal."""

from collections.abc import Sequence
from typing import Any

Summary = dict[str, Any]
"""A reply without its arrays, ready for JSON."""
Row = dict[str, Any]
"""A spreadsheet's cells by their column."""


def framed(summary: Summary, blocks: Sequence[str]) -> str:
    """A job's `blocks` of text, between what was read and how long it took on which device."""
    made_with = f", model {summary['model']}" if summary["model"] else ""
    footer = f"{summary['timing_ms']['total']:,.0f} ms on {summary['device']}{made_with}"
    return "\n\n".join([_what_was_read(summary["input"]), *blocks, footer])


def _what_was_read(found: Summary) -> str:
    """So that a mask that was not picked up, or one too many channels, is seen."""
    shape = " x ".join(map(str, found["shape"]))
    return f"Read {found['kind']} of {shape}, with {', '.join(found['parts']) or 'no other part'}."


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Right-aligned columns."""
    cells = [header, *([cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in cells)


def cell(value: object) -> str:
    """Four significant digits, a whole count, or a dash for None."""
    if isinstance(value, float):
        return f"{value:.4g}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
