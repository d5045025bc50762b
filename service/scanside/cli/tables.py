"""A result's summary as text for a terminal."""

from collections.abc import Sequence
from typing import Any

from scanside.wording import join_ranges

Summary = dict[str, Any]


def describe_summary(job: str, summary: Summary) -> str:
    blocks = _shim_blocks(summary) if job == "shim" else _t1rho_blocks(summary)
    made_with = f", model {summary['model']}" if summary["model"] else ""
    footer = f"{summary['timing_ms']['total']:,.0f} ms on {summary['device']}{made_with}"
    return "\n\n".join([_what_was_read(summary["input"]), *blocks, footer])


def _what_was_read(found: Summary) -> str:
    """So that a mask that was not picked up, or one too many channels, is seen."""
    shape = " x ".join(map(str, found["shape"]))
    return f"Read {found['kind']} of {shape}, with {', '.join(found['parts']) or 'no other part'}."


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [header, *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in cells)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def _shim_blocks(summary: Summary) -> list[str]:
    def change(before: Summary, after: Summary) -> list[object]:
        return [
            f"{before['cov']:.3f} -> {after['cov']:.3f}",
            f"{before['null_voxels']} -> {after['null_voxels']}",
            after["power_ratio"],
            after["sar_ratio"],
        ]

    shims = summary["shims"]
    rows = [
        [join_ranges(shim["slices"], "-"), *change(shim["baseline"], shim["metrics"]), shim["reached"]]
        for shim in shims
    ]
    if len(shims) > 1:
        rows.append(["all", *change(summary["overall_baseline"], summary["overall"]), None])
    only_caps = summary["overall"]["sar_ratio"] is not None and not summary["local_sar_assessed"]
    sar = "VOP ratio" if only_caps else "SAR ratio"
    blocks = [
        table(["slices", "CoV", "null voxels", "power ratio", sar, "target reached"], rows),
        # Rounded weights could break a limit, so the digits to type come from the writer that checks them.
        f"Target {summary['target']:.4g}. For weights to type in, use --format text.",
    ]
    if summary["tradeoff"]:
        points = [[point["limit"], point["cov"]] for point in summary["tradeoff"]["points"]]
        blocks.append(table([summary["tradeoff"]["option"], "CoV"], points))
    return blocks


def _t1rho_blocks(summary: Summary) -> list[str]:
    times = ", ".join(f"{time:g}" for time in summary["tsl_ms"])
    blocks = [
        f"Model {summary['options']['model']} at {times} ms. Noise sigma {_cell(summary['noise_sigma'])}.",
        table(["status", "voxels"], list(summary["status_counts"].items())),
    ]
    statistics = ("mean", "sd", "median")
    if rows := [
        [region["label"], name, region["voxels"], region["counted"], *(values[key] for key in statistics)]
        for region in summary["regions"]
        for name, values in region["maps"].items()
    ]:
        blocks.append(table(["label", "map", "voxels", "counted", *statistics], rows))
    return blocks
