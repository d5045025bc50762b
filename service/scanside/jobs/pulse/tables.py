"""A pulse's summary as tables: for a terminal, and as a row of a cohort's."""

from scanside.jobs.tables import Row, Summary, framed, table
from scanside.wording import join_ranges


def describe(summary: Summary) -> str:
    """Returns each pulse against the baseline and the static shim, its volts, and the limits."""
    from scanside.shim import wording  # It loads NumPy, which `--help` does without.

    pulses = [(join_ranges(pulse["slices"], "-"), pulse) for pulse in summary["pulses"]]
    header = [
        "slices",
        "points",
        "NRMSE: baseline",
        "static",
        "pulse",
        "mean flip",
        "power ratio",
        "most loaded",
    ]
    rows = [
        [
            name,
            pulse["points"],
            *(
                f"{each:.3f}"
                for each in (pulse["baseline"]["nrmse"], pulse["static_nrmse"], pulse["metrics"]["nrmse"])
            ),
            pulse["metrics"]["mean_flip_deg"],
            pulse["metrics"]["power_ratio"],
            wording.most_loaded(pulse),
            *([f"{pulse['delayed_nrmse']:.3f}"] if summary["delay_us"] else []),
        ]
        for name, pulse in pulses
    ]
    delayed = [f"NRMSE, {summary['delay_us']:g} us delay"] if summary["delay_us"] else []
    channels = [f"ch {channel + 1}" for channel in range(summary["input"]["channels"])]
    blocks = [
        table(header + delayed, rows),
        table(
            ["peak V in slices", *channels],
            [[name, *wording.volts_text(pulse["volts"])] for name, pulse in pulses],
        ),
        table(["", "value", "limit", "set by"], wording.limit_rows(summary)),
        wording.watts_text(summary),
        "The files to play are .ini (for spokes, a .zip of them) and .seq." * (not summary["unplayable"]),
    ]
    return framed(summary, list(filter(None, blocks)))


def cohort_row(summary: Summary) -> Row:
    """Returns the figures over all the voxels."""
    return {
        "region": "mask" if "mask" in summary["input"]["parts"] else "body",
        "pulses": len(summary["pulses"]),
        "voxels": summary["voxels"],
        **summary["overall"],
        **{f"baseline_{name}": summary["overall_baseline"][name] for name in ("nrmse", "cov")},
        "warnings": " ".join(summary["warnings"]),
    }
