"""How each region changed between two visits of one subject."""

import math

from scanside.jobs.tables import Row, Summary

QIBA_PERCENT = 14
"""The least change in cartilage T1ρ that QIBA's profile counts as real, given how well scans repeat."""

_Z_95 = 1.96
# For normal values: the SD is the interquartile range over 1.349, and a median's error is √(π/2) of a mean's.
_MEDIAN_ERROR_PER_IQR = math.sqrt(math.pi / 2) / 1.349
_FEWEST_VOXELS = 5
_PROTOCOL = {"tsl_ms": "spin-lock times", "t2_prep_ms": "T2 preparations", "spin_lock_hz": "frequencies"}


def change_rows(before: Summary, after: Summary) -> list[Row]:
    """For each region of either visit, the change in the median of the main map, with its 95% interval.

    The interval is that of the log of the ratio, with variance (se₁/m₁)² + (se₂/m₂)². A median's standard
    error comes from the region's quartiles and its count of independent voxels.
    """
    main = next(iter(before["bounds"]))
    visits = [
        {(each["label"], each.get("layer")): each for each in visit["regions"]} for visit in (before, after)
    ]
    differing = [words for key, words in _PROTOCOL.items() if before.get(key) != after.get(key)]
    rows = []
    for label, layer in visits[0] | visits[1]:
        regions = [visit.get((label, layer), {}) for visit in visits]
        names = [name for region in regions if (name := region.get("name"))]
        (first, first_error), (last, last_error) = (_median(region, main) for region in regions)
        notes = [f"The visits have different {' and '.join(differing)}."] * bool(differing)
        notes += ["The visits give this label different names."] * (len(set(names)) > 1)
        row: Row = {"label": label, "name": names[0] if names else None, "layer": layer, "map": main}
        row |= {"before": first, "after": last}
        percents: list[float | None] = [None] * 3
        is_changed = None
        if first and last and first_error is not None and last_error is not None:
            ratio, margin = last / first, math.exp(_Z_95 * math.hypot(first_error, last_error))
            change, low, high = (100 * (value - 1) for value in (ratio, ratio / margin, ratio * margin))
            percents, is_changed = [change, low, high], abs(change) >= QIBA_PERCENT and low * high > 0
        else:
            notes.append("A visit has too few counted voxels in this region.")
        row |= dict(
            zip(("change_percent", "change_low_percent", "change_high_percent"), percents, strict=True)
        )
        rows.append(row | {"qiba_percent": QIBA_PERCENT, "changed": is_changed, "note": " ".join(notes)})
    return rows


def _median(region: Summary, name: str) -> tuple[float | None, float | None]:
    """The median of that map, and its standard error as a share of it."""
    values = region.get("maps", {}).get(name, {})
    if values.get("count", 0) < _FEWEST_VOXELS:
        return values.get("median"), None
    independent = region.get("independent_voxels") or values["count"]
    error = _MEDIAN_ERROR_PER_IQR * (values["q3"] - values["q1"]) / math.sqrt(independent)
    return values["median"], error / values["median"]
