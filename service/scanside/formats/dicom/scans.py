"""Which of a study's series make up the relaxation scan."""

import re
from collections.abc import Sequence

from scanside.errors import IncompleteError, InputError
from scanside.formats.dicom.series import Series, listing, named_series, the_only
from scanside.formats.limits import Reading

_MOST_SERIES = 500


def choose_scan(available: list[Series], numbers: Sequence[int], reading: Reading) -> list[Series]:
    if numbers:
        return named_series(available, numbers)
    usable = [series for series in available if not series.is_field_map]
    if not usable:
        raise InputError("images: the DICOM files hold only localisers or maps. Send the scan's own images.")
    if len(usable) > _MOST_SERIES:
        raise InputError(
            f"images: there are {len(usable)} series. Send one study, or choose by number with series."
        )
    leading = [series for series in usable if series.is_leading] or usable
    singles = _linked([series for series in leading if not series.has_repeats])
    candidates = [[series] for series in leading if series.has_repeats] + [
        group for group in singles if group[1:]
    ]
    if not candidates:
        raise IncompleteError(
            f"images: no series has its slices at several times. There is {listing([[s] for s in usable])}. "
            "Send the images of every spin-lock time, or name their series with series."
        )
    chosen = the_only("images", candidates)
    for series in usable:
        if series in chosen or not any(map(series.shares_grid_with, chosen)):
            continue
        # A phase series follows its magnitude.
        if (
            not series.is_leading
            and next((s for s in leading[::-1] if s.number <= series.number), None) in chosen
        ):
            chosen.append(series)
        else:
            reading.warn(
                f"Series {series.number} covers the same slices and was not used. To use it, set series."
            )
    return chosen


def _linked(singles: list[Series]) -> list[list[Series]]:
    """Series of one volume that belong to one scan. Either likeness is enough, so that an odd one out is
    reported as an error and not dropped."""

    def protocol(series: Series) -> str:
        return re.sub(r"[\d.]+", "", series.first.description).lower()

    def belong(one: Series, other: Series) -> bool:
        if (one.first.study_uid, one.first.sequence) != (other.first.study_uid, other.first.sequence):
            return False
        if len({place[3:] for place in one.places | other.places}) > 2:  # A localiser has three planes.
            return False
        return one.shares_grid_with(other) or protocol(one) == protocol(other) != ""

    groups: list[list[Series]] = []
    for series in singles:
        home = next((group for group in groups if belong(group[0], series)), None)
        if home is None:
            groups.append([series])
        else:
            home.append(series)
    return groups
