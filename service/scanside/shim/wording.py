"""The figures that every table of shims shows, worded once. Each takes parts of a reply as JSON has them."""

from collections.abc import Iterable, Mapping
from decimal import ROUND_DOWN
from typing import Any

from scanside.shim.rounding import significant


def volts_text(volts: Iterable[float]) -> list[str]:
    """Returns each channel's volts at four digits, never rounded up past a limit."""
    return [f"{significant(value, 4, ROUND_DOWN):g}" for value in volts]


def written_volts(
    shim: Mapping[str, Any], magnitudes: Iterable[float | str], scale: float | str
) -> list[str]:
    """Returns the peak volts that a shim's written digits give, with all its bands."""
    return volts_text(shim["bands"] * float(scale) * float(magnitude) for magnitude in magnitudes)


def most_loaded(shim: Mapping[str, Any]) -> str:
    """Returns the most loaded channel, and its power over that of the baseline's, as `ch 3, 5.02x`."""
    return f"ch {shim['peak_channel']}, {shim['metrics']['peak_channel_ratio']:.2f}x"


def limit_rows(summary: Mapping[str, Any]) -> list[tuple[str, str, str, str]]:
    """Returns each limit's quantity, the shims' value, the limit, and what set it."""

    def shown(value: float | None, unit: str) -> str:
        return "none" if value is None else f"{value:.4g} {unit}".strip()

    rows = [
        (
            each["quantity"],
            shown(each["value"], each["unit"]),
            shown(each["limit"], each["unit"]),
            each["set_by"],
        )
        for each in summary["limits"]
    ]
    return rows + [("Local SAR", "not assessed", "", "")] * (not summary["local_sar_assessed"])


def watts_text(summary: Mapping[str, Any]) -> str:
    """Returns a sentence with each channel's mean power; nothing without a TR."""
    if summary["channel_power_w"] is None:
        return ""
    watts = " ".join(f"{value:.3g}" for value in summary["channel_power_w"])
    return f"Mean W per channel over a TR of {summary['options']['tr_ms']:g} ms: {watts}"
