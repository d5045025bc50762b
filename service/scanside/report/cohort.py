"""A cohort on one page, on which a scan that failed or is unlike the others stands out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from scanside.report.pages import render

_FEWEST_TO_COMPARE = 4
# Iglewicz and Hoaglin's cut for the modified z-score, whose SD is 1.4826 median absolute deviations.
_FAR_SDS, _SD_PER_MAD = 3.5, 1.4826
# In a cohort that is nearly uniform, the score alone would mark trifles.
_FAR_SHARE = 0.2


@dataclass
class Scan:
    """One row of the page."""

    name: str
    figures: Mapping[str, float | None] = field(default_factory=dict)
    """By their column's heading."""
    warnings: Sequence[str] = ()
    error: str = ""
    odd: list[str] = field(default_factory=list)
    """The columns in which it is far from the others; `html` fills them in."""


def html(
    job: str, options: Sequence[str], scans: Sequence[Scan], changes: Sequence[Mapping[str, object]]
) -> str:
    """The page. `options` are those that were given, and `changes` the rows of changes between visits."""
    done = [scan for scan in scans if not scan.error]
    medians = {}
    for column in dict.fromkeys(column for scan in done for column in scan.figures):
        values = np.array([scan.figures.get(column) for scan in done], float)
        known = values[np.isfinite(values)]
        if not known.size:
            continue
        median = medians[column] = float(np.median(known))
        reach = max(
            _FAR_SDS * _SD_PER_MAD * float(np.median(np.abs(known - median))), _FAR_SHARE * abs(median)
        )
        is_far = (np.abs(values - median) > reach) & (known.size >= _FEWEST_TO_COMPARE)
        for index in np.flatnonzero(is_far | (np.isnan(values) & (2 * known.size > values.size))):
            done[index].odd.append(column)
    common = [
        warning for scan in done[:1] for warning in scan.warnings if all(warning in s.warnings for s in done)
    ]
    worst_first = sorted(scans, key=lambda scan: (not scan.error, not scan.odd))
    return render(
        "cohort", job=job, options=options, scans=worst_first, medians=medians, common=common, changes=changes
    )
