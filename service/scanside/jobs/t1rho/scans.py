"""Which series from a console make one T1ρ scan, and what their headers say of whether it is whole."""

import itertools
from collections.abc import Iterator, Sequence
from typing import cast

from scanside.errors import IncompleteError, InputError
from scanside.formats.dicom.header import KIND
from scanside.formats.dicom.origin import header_of
from scanside.formats.dicom.protocol import protocol_value
from scanside.formats.dicom.relaxometry import shows_every_time
from scanside.formats.dicom.series import Series, check_consecutive
from scanside.formats.files.outgoing import Encoded
from scanside.formats.parts.series_choice import listing
from scanside.formats.t1rho.times import TimeTag, same_times
from scanside.jobs.results import BaseResult
from scanside.jobs.scans import ScanRules, check_stated_slices
from scanside.jobs.t1rho.options import T1rhoRequest
from scanside.jobs.t1rho.result import T1rhoResult
from scanside.jobs.t1rho.solve import time_tag
from scanside.runtime.run import Run
from scanside.t1rho.inputs import checked_protocol
from scanside.t1rho.protocol import Protocol
from scanside.wording import listed

_PHILIPS_SLICES = 0x20011018


class T1rhoScans(ScanRules[T1rhoRequest]):
    """A scan is one series with every spin-lock time, or one series for each time."""

    def check_options(self) -> None:
        """Checks the spin-lock times as a fit would."""
        if (options := self.options).tsl_ms is not None:
            checked_protocol(Protocol(options.tsl_ms, options.t2_prep_ms, options.spin_lock_hz), options)

    def time_tag(self) -> TimeTag | None:
        """The option `tsl_tag`, or the site's."""
        return time_tag(self.options)

    def scans_among(self, available: Sequence[Series]) -> list[list[Series]]:
        """A series with several times is a scan. Others join in order of number, until a time comes again."""
        scans: list[list[Series]] = []
        joining: list[list[Series]] = []
        for series in sorted(available, key=lambda series: series.number):
            if series.has_repeats or not series.is_leading:
                scans.append([series])
                continue
            home = next((scan for scan in joining[::-1] if scan[0].shares_grid_with(series)), [])
            labels = [_label(other) for other in home]
            comes_again = _label(series) in labels and len(set(labels)) > 1
            if not home or len(home) == len(self.options.tsl_ms or ()) or comes_again:
                joining.append([series])
            else:
                home.append(series)
        return scans + joining

    def is_proven(self, scan: Sequence[Series]) -> bool:
        """Proof needs both the times and the slices to be counted, by the rule or by the headers.

        A scan that may lack its last times is refused, since every voxel's value would depend on that.
        """
        times_known = _check_times(scan, self.options.tsl_ms or (), self.options.t2_prep_ms or (0,))
        slices_known = check_stated_slices("images", scan, self.slices or _slices_in_headers(scan[0]))
        if not (self.slices and times_known):
            if _is_slab(scan):
                return False
            if not (times_known and slices_known):  # Philips numbers its calculated images among the others.
                _check_numbering(scan)
            if _check_count(scan):
                times_known, slices_known = times_known or scan[0].first.expected > len(scan[0].places), True
        if not (times_known or shows_every_time(scan[0])):
            raise IncompleteError(
                f"tsl_ms: nothing says how many spin-lock times series {scan[0].describe()} should have, so "
                "its last ones may be missing. List the times in the site's rule."
            )
        adjacent = scan[-1].number - scan[0].number == len(scan) - 1
        return times_known and slices_known and adjacent

    def dicom_series(self, result: BaseResult, run: Run) -> Iterator[list[Encoded]]:
        """One series for each map."""
        return cast(T1rhoResult, result).dicom_series(run)


def _label(series: Series) -> tuple[object, ...]:
    return series.facts.description, series.first.echo_ms, series.first.tagged_ms


def _check_times(scan: Sequence[Series], times_ms: tuple[float, ...], t2_prep_ms: tuple[float, ...]) -> bool:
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
    elapsed_ms = [tsl + te for tsl, te in zip(times_ms, itertools.cycle(t2_prep_ms))]
    if recorded and not any(same_times(recorded, sorted(set(each))) for each in (times_ms, elapsed_ms)):
        raise IncompleteError(
            f"images: a spin-lock time is missing or differs: the images record {listed(recorded)}, and the "
            f"site's rule lists {listed(elapsed_ms)}. Send every time, or correct the rule."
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
        slabs = protocol_value(header, "sSliceArray.lSize")
        if slabs and header.text("MRAcquisitionType") == "2D":
            return int(slabs)
        stated = protocol_value(header, "sKSpace.lImagesPerSlab") if slabs == 1 and series.facts.is_3d else 0
        if "PHILIPS" in first.vendor:
            stated = header.number(_PHILIPS_SLICES, private_vr="SL")
    # A reconstruction may add slices, and then these do not count them.
    return int(stated) if stated and stated >= len(series.places) else None


def _is_slab(scan: Sequence[Series]) -> bool:
    """Whether someone picked whole slices from the middle; a transfer that stops loses only one end.

    The numbers must run on without a gap from each slice into the next, which shows that no time is missing.
    """
    series = scan[0]
    numbers = [frame.instance for frame in series.frames]
    first, last = min(numbers), max(numbers)
    return (
        len(scan) == 1
        and 1 < first < last < series.first.expected
        and last - first + 1 == len(numbers)
        and shows_every_time(series)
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
                f"images, and {len(series.frames)} came. Send the whole series."
            )
    return all(series.first.expected in (total, len(series.frames)) for series in scan)
