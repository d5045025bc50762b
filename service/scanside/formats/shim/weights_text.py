"""Weights as people type them: pairs of magnitude and degrees, as one line per shim or as a table.

Whatever could change the numbers' meaning (a unit, a further column, a scale) is understood or refused.
"""

import cmath
import csv
import math
import re

from scanside.options import split_list

_LONGEST_TEXT = 2**20
_LONGEST_HEADING, _LONGEST_ROW = 200, 1000
_REMEDY = (
    "Write magnitude and degrees for each channel in turn, with a point for decimals, as in 0.5 0 0.5 45"
)
_MAGNITUDE, _PHASE = re.compile(r"(?<![a-z])(mag|amp)[a-z]*"), re.compile(r"phase[a-z]*|angle[a-z]*")
# The words that may stand beside those in a column's name. Any other may be a unit.
_EITHER = {"ch", "chan", "channel", "tx", "rf", "b", "shim", "weight", "in", "rel", "relative"}
_BESIDE_MAGNITUDE = _EITHER | {
    "v",
    "volt",
    "volts",
    "a",
    "u",
    "au",
    "arb",
    "linear",
    "norm",
    "normalised",
    "normalized",
}
_BESIDE_PHASE = _EITHER | {"°", "deg", "degree", "degrees", "grad", "offset", "shift"}
_REMARK = re.compile(r"\W*(notes?|comments?|remarks?|description|re|real|im|imag|imaginary)\W*")
_OTHER_UNIT, _DEGREES = re.compile(r"(?<![a-z])(rad|radians?|dbm?|decibels?)(?![a-z])"), re.compile("deg|°")
_SCALE = re.compile(r'[\s"#]*scal(?:e|ing)(?: factor)?\b[\s:=,;"]*(\D*\d.*)')
_ROW_OF_NUMBERS = re.compile(r"(tx|ch)?[-+\d.]+([\s,;]+[-+\d.]+)+[\s,;]*")
# With fewer channels than this, a true shim can look like one of the mistakes that are refused.
_TELLING_CHANNELS = 4

Lines = list[tuple[int, str]]
"""Each with its number in the text."""
Rows = list[tuple[int, list[str]]]


def parse_weights(text: str) -> list[list[complex]]:
    """Returns one list per shim, times any `# scale:`. Raises `ValueError` with the cause and the remedy."""
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"is too long to be a list of weights. {_REMEDY}")
    text = text.lower()
    if re.match(r'\s*\{\s*"', text) or "extension rf_shims" in text:
        raise ValueError("is a json or pulseq result. Send the result in the text format")
    if unit := _OTHER_UNIT.search(text):
        raise ValueError(f"gives {'phases in radians' if unit[1][0] == 'r' else 'decibels'}. {_REMEDY}")
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip(",; \t`")]
    scales = {number: stated[1] for number, line in lines if (stated := _SCALE.match(line))}
    rows = _rows([(number, line) for number, line in lines if number not in scales])
    if any(len(row) % 2 or len(row) != len(rows[0]) for row in rows):
        raise ValueError(f"does not hold the same whole number of pairs on each line. {_REMEDY}")
    if any(magnitude < 0 for row in rows for magnitude in row[::2]):
        raise ValueError(f"has a negative magnitude. {_REMEDY}")
    if len(rows[0]) >= 2 * _TELLING_CHANNELS and not _DEGREES.search(text):
        _refuse_other_layouts(rows)
    scale = _scale(scales)
    return [
        [
            cmath.rect(scale * size, math.radians(angle))
            for size, angle in zip(row[::2], row[1::2], strict=True)
        ]
        for row in rows
    ]


def _rows(lines: Lines) -> list[list[float]]:
    """Each shim's magnitudes and phases, in turn."""
    data = [
        (number, line)
        for number, line in lines
        if not line.lstrip(' \t"').startswith("#") or _starts_with_count(line)
    ]
    # Of a title and a heading that both name the columns, the heading is the later.
    headings = [(number, line) for number, line in data if _is_heading(line)]
    start, heading = headings[-1] if headings else (0, _commented_heading(lines, data))
    for number, line in data:
        if number < start and _ROW_OF_NUMBERS.fullmatch(line[:_LONGEST_ROW]):
            raise ValueError(f"has numbers in line {number}, above its last heading. Give one table")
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


def _starts_with_count(line: str) -> bool:
    """Whether it is a heading whose first column is called `#`, and so no comment."""
    return bool(re.match(r'\s*"?#"?[\t;,]', line)) and _is_heading(line)


def _commented_heading(lines: Lines, data: Lines) -> str:
    """As `numpy.savetxt` writes it: the comment above the first row, if it names as many columns."""
    above = dict(lines).get(data[0][0] - 1, "").lstrip("# ") if data else ""
    return above if _is_heading(above) and len(_names(above, above)) == len(_cells(data[0][1], above)) else ""


def _cells(line: str, heading: str) -> list[str]:
    delimiter = next((mark for mark in "\t;," if mark in heading), None)
    if delimiter and len(line) < _LONGEST_ROW:
        return next(csv.reader([line.replace("\0", "?")], delimiter=delimiter))
    return line.partition("#")[0].split()


def _names(line: str, heading: str) -> list[str]:
    """The columns' names, each with any unit in brackets."""
    return _cells(
        re.sub(r"(?<=[a-z.]) *(#|[(\[].*?[)\]])", lambda unit: re.sub(r"[\s,;#]", "_", unit[0]), line),
        heading,
    )


def _table(heading: str, lines: Lines) -> list[list[float]] | None:
    """A pair per channel, with the columns found by their names. None if each line is a shim."""
    names = _names(heading, heading)
    sizes, phases = (
        [at for at, name in enumerate(names) if word.search(name)] for word in (_MAGNITUDE, _PHASE)
    )
    units = _names(lines.pop(0)[1], heading) if lines and not re.search(r"\d", lines[0][1]) else []
    for columns, word, allowed in ((sizes, _MAGNITUDE, _BESIDE_MAGNITUDE), (phases, _PHASE, _BESIDE_PHASE)):
        for at in columns:
            # Spaces do not keep a row of units in line with the names, so each unit must suit some column.
            named = word.sub(" ", names[at], count=1) + " " + (units[at] if len(units) == len(names) else "")
            if _words(named) - allowed or _words(" ".join(units)) - _BESIDE_MAGNITUDE - _BESIDE_PHASE:
                raise ValueError(f"has a unit that is not understood in column {at + 1}. {_REMEDY}")
    if len(names) > 2 and (sizes, phases) == (list(range(0, len(names), 2)), list(range(1, len(names), 2))):
        return None
    rows = [(number, _cells(line, heading)) for number, line in lines]
    if len(sizes) != 1 or len(phases) != 1 or sizes == phases:
        raise ValueError(f"has no single column of magnitude and of phase. {_REMEDY}")
    for number, row in rows:
        if len(row) <= max(*sizes, *phases) or any(cell.strip() for cell in row[len(names) :]):
            raise ValueError(f"line {number} has other columns than the heading. {_REMEDY}")
    others = [
        at for at, name in enumerate(names) if at not in (*sizes, *phases) and not _REMARK.fullmatch(name)
    ]
    # Where semicolons part the columns, a comma can only be a decimal mark.
    mark = "," if ";" in heading else "."
    return [
        [_number(row[at].replace(mark, "."), number) for at in (*sizes, *phases)]
        for number, row in _by_channel(rows, others)
    ]


def _words(name: str) -> set[str]:
    """With the signs that change a quantity, as in `%`, `mag²` and `phase/π`."""
    return set(re.findall(r"[^\W\d_]+|[%°^²*]", name))


def _by_channel(rows: Rows, columns: list[int]) -> Rows:
    """The rows in their channels' order. Whatever its name, each of the columns must count from 0 or 1."""
    orders = {tuple(range(len(rows)))}
    for column in columns:
        cells = ["".join(row[column : column + 1]).strip() for _, row in rows]
        if not any(cells):
            continue
        found = [re.fullmatch(r"(?!-)\D*(\d{1,9})(?:[.,]0+)?\D*", cell) for cell in cells]
        channels = [int(digits[1]) if digits else -1 for digits in found]
        if sorted(channels) not in (list(range(len(rows))), list(range(1, len(rows) + 1))):
            raise ValueError(
                f"column {column + 1} is not understood: as the channel, it has a number that is missing or "
                "repeated. Give each channel one row, and take out other columns or name them note"
            )
        orders.add(tuple(sorted(range(len(rows)), key=channels.__getitem__)))
    # A column that only counts the rows, as pandas writes, says nothing of the channels.
    if len(orders) > 2:
        raise ValueError("has two columns that number the channels differently. Keep one")
    return [rows[at] for at in max(orders)]


def _refuse_other_layouts(rows: list[list[float]]) -> None:
    """Two other ways to write a shim also read as pairs, and would give a plausible wrong one."""
    remedy = f"{_REMEDY}. If they are so already, put ° after a phase"
    if 0 < max(abs(phase) for row in rows for phase in row[1::2]) < 2 * math.pi + 0.01:
        raise ValueError(f"has phases that look like radians. {remedy}")
    half = len(rows[0]) // 2
    for first, rest in ((row[:half], row[half:]) for row in rows):
        if min(first) > 0 and max(first) <= 1 and max(map(abs, rest)) > 10:
            raise ValueError(f"seems to give all the magnitudes and then all the phases. {remedy}")


def _scale(lines: dict[int, str]) -> float:
    """The common factor that the `text` format states. All that follows the word must be the number."""
    remedy = "Write the scale as one number, with a point for decimals and no other marks, as in 1250.5"
    stated = {_number(rest.rstrip(' \t,;"').removesuffix("v"), at, remedy) for at, rest in lines.items()}
    if len(stated) > 1 or min(stated, default=1) <= 0:
        raise ValueError("has more than one # scale line, or one that is not above 0. Keep one")
    return stated.pop() if stated else 1.0


def _number(item: str, line: int, remedy: str = _REMEDY) -> float:
    try:
        number = float(item.strip('" ').replace("−", "-").removesuffix("°"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"line {line} holds something that is not a finite number. {remedy}")
    return number
