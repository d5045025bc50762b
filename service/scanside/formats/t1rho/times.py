"""Spin-lock times: from lists, from sidecars, and from the place that a site names."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scanside.errors import InputError
from scanside.options import quoted, split_list

MS_PER_UNIT = {"s": 1e3, "ms": 1.0, "us": 1e-3}
ECHO_TIME = "EchoTime"
SPIN_LOCK_TIME = "SpinLockTime"
T2_PREPARATION = "T2PrepDuration"

_TIME = r"(\d+(?:[.p,]\d+)?)(?:[ _]?(ms|us|(?<!_)s)(?:ec)?(?![a-z\d]))?"
_LONGEST_TIME_S = 3.0


@dataclass(frozen=True)
class TimeTag:
    """Where the files record the time."""

    name: str
    unit: str | None
    required: bool
    """A request's own tag must be there. The site's gives way to a vendor's in files that lack it."""


@dataclass(frozen=True)
class Times:
    """Each image's spin-lock time, and the option, tag or key that gave them."""

    ms: tuple[float, ...]
    source: str
    t2_prep_ms: tuple[float, ...] | None = None

    @property
    def elapsed_ms(self) -> tuple[float, ...]:
        """Each image's whole preparation."""
        return tuple(map(sum, zip(self.ms, self.t2_prep_ms or (0.0,) * len(self.ms), strict=True)))


def parse_times(text: str) -> tuple[float, ...]:
    """A file's list, which may have a heading and `#` comments."""
    lines = [line.partition("#")[0].replace('"', "").strip().strip(",;") for line in text.splitlines()]
    lines = [line for line in lines if line]
    while lines and re.match(r"[^\W\d]", lines[0]) and not re.search(r"(?<!\w)\d|^(?i:nan|inf)", lines[0]):
        if re.search(r"(?<![a-z])(s|sec|seconds?|[uµμ]s)(?![a-z])", lines.pop(0).lower()):
            raise InputError("tsl_ms: the heading gives a unit other than ms. List the times in ms.")
    if len(lines) > 1 and any(re.search(r"\d[,;\s]+\d", line) for line in lines):
        raise InputError(
            "tsl_ms: the file has several lines, and a line with several numbers or a decimal comma. "
            "Write one time per line, or all on one line, with a point for decimals."
        )
    try:
        items = split_list(re.sub(r"(?<=\d) ?ms\b", "", " ".join(lines)))
    except ValueError as error:
        raise InputError(f"tsl_ms: {error}.") from None
    for number, item in enumerate(items, 1):
        if not re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", item[:40]):
            raise InputError(f"tsl_ms: entry {number} of the file is not a number. List only times, in ms.")
    return tuple(map(float, items))


def time_in_text(text: str, unit: str) -> float | None:
    """The time in a description such as `T1rho_TSL10`: the number after TSL, or else the only one.

    It is given in `unit`, which also serves where the text names none.
    """
    text = re.sub("t[12]|[23]d", " ", re.sub("[µμ]", "u", text[:200].lower()))
    found = re.findall(rf"tsl[ _=:-]*{_TIME}", text) or re.findall(_TIME, text)
    # The `p` of `2p5`, or a comma, may be a decimal mark or may start something else.
    if len(found) != 1 or re.search("[p,]", found[0][0]):
        return None
    number, stated = found[0]
    return float(number) * MS_PER_UNIT.get(stated, MS_PER_UNIT[unit]) / MS_PER_UNIT[unit]


def sidecar_times(
    sidecar: Mapping[str, object], key: str, unit: str | None, label: str
) -> list[float] | None:
    """In ms, from a number or a list of them."""
    if (stated := sidecar.get(key)) is None:
        # dcm2niix leaves out an echo time of 0.
        is_first_echo = sidecar.get("ConversionSoftware") == "dcm2niix" and sidecar.get("EchoNumber") == 1
        return [0.0] if key == ECHO_TIME and is_first_echo else None
    listed = stated if isinstance(stated, list) else [stated]
    values = [_sidecar_number(value, unit or "s") for value in listed]
    if not all(map(math.isfinite, values)):
        raise InputError(f"images: {quoted(key)} in the sidecar of {label} is not a number. Correct it.")
    if unit is None and max(values, default=0) > _LONGEST_TIME_S:
        raise InputError(
            f"images: {quoted(key)} in the sidecar of {label} is {max(values):g}, but sidecars give seconds. "
            f"If it is in ms, set tsl_tag to that key and tsl_unit to ms."
        )
    return [in_ms(value, unit or "s") for value in values]


def in_ms(value: float, unit: str) -> float:
    """Without the binary dust of the product: 0.035 s is 35 ms exactly."""
    return float(f"{value * MS_PER_UNIT[unit]:.12g}")


def same_times(one: Sequence[float], other: Sequence[float]) -> bool:
    """Whether the lists are equal, to the digits that headers keep."""
    pairs = zip(one, other, strict=False)
    return len(one) == len(other) and all(math.isclose(*pair, rel_tol=1e-4) for pair in pairs)


def _sidecar_number(value: object, unit: str) -> float:
    try:
        return (
            float(value) if isinstance(value, int | float | str) and not isinstance(value, bool) else math.nan
        )
    except (ValueError, OverflowError):
        time = time_in_text(value, unit) if isinstance(value, str) else None
        return math.nan if time is None else time
