"""A shim for the console: the predicted field, and the weights as images to read and type in."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.formats.dicom.derived import identity_of, in_the_study, map_series, series_number
from scanside.formats.dicom.notices import write_notice
from scanside.formats.dicom.origin import Origin
from scanside.formats.files.outgoing import Encoded
from scanside.formats.shim.weights_out import written_digits
from scanside.runtime.run import Run
from scanside.shim import wording
from scanside.wording import join_ranges


def write_shim(
    field: NDArray[np.float32], summary: Mapping[str, Any], text: str, origin: Origin, run: Run
) -> list[Encoded]:
    """Returns two series: the predicted `(x, y, z)` field, and a sheet for each shim.

    `text` is the `text` format. Its digits are shown as they are, because the limits hold for those.
    """
    identity = identity_of(origin, summary, text)
    shared = in_the_study(origin, summary["warnings"]) | {
        "ImageType": ["DERIVED", "SECONDARY", "OTHER", "SCANSIDE B1"],
        "DerivationDescription": "Predicted B1+ of the shim, as driven",
        "SeriesNumber": series_number(origin, 1),
    }
    unit = summary["field_unit"] or summary["input"]["unit"] or "arbitrary"
    rows, scale = written_digits(text)
    sheets = [_sheet(index, digits, scale, summary) for index, digits in enumerate(rows)]
    limits = ("\t".join(row[:3]) for row in wording.limit_rows(summary))
    sheets.append(
        ["Limits, for all the shims", "", "\tValue\tLimit", *limits, "", wording.watts_text(summary)]
    )
    if summary["warnings"]:
        sheets.append(["Warnings", *(line for warning in summary["warnings"] for line in (warning, ""))])
    return map_series("predicted_b1", field, unit, shared, origin, identity, run) + write_notice(
        "weights", sheets, origin, identity
    )


def _sheet(index: int, digits: list[str], scale: str, summary: Mapping[str, Any]) -> list[str]:
    shim, warnings = summary["shims"][index], summary["warnings"]
    slices = join_ranges((index + 1 for index in shim["slices"]), " to ")
    drive = f"{scale} {summary['drive_unit'] or ''}".strip()
    columns = {
        "Channel": range(1, len(digits) // 2 + 1),
        "Magnitude": digits[::2],
        "Phase, degrees": digits[1::2],
    }
    if summary["drive_unit"]:
        columns["Peak V"] = wording.written_volts(shim, digits[::2], scale)
    return [
        f"scanside shim {index + 1} of {len(summary['shims'])}",
        f"Slices, as numbered in predicted_b1: {slices}",
        *([f"Read the warnings ({len(warnings)}) at the end of this series first."] if warnings else []),
        "",
        *("\t".join(map(str, row)) for row in (columns, *zip(*columns.values(), strict=True))),
        f"Drive each channel at {drive} times its magnitude{', in each band' * (shim['bands'] > 1)}.",
        "",
        f"Most loaded: {wording.most_loaded(shim)} the default shim's power.",
        f"Reaches {shim['reached']:.1%} of the target.",
        f"CoV {shim['metrics']['cov']:.3f}, against {shim['baseline']['cov']:.3f} for the default shim.",
        "The scanner's own SAR supervision must stay on.",
    ]
