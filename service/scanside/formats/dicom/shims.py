"""A shim for the console: the predicted field, and the weights as images to read and type in."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from scanside.formats.dicom.derived import identity_of, in_the_study, map_series, series_number
from scanside.formats.dicom.notices import write_notice
from scanside.formats.dicom.origin import Origin
from scanside.formats.files.outgoing import Encoded
from scanside.formats.shim.weights import written_digits
from scanside.runtime.run import Run
from scanside.wording import join_ranges

# Each limit's option, its words, and the metric that it bounds.
_LIMITS = (
    ("max_power_ratio", "Power / default shim", "power_ratio"),
    ("max_sar_ratio", "Local SAR / default", "sar_ratio"),
    ("max_power", "Power", "power"),
    ("max_amplitude", "Channel amplitude", "peak_amplitude"),
    ("max_local_sar", "Local SAR", "local_sar"),
    ("max_global_sar", "Global SAR", "global_sar"),
)


def write_shim(
    field: NDArray[Any], summary: Mapping[str, Any], text: str, origin: Origin, run: Run
) -> list[Encoded]:
    """`text` is the `text` format. Its digits are shown as they are, because the limits hold for those."""
    identity = identity_of(origin, summary, text)
    shared = in_the_study(origin, summary["warnings"]) | {
        "ImageType": ["DERIVED", "SECONDARY", "OTHER", "SCANSIDE B1"],
        "DerivationDescription": "Predicted B1+ of the shim, as driven",
        "SeriesNumber": series_number(origin, 1),
    }
    unit = summary["field_unit"] or summary["input"]["unit"] or "arbitrary"
    rows, scale = written_digits(text)
    sheets = [_sheet(index, digits, scale, summary) for index, digits in enumerate(rows)]
    if summary["warnings"]:
        sheets.append(["Warnings", *(line for warning in summary["warnings"] for line in (warning, ""))])
    return map_series("predicted_b1", field, unit, shared, origin, identity, run) + write_notice(
        "weights", sheets, origin, identity
    )


def _sheet(index: int, digits: list[str], scale: str, summary: Mapping[str, Any]) -> list[str]:
    shim, warnings = summary["shims"][index], summary["warnings"]
    slices = join_ranges((index + 1 for index in shim["slices"]), " to ")
    drive = f"{scale} {summary['drive_unit'] or ''}".strip()
    pairs = zip(digits[::2], digits[1::2], strict=True)
    return [
        f"scanside shim {index + 1} of {len(summary['shims'])}",
        f"Slices, as numbered in predicted_b1: {slices}",
        *([f"Read the warnings ({len(warnings)}) at the end of this series first."] if warnings else []),
        "",
        "Channel\tMagnitude\tPhase, degrees",
        *(f"{channel}\t{magnitude}\t{phase}" for channel, (magnitude, phase) in enumerate(pairs, 1)),
        f"Drive each channel at {drive} times its magnitude.",
        "",
        "\tThis shim\tLimit",
        *_limits(shim["metrics"], summary),
        f"Reaches {shim['reached']:.1%} of the target.",
        f"CoV {shim['metrics']['cov']:.3f}, against {shim['baseline']['cov']:.3f} for the default shim.",
        "The scanner's own SAR supervision must stay on.",
    ]


def _limits(metrics: Mapping[str, Any], summary: Mapping[str, Any]) -> list[str]:
    lines = []
    for option, words, metric in _LIMITS:
        if (limit := summary["options"][option]) is None:
            continue
        bounds = sorted(set(map(float, limit if isinstance(limit, list) else [limit])))
        shown = f"{bounds[0]:g}" + (f" to {bounds[-1]:g}" if bounds[1:] else "")
        value = None if "Local SAR" in words and not summary["local_sar_assessed"] else metrics[metric]
        lines.append(f"{words}\tnot assessed" if value is None else f"{words}\t{value:.4g}\t{shown}")
    return lines
