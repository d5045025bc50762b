"""Which series make one scan, and what their headers say of whether all of it is here.

The readers refuse any hole in a set. What they cannot see is a set that stops early at an edge, in slices
or in times, because that is a smaller whole set. Only a stated count shows that, so only one is proof.
"""

from collections.abc import Sequence

from scanside.errors import IncompleteError, InputError
from scanside.formats.dicom.header import KIND
from scanside.formats.dicom.origin import header_of
from scanside.formats.dicom.protocol import protocol_value
from scanside.formats.dicom.series import Series, check_consecutive, listing
from scanside.formats.t1rho.times import same_times
from scanside.gateways.site import Rule
from scanside.wording import listed

_REMEDY = "Send the whole series."


def scans_among(available: Sequence[Series], rule: Rule) -> list[list[Series]]:
    """A series with several times is a scan. Others join in order of number, until a time comes again."""
    scans: list[list[Series]] = []
    joining: list[list[Series]] = []
    for series in sorted(available, key=lambda series: series.number):
        if rule.job == "shim" or series.has_repeats or not series.is_leading:
            scans.append([series])
            continue
        home = next((scan for scan in joining[::-1] if scan[0].shares_grid_with(series)), [])
        labels = [_label(other) for other in home]
        if not home or len(home) == len(_times(rule)) or (_label(series) in labels and len(set(labels)) > 1):
            joining.append([series])
        else:
            home.append(series)
    return scans + joining


def is_proven(scan: Sequence[Series], rule: Rule) -> bool:
    """True if nothing can be missing at an edge, False if nothing says. Raises if something is missing."""
    if rule.job == "shim":
        _check_stated_slices("b1", scan, rule.slices)
        # Numbering starts at 1 and the phases follow all the flip angles, so those state the count.
        frames = scan[0].frames
        check_consecutive("b1", scan[0], "image", [0, *(frame.instance for frame in frames)])
        return 2 * sum("phase" in frame.comments for frame in frames) == len(frames)
    times_known = _check_times(scan, _times(rule))
    slices_known = _check_stated_slices("images", scan, rule.slices or _slices_in_headers(scan[0]))
    if not (rule.slices and times_known):
        if _is_slab(scan):
            return False
        _check_numbering(scan)
        if _check_count(scan):
            times_known, slices_known = times_known or scan[0].first.expected > len(scan[0].places), True
    adjacent = scan[-1].number - scan[0].number == len(scan) - 1
    return times_known and slices_known and adjacent


def _times(rule: Rule) -> tuple[float, ...]:
    return getattr(rule.request, "tsl_ms", None) or ()


def _label(series: Series) -> tuple[object, ...]:
    return series.first.description, series.first.echo_ms, series.first.tagged_ms


def _check_times(scan: Sequence[Series], times_ms: tuple[float, ...]) -> bool:
    if not times_ms:
        if scan[1:]:
            raise InputError(
                f"tsl_ms: there are several series, {listing([scan])}, and nothing says how many belong to "
                "the scan. List the times in the site's rule."
            )
        return False
    frames = [frame for series in scan for frame in series.frames]
    tagged, echoes = {frame.tagged_ms for frame in frames}, {frame.echo_ms for frame in frames}
    varying = next((times for times in (tagged, echoes) if None not in times and len(times) > 1), set())
    recorded = sorted(time for time in varying if time is not None)
    # A rule outlives the protocol that it was written for, so here it may not overrule the images.
    if recorded and not same_times(recorded, sorted(set(times_ms))):
        raise IncompleteError(
            f"images: a spin-lock time is missing or differs: the images record {listed(recorded)}, and the "
            f"site's rule lists {listed(times_ms)}. Send every time, or correct the rule."
        )
    wanted = len(times_ms) * len(scan[0].places) * len(scan[0].components)
    if len(frames) < wanted:
        raise IncompleteError(
            f"images: an image or a spin-lock time is missing: series {listing([scan])} came, and the site's "
            f"rule lists {len(times_ms)} times. Send every slice at every time."
        )
    return True


def _slices_in_headers(series: Series) -> int | None:
    first = series.first
    with first.file.parsing(KIND):
        header = header_of(first)
        if first.pixels.frames > 1 and not header.raw("ConcatenationUID"):
            in_one_file = Series([frame for frame in series.frames if frame.uid == first.uid]).places
            return len(series.places) if len(in_one_file) > 1 and in_one_file == series.places else None
        if header.text("MRAcquisitionType") == "2D":
            return int(protocol_value(header, "sSliceArray.lSize") or 0) or None
    return None


def _check_stated_slices(part: str, scan: Sequence[Series], stated: int | None) -> bool:
    for series in scan:
        if stated and len(series.places) != stated:
            raise IncompleteError(
                f"{part}: series {series.describe()} should have {stated} slices. {_REMEDY} "
                "If the protocol has changed, correct slices in the site's rule."
            )
    return bool(stated)


def _is_slab(scan: Sequence[Series]) -> bool:
    """Whether someone picked whole slices from the middle; a transfer that stops loses only one end.

    The numbers must run on without a gap from each slice into the next, which shows that no time is missing.
    """
    series = scan[0]
    frames = sorted(series.frames, key=lambda frame: frame.instance)
    first, last, depth = frames[0].instance, frames[-1].instance, len(frames) // len(series.places)
    return (
        len(scan) == 1 < len(series.places)
        and 1 < first < last < series.first.expected
        and last - first + 1 == len(frames)
        and len(Series(frames[:depth]).places) == 1 < depth
    )


def _check_numbering(scan: Sequence[Series]) -> None:
    for series in scan:
        if series.first.pixels.frames == 1:
            numbers = [frame.instance for frame in series.frames]
            check_consecutive("images", series, "image", [0, *numbers] if series is scan[0] else numbers)


def _check_count(scan: Sequence[Series]) -> bool:
    """Whether `ImagesInAcquisition` is met. Vendors count in it a scan, a series, or one volume."""
    total = sum(len(series.frames) for series in scan)
    for series in scan:
        expected = series.first.expected
        if expected and expected != total and len(series.frames) % expected:
            raise IncompleteError(
                f"images: a slice or time is missing: series {series.number} was acquired with {expected} "
                f"images, and {len(series.frames)} came. {_REMEDY}"
            )
    return all(series.first.expected in (total, len(series.frames)) for series in scan)
