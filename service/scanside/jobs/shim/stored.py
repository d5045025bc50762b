"""Migrates the summary of a stored `npz` result."""

import numpy as np

from scanside.jobs.tables import Summary

# Each limit that release 0.1.0 had, its words, and the metric that it bounds.
_LIMITS = (
    ("max_power_ratio", "Power ratio", "power_ratio"),
    ("max_sar_ratio", "{} ratio", "sar_ratio"),
    ("max_amplitude", "Peak amplitude", "peak_amplitude"),
    ("max_power", "Power", "power"),
    ("max_local_sar", "{}", "local_sar"),
    ("max_global_sar", "Global SAR", "global_sar"),
)


def migrated(summary: Summary) -> Summary:
    """Returns a summary with the fields that release 0.1.0 lacked. Its figures were those of one band."""
    if "limits" in summary:
        return summary
    shims, limits = summary["shims"], []
    for option, quantity, metric in _LIMITS:
        if summary["options"][option] is not None and summary["overall"][metric] is not None:
            limit = float(np.array(summary["options"][option], float).max())
            limits.append(
                {
                    "quantity": quantity.format("Local SAR" if summary["local_sar_assessed"] else "VOP"),
                    "set_by": option,
                    "unit": "",
                    "value": max(shim["metrics"][metric] for shim in shims),
                    "limit": limit if limit < np.inf else None,
                }
            )
    shims = [shim | {"bands": 1, "peak_channel": int(np.argmax(shim["magnitude"])) + 1} for shim in shims]
    return summary | {"shims": shims, "limits": limits, "channel_power_w": None, "shortest_tr_ms": None}
