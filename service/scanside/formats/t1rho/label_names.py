"""The names of labels: as typed, in ITK-SNAP's label file, or in a BIDS `dseg.tsv`."""

import csv
import re

from scanside.options import quoted

_LONGEST_NAME = 100
# IDX R G B A VIS MSH "LABEL"
_ITK_SNAP_LINE = re.compile(r'\s*(\d{1,9})(?:\s+[\d.]+){6}\s+"(.*)"\s*')


def parse_label_names(text: str) -> dict[int, str]:
    """Names by label, without the background's. Raises `ValueError` for text in none of the three forms."""
    lines = [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    if table := _table(lines):
        pairs = [(row["index"] or "", row["name"] or "") for row in table]
    elif lines and all(matches := [_ITK_SNAP_LINE.fullmatch(line) for line in lines]):
        pairs = [(match[1], match[2]) for match in matches if match]
    else:
        entries = re.split(r"[,;\n](?= ?\d+ ?=)", re.sub(r"[ \t]+", " ", "\n".join(lines)).rstrip(",; "))
        pairs = [entry.partition("=")[::2] for entry in entries if entry]
    names: dict[int, str] = {}
    for number, name in ((number.strip(), name.strip()) for number, name in pairs):
        if not (re.fullmatch(r"[0-9]{1,9}", number) and name) or re.search(r"\d ?=|\n", name):
            raise ValueError(
                f"{quoted(f'{number} {name}'.strip())} does not give one label its name. Write them as "
                "1=femur,2=tibia, or give the path of an ITK-SNAP label file or a BIDS dseg.tsv"
            )
        if int(number) in names:
            raise ValueError(f"names label {number} twice. Give each one name")
        names[int(number)] = name
    return tidied(names)


def _table(lines: list[str]) -> "csv.DictReader[str] | None":
    """The rows, if the first line has the columns `index` and `name`, as a spreadsheet may have saved it."""
    for delimiter in "\t,;":
        columns = [
            cell.strip().lower()
            for cell in next(csv.reader([line[:1000] for line in lines[:1]], delimiter=delimiter), [])
        ]
        if {"index", "name"} <= set(columns):
            return csv.DictReader(lines[1:], columns, delimiter=delimiter)
    return None


def tidied(names: dict[int, str]) -> dict[int, str]:
    """Each name as one short line of printable text, and none for the background."""
    lines = {label: "".join(filter(str.isprintable, " ".join(name.split()))) for label, name in names.items()}
    return {label: line[:_LONGEST_NAME] for label, line in lines.items() if label and line}
