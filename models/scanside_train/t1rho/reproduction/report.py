"""A folder with `report.md`, and each of its tables and figures as a file."""

import csv
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from matplotlib.figure import Figure

from scanside_train import markdown

Row: TypeAlias = Mapping[str, object]
_PANEL_INCHES = (3.8, 3.0)


class Report:
    """Writes `report.md` in a folder, from the top down."""

    def __init__(self, folder: Path, heading: str) -> None:
        self.folder, self.path = folder, folder / "report.md"
        self.path.unlink(missing_ok=True)
        self.note(heading)

    def section(self, title: str, text: str) -> None:
        """Starts a section, and prints its title as progress."""
        print(title, file=sys.stderr)
        self.note(f"## {title}", text)

    def table(self, name: str, rows: Sequence[Row], *, shown: bool = True) -> None:
        """Writes the rows to `<name>.csv` and links to it. If `shown`, the report also holds them."""
        columns = list(dict.fromkeys(column for row in rows for column in row))
        with (self.folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(rows)
        if shown:
            self.note(markdown.table(columns, ([_cell(row.get(c)) for c in columns] for row in rows)))
        self.note(f"[{name}.csv]({name}.csv)")

    @contextmanager
    def figure(self, name: str, rows: int, columns: int) -> Iterator[Any]:
        """Yields a `(rows, columns)` array of axes to draw on."""
        figure = Figure((columns * _PANEL_INCHES[0], rows * _PANEL_INCHES[1]), layout="constrained")
        yield figure.subplots(rows, columns, squeeze=False)
        figure.savefig(self.folder / f"{name}.png")
        self.note(f"![{name}]({name}.png)")

    def note(self, *blocks: str) -> None:
        """Writes as it goes, so that a long run can be read, and an interrupted one keeps what it has."""
        with self.path.open("a", encoding="utf-8") as file:
            file.writelines(f"{block}\n\n" for block in blocks)


def _cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)
