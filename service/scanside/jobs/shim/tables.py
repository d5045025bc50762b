"""A shim's summary as tables: for a terminal, and as a row of a cohort's."""

from scanside.jobs.tables import Row, Summary, framed, table
from scanside.wording import join_ranges


def describe(summary: Summary) -> str:
    """Returns each shim against the baseline, its volts, the limits, and any trade-off curve."""

    def change(before: Summary, after: Summary) -> list[object]:
        return [
            f"{before['cov']:.3f} -> {after['cov']:.3f}",
            f"{before['null_voxels']} -> {after['null_voxels']}",
            after["power_ratio"],
            after["sar_ratio"],
        ]

    from scanside.shim import wording  # It loads NumPy, which `--help` does without.

    shims = [(join_ranges(shim["slices"], "-"), shim) for shim in summary["shims"]]
    rows = [
        [name, *change(shim["baseline"], shim["metrics"]), wording.most_loaded(shim), shim["reached"]]
        for name, shim in shims
    ]
    if len(shims) > 1:
        rows.append(["all", *change(summary["overall_baseline"], summary["overall"]), None, None])
    only_caps = summary["overall"]["sar_ratio"] is not None and not summary["local_sar_assessed"]
    sar = "VOP ratio" if only_caps else "SAR ratio"
    blocks = [
        table(["slices", "CoV", "null voxels", "power ratio", sar, "most loaded", "target reached"], rows)
    ]
    if summary["drive_unit"]:
        channels = [f"ch {channel + 1}" for channel in range(summary["input"]["channels"])]
        volts = [[name, *wording.volts_text(shim["volts"])] for name, shim in shims]
        blocks.append(table(["peak V in slices", *channels], volts))
    blocks += filter(
        None,
        [table(["", "value", "limit", "set by"], wording.limit_rows(summary)), wording.watts_text(summary)],
    )
    # Rounded weights could break a limit, so the digits to type come from the writer that checks them.
    blocks.append(f"Target {summary['target']:.4g}. For weights to type in, use --format text.")
    if summary["tradeoff"]:
        points = [[point["limit"], point["cov"]] for point in summary["tradeoff"]["points"]]
        blocks.append(table([summary["tradeoff"]["option"], "CoV"], points))
    return framed(summary, blocks)


def cohort_row(summary: Summary) -> Row:
    """Returns the figures over all the shimmed voxels."""
    hardest = max(summary["shims"], key=lambda shim: shim["metrics"]["peak_channel_ratio"])
    return {
        "region": "mask" if "mask" in summary["input"]["parts"] else "body",
        "shims": len(summary["shims"]),
        "voxels": summary["voxels"],
        "target": summary["target"],
        "least_reached": min(shim["reached"] for shim in summary["shims"]),
        **summary["overall"],
        "peak_channel": hardest.get("peak_channel"),
        "drive_unit": summary["drive_unit"],
        **{f"baseline_{name}": summary["overall_baseline"][name] for name in ("cov", "null_voxels")},
        "warnings": " ".join(summary["warnings"]),
    }
