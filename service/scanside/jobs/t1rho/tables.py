"""A fit's summary as tables: for a terminal, and as rows of a spreadsheet."""

from collections.abc import Iterator, Mapping
from typing import Any

from scanside.jobs.tables import Row, Summary, framed, table
from scanside.t1rho.noise.wording import about_noise
from scanside.wording import about_pooling, region_title

_NOT_IN_A_ROW = ("maps", "mean_signal", "fitted_signal")


def describe(summary: Summary) -> str:
    """The count of each status, then each region's statistics."""
    protocol = f"at {_listed(summary['tsl_ms'])} ms"
    if isinstance(summary["spin_lock_hz"], list):
        protocol += f" and {_listed(summary['spin_lock_hz'])} Hz"
    if summary.get("t2_prep_ms"):
        protocol += f", with T2 preparations of {_listed(summary['t2_prep_ms'])} ms"
    noise = f"{about_noise(summary)} {about_pooling(summary)}".strip()
    blocks = [
        f"Model {summary['options']['model']} {protocol}. {noise}",
        table(["status", "voxels"], list(summary["status_counts"].items())),
    ]
    statistics = ("mean", "sd", "median")
    if rows := [
        [
            region_title(region),
            name,
            region["voxels"],
            region["counted"],
            *(values[key] for key in statistics),
        ]
        for region in summary["regions"]
        for name, values in region["maps"].items()
    ]:
        blocks.append(table(["region", "map", "voxels", "counted", *statistics], rows))
    return framed(summary, blocks)


def region_rows(summary: Summary) -> list[Row]:
    """One flat row per region, such as `t1rho_ms_median`, each with the fit's warnings."""
    warnings = " ".join(summary["warnings"])
    rows = []
    for region in summary["regions"]:
        nested = {key: value for key, value in region.items() if key not in _NOT_IN_A_ROW}
        rows.append(dict(_flattened({**nested, **region["maps"]})) | {"warnings": warnings})
    return rows


def _listed(numbers: list[float]) -> str:
    return ", ".join(f"{number:g}" for number in numbers)


def cohort_figures(summary: Summary) -> dict[str, float | None]:
    """Each whole region's median of the main map; how many voxels they have and count; and the noise."""
    main = next(iter(summary["bounds"]))
    whole = [region for region in summary["regions"] if not region.get("layer")]
    voxels = sum(region["voxels"] for region in whole)
    medians = {f"{main} of {region_title(region)}": region["maps"][main]["median"] for region in whole}
    return medians | {
        "Voxels": voxels,
        "Counted (%)": 100 * sum(region["counted"] for region in whole) / (voxels or 1),
        "Noise σ": summary["noise_sigma"],
    }


def _flattened(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}_")
        else:
            yield f"{prefix}{key}", value
