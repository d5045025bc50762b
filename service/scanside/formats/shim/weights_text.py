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
_MAGNITUDE, _PHASE = re.compile(r"(?<![a-z])(mag|amp)"), re.compile(r"phase|angle")
_CHANNEL = re.compile(r"(tx[ _]?)?(ch|chan|channel|tx)[ _.]?(no\.?|nr\.?|number|index)?")
_RADIANS, _DEGREES = re.compile(r"(?<![a-z])rad(ians?)?(?![a-z])"), re.compile("deg|°")
# With fewer channels than this, a true shim can look like one of the mistakes that are refused.
_TELLING_CHANNELS = 4

Lines = list[tuple[int, str]]


def parse_weights(text: str) -> list[list[complex]]:
    """One list per shim, times any `# scale:`. Raises `ValueError` with the cause and the remedy."""
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"is too long to be a list of weights. {_REMEDY}")
    text = text.lower()
    if re.match(r'\s*\{\s*"', text) or "extension rf_shims" in text:
        raise ValueError("is a json or pulseq result. Send the result in the text format")
    rows = _rows([(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip(",; \t`")])
    if any(len(row) % 2 or len(row) != len(rows[0]) for row in rows):
        raise ValueError(f"does not hold the same whole number of pairs on each line. {_REMEDY}")
    if any(magnitude < 0 for row in rows for magnitude in row[::2]):
        raise ValueError(f"has a negative magnitude. {_REMEDY}")
    if len(rows[0]) >= 2 * _TELLING_CHANNELS and not _DEGREES.search(text):
        _refuse_other_layouts(rows)
    scale = _scale(text)
    return [
        [
            cmath.rect(scale * size, math.radians(angle))
            for size, angle in zip(row[::2], row[1::2], strict=True)
        ]
        for row in rows
    ]


def _rows(lines: Lines) -> list[list[float]]:
    """Each shim's magnitudes and phases, in turn."""
    data = [(number, line) for number, line in lines if not line.lstrip().startswith("#")]
    # Of a title and a heading that both name the columns, the heading is the later.
    headings = [(number, line) for number, line in data if _is_heading(line)]
    start, heading = headings[-1] if headings else (0, _commented_heading(lines, data))
    data = [(number, line) for number, line in data if number > start]
    rows = _table(heading, data) if heading else None
    if rows is None:
        rows = [
            [_number(item, number) for item in split_list(line.partition("#")[0])] for number, line in data
        ]
    # A shim has two channels or more, so lines of one number or one pair are channels, not shims.
    if all(len(row) == 1 for row in rows) or all(len(row) == 2 for row in rows):
        rows = [[value for row in rows for value in row]]
    if not rows[0]:
        raise ValueError(f"holds no weights. {_REMEDY}")
    return rows


def _is_heading(line: str) -> bool:
    return len(line) < _LONGEST_HEADING and bool(_MAGNITUDE.search(line) and _PHASE.search(line))


def _commented_heading(lines: Lines, data: Lines) -> str:
    """As `numpy.savetxt` writes it: the comment above the first row, if it names as many columns."""
    above = dict(lines).get(data[0][0] - 1, "").lstrip("# ") if data else ""
    return above if _is_heading(above) and len(_names(above)) == len(_cells(data[0][1], above)) else ""


def _cells(line: str, heading: str) -> list[str]:
    delimiter = next((mark for mark in "\t;," if mark in heading), None)
    line = line[:1000].replace("\0", "?")
    return next(csv.reader([line], delimiter=delimiter)) if delimiter else line.partition("#")[0].split()


def _names(heading: str) -> list[str]:
    """The columns' names, without their units."""
    return [name.strip() for name in _cells(re.sub(r"\s*[(\[].*?[)\]]", "", heading), heading)]


def _table(heading: str, lines: Lines) -> list[list[float]] | None:
    """A pair per channel, with the columns found by their names. None if each line is a shim."""
    units = lines.pop(0)[1] if lines and not re.search(r"\d", lines[0][1]) else ""
    if _RADIANS.search(f"{heading} {units}"):
        raise ValueError(f"gives phases in radians. {_REMEDY}")
    names = _names(heading)
    sizes, phases = (
        [at for at, name in enumerate(names) if word.search(name)] for word in (_MAGNITUDE, _PHASE)
    )
    if len(names) > 2 and (sizes, phases) == (list(range(0, len(names), 2)), list(range(1, len(names), 2))):
        return None
    rows = [(number, _cells(line, heading)) for number, line in lines]
    if len(sizes) != 1 or len(phases) != 1 or sizes == phases:
        raise ValueError(f"has no single column of magnitude and of phase. {_REMEDY}")
    for number, row in rows:
        if len(row) <= max(*sizes, *phases) or any(cell.strip() for cell in row[len(names) :]):
            raise ValueError(f"line {number} has other columns than the heading. {_REMEDY}")
    if channel := [at for at, name in enumerate(names) if _CHANNEL.fullmatch(name)]:
        rows = _by_channel(rows, channel[0])
    # Where semicolons part the columns, a comma can only be a decimal mark.
    mark = "," if ";" in heading else "."
    return [[_number(row[at].replace(mark, "."), number) for at in (*sizes, *phases)] for number, row in rows]


def _by_channel(rows: list[tuple[int, list[str]]], column: int) -> list[tuple[int, list[str]]]:
    """The rows in the order of their channels' numbers, which may count from 0 or 1."""
    found = [re.search(r"\d{1,9}", "".join(row[column : column + 1])) for _, row in rows]
    if not any(found):
        return rows
    channels = [int(digits[0]) if digits else -1 for digits in found]
    if sorted(channels) not in (list(range(len(rows))), list(range(1, len(rows) + 1))):
        raise ValueError("has a channel number that is missing or repeated. Give each channel one row")
    return [row for _, row in sorted(zip(channels, rows, strict=True))]


def _refuse_other_layouts(rows: list[list[float]]) -> None:
    """Two other ways to write a shim also read as pairs, and would give a plausible wrong one."""
    remedy = f"{_REMEDY}. If they are so already, put ° after a phase"
    if 0 < max(abs(phase) for row in rows for phase in row[1::2]) < 2 * math.pi + 0.01:
        raise ValueError(f"has phases that look like radians. {remedy}")
    half = len(rows[0]) // 2
    for first, rest in ((row[:half], row[half:]) for row in rows):
        if min(first) > 0 and max(first) <= 1 and max(map(abs, rest)) > 10:
            raise ValueError(f"seems to give all the magnitudes and then all the phases. {remedy}")


def _scale(text: str) -> float:
    """The common factor that the `text` format states."""
    stated = {
        _number(item, None) for item in re.findall(r"^[ \t\"]*# scale:[ \t]*([^\s,;\"]+)", text, re.MULTILINE)
    }
    if len(stated) > 1 or min(stated, default=1) <= 0:
        raise ValueError("has more than one # scale line, or one that is not above 0. Keep one")
    return stated.pop() if stated else 1.0


def _number(item: str, line: int | None) -> float:
    try:
        number = float(item.strip('" ').replace("−", "-").removesuffix("°"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        where = f"line {line}" if line else "its # scale line"
        raise ValueError(f"{where} holds something that is not a finite number. {_REMEDY}")
    return number
