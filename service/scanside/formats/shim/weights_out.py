"""Writes shims as text to type in, or as a table for a Pulseq sequence. The limits hold for those digits."""

import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from scanside.formats.shim.convention import Convention
from scanside.shim import wording
from scanside.shim.result import ShimDesign
from scanside.shim.rounding import RoundedShims, round_shims
from scanside.wording import join_ranges

_TEXT_DECIMALS = 3
_PULSEQ_DECIMALS = (6, 5, 4, 3)
# Pulseq's reference reader, which scanners run, holds 255 characters. One is kept for a carriage return.
_LONGEST_PULSEQ_LINE = 254
# Pulseq's writers number a sequence's extensions from 1, and there are fewer than ten kinds.
_PULSEQ_EXTENSION_ID = 100


def write_text(design: ShimDesign, summary: Mapping[str, Any], convention: Convention) -> str:
    """Returns one line of magnitude and degrees per shim, as Shimming Toolbox writes it; then comments."""
    shims = _rounded(design, convention, max(shim.scale for shim in design.shims), _TEXT_DECIMALS)
    notes = _notes(shims, summary, "Each line has magnitude and degrees for each channel.")
    return "".join(f"{line}\n" for line in (*_pairs(shims, _TEXT_DECIMALS), *(f"# {note}" for note in notes)))


def written_digits(text: str) -> tuple[list[list[str]], str]:
    """Returns each shim's numbers, and the common scale, as `write_text` wrote them."""
    lines = text.splitlines()
    scale = next(line.removeprefix("# scale: ") for line in lines if line.startswith("# scale: "))
    return [line.split() for line in lines if not line.startswith("#")], scale


def write_pulseq(design: ShimDesign, summary: Mapping[str, Any], convention: Convention) -> str:
    """Returns the `RF_SHIMS` table of a Pulseq 1.5.1 file: id, channels, then magnitude and radians.

    The scanner multiplies a row by the pulse's nominal amplitude, at which the default shim, of norm 1, gives
    the nominal flip angle. So the magnitudes are over the baseline's drive.
    """
    remarks = [
        "The magnitudes need no scaling: a norm of 1 is the default shim at the nominal flip angle.",
        "Where the sequence has an RF_SHIMS table, replace only its rows. Else paste this after the "
        "[EXTENSIONS] list, and name each row there for its RF blocks.",
    ]
    for decimals in _PULSEQ_DECIMALS:
        shims = _rounded(design, convention, design.baseline.scale, decimals, radians=True)
        rows = [f"{id} {design.maps.channels} {pairs}" for id, pairs in enumerate(_pairs(shims, decimals), 1)]
        if max(map(len, rows)) <= _LONGEST_PULSEQ_LINE:
            break
    else:
        remarks.append("warning: With so many channels, a row is too long for Pulseq's C++ reader.")
    comments = (line for note in _notes(shims, summary, *remarks) for line in textwrap.wrap(note, 110))
    lines = [*(f"# {line}" for line in comments), f"extension RF_SHIMS {_PULSEQ_EXTENSION_ID}", *rows, ""]
    return "".join(f"{line}\n" for line in lines)


def _rounded(
    design: ShimDesign, convention: Convention, scale: float, decimals: int, radians: bool = False
) -> RoundedShims:
    shims = round_shims(design.shims, design.bounds, scale, decimals, radians=radians)
    magnitude, phase = convention.polar_out(shims.magnitude, shims.phase)
    return replace(shims, magnitude=magnitude, phase=phase)


def _pairs(shims: RoundedShims, decimals: int) -> Iterator[str]:
    for shim in zip(shims.magnitude.tolist(), shims.phase.tolist(), strict=True):
        yield " ".join(f"{value:.{decimals}f}" for pair in zip(*shim, strict=True) for value in pair)


def _notes(shims: RoundedShims, summary: Mapping[str, Any], *remarks: str) -> Iterator[str]:
    yield f"scale: {shims.scale:.6g}"
    yield from remarks
    yield f"Each channel's drive is scale times its magnitude{', in V' * bool(summary['drive_unit'])}."
    each = zip(summary["shims"], shims.magnitude.tolist(), shims.reached, strict=True)
    for number, (shim, magnitudes, reached) in enumerate(each, 1):
        bands = f"; each of its {shim['bands']} bands has that drive" * (shim["bands"] > 1)
        yield (
            f"shim {number}: slices {join_ranges(shim['slices'], ' to ')}; "
            f"reaches {reached:.3f} of the target; "
            f"most loaded {wording.most_loaded(shim)} the baseline's power{bands}"
        )
        if summary["drive_unit"]:
            yield f"shim {number}: peak V {' '.join(wording.written_volts(shim, magnitudes, shims.scale))}"
    for quantity, value, limit, set_by in wording.limit_rows(summary):
        yield f"{quantity}: {value}" + f"; limit {limit} ({set_by})" * bool(set_by)
    yield from filter(None, [wording.watts_text(summary)])
    yield from (f"warning: {' '.join(warning.split())}" for warning in summary["warnings"])


WRITERS: dict[str, Callable[[ShimDesign, Mapping[str, Any], Convention], str]] = {
    "text": write_text,
    "pulseq": write_pulseq,
}
"""By format. Each takes the design, its reply, and the site's convention."""
