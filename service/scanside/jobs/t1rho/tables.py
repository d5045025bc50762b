"""A fit's summary as tables: for a terminal, and as rows of a spreadsheet."""

from collections.abc import Iterator, Mapping
from typing import Any

from scanside.jobs.tables import Row, Summary, cell, framed, table


def describe(summary: Summary) -> str:
    """The count of each status, then each region's statistics."""
    times = ", ".join(f"{time:g}" for time in summary["tsl_ms"])
    blocks = [
        f"Model {summary['options']['model']} at {times} ms. Noise sigma {cell(summary['noise_sigma'])}.",
        table(["status", "voxels"], list(summary["status_counts"].items())),
    ]
    statistics = ("mean", "sd", "median")
    if rows := [
        [region["label"], name, region["voxels"], region["counted"], *(values[key] for key in statistics)]
        for region in summary["regions"]
        for name, values in region["maps"].items()
    ]:
        blocks.append(table(["label", "map", "voxels", "counted", *statistics], rows))
    return framed(summary, blocks)


def region_rows(summary: Summary) -> list[Row]:
    """One flat row per region, such as `t1rho_ms_median`, each with the fit's warnings."""
    warnings = " ".join(summary["warnings"])
    rows = []
    for region in summary["regions"]:
        nested = {key: value for key, value in region.items() if key not in ("maps", "mean_signal")}
        rows.append(dict(_flattened({**nested, **region["maps"]})) | {"warnings": warnings})
    return rows


def _flattened(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}_")
        else:
            yield f"{prefix}{key}", value
