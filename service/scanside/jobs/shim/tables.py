"""A shim's summary as tables: for a terminal, and as a row of a cohort's."""

from scanside.jobs.tables import Row, Summary, framed, table
from scanside.wording import join_ranges


def describe(summary: Summary) -> str:
    """Each shim against the baseline, then any trade-off curve."""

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
    return framed(summary, blocks)


def cohort_row(summary: Summary) -> Row:
    """The figures over all the shimmed voxels."""
    return {
        "region": "mask" if "mask" in summary["input"]["parts"] else "body",
        "shims": len(summary["shims"]),
        "voxels": summary["voxels"],
        "target": summary["target"],
        "least_reached": min(shim["reached"] for shim in summary["shims"]),
        **summary["overall"],
        **{f"baseline_{name}": summary["overall_baseline"][name] for name in ("cov", "null_voxels")},
        "warnings": " ".join(summary["warnings"]),
    }
