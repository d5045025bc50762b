"""A fit's summary as tables: for a terminal, and as rows of a spreadsheet."""

from collections.abc import Iterator, Mapping
from typing import Any

from scanside.jobs.tables import Row, Summary, cell, framed, table


def describe(summary: Summary) -> str:
    """The count of each status, then each region's statistics."""
    protocol = f"at {_listed(summary['tsl_ms'])} ms"
    if isinstance(summary["spin_lock_hz"], list):
        protocol += f" and {_listed(summary['spin_lock_hz'])} Hz"
    if summary.get("t2_prep_ms"):
        protocol += f", with T2 preparations of {_listed(summary['t2_prep_ms'])} ms"
    blocks = [
        f"Model {summary['options']['model']} {protocol}. Noise sigma {cell(summary['noise_sigma'])}.",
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
        nested = {
            key: value for key, value in region.items() if key not in ("maps", "mean_signal", "fitted_signal")
        }
        rows.append(dict(_flattened({**nested, **region["maps"]})) | {"warnings": warnings})
    return rows


def _listed(numbers: list[float]) -> str:
    return ", ".join(f"{number:g}" for number in numbers)


def _flattened(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}_")
        else:
            yield f"{prefix}{key}", value
