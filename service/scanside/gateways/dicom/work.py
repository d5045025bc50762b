"""One attempt at a scan: solve it and deliver the result, or else deliver the reason why not."""

import itertools
import logging
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Literal, NamedTuple

from scanside.errors import BusyError, DeviceError, IncompleteError, ScansideError
from scanside.formats.dicom.notices import write_notice
from scanside.formats.dicom.origin import origin_of
from scanside.formats.files.incoming import Parsed, Source
from scanside.formats.files.outgoing import Encoded
from scanside.formats.parts.series_choice import listing
from scanside.gateways.dicom.holdings import Scan
from scanside.gateways.dicom.losses import BREAK
from scanside.gateways.dicom.sender import DeliveryError, deliver
from scanside.gateways.listening import FAILED
from scanside.gateways.site import DicomSite
from scanside.jobs.results import BaseResult
from scanside.runtime.run import Run
from scanside.serving.service import Service

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """How an attempt ended. `early` is one that came to nothing because the scan may yet change."""

    state: Literal["done", "early", "refused", "undelivered"]
    reason: str = ""


class Worker:
    """Puts scans through the service, and sends what comes of them."""

    def __init__(self, site: DicomSite, service: Service) -> None:
        self._site, self._service = site, service

    def perform(self, scan: Scan, quiet: bool, remnant: bool) -> Outcome:
        """No error is sent before the scan is `quiet`, or for a `remnant` of one delivered."""
        try:
            # No fit is spent on a destination that is still down.
            if any(series.failures for series in scan.spooled):
                self._send(scan, [])
            outcome = self._solve(scan, quiet, remnant)
        except ScansideError as error:
            outcome = Outcome("undelivered", str(error))
        except Exception:
            log.exception("A DICOM delivery failed")
            outcome = Outcome("undelivered", FAILED)
        if outcome.state != "early":
            facts = {"id": scan.name, "images": len(scan.paths), "state": outcome.state}
            level = logging.INFO if outcome.state == "done" else logging.WARNING
            log.log(level, "DICOM work ended", extra={"facts": facts})
        return outcome

    def _solve(self, scan: Scan, quiet: bool, remnant: bool) -> Outcome:
        try:
            return self._solve_and_send(scan)
        except (DeliveryError, BusyError, DeviceError):
            raise
        except ScansideError as error:
            self._service.refuse_after_drain()
            reason = str(error)
        except Exception:
            log.exception("A DICOM job failed")
            reason = FAILED
        if not quiet or scan.has_changed:
            return Outcome("early")
        if remnant:
            return Outcome("done")
        lines = [f"No {scan.rule.job} result was made from series {listing([scan.series])}.", "", reason]
        self._send(scan, _notice(scan, "error", lines))
        return Outcome("refused", reason)

    def _solve_and_send(self, scan: Scan) -> Outcome:
        rule = scan.rule
        job = self._service.jobs[rule.job]
        main = job.main_part
        with self._service.admit(job, door="dicom", request_id=scan.name) as ticket:
            _check_whole(scan, main)
            parts: dict[str, list[Source]] = {main: [Parsed(scan.frames)]}
            parts |= {name: [path] for name, path in rule.files.items()}
            series = ticket.solve(parts, rule.scans.options, partial(_series, scan, ticket.run)).result()
            if scan.has_changed:
                return Outcome("early")
            with ticket.run.stage("deliver"), closing(_encoded_ahead(series)) as files:
                self._send(scan, files)
        return Outcome("done")

    def _send(self, scan: Scan, files: Iterable[Encoded]) -> None:
        deliver(files, scan.rule.send_to, self._site.ae_title, self._service.refuse_after_drain)


def _check_whole(scan: Scan, part: str) -> None:
    try:
        if scan.rule.scans.is_proven(scan.series) or not scan.lost:
            return
    except IncompleteError:
        if not scan.lost:
            raise
    cause = "the transfer broke off"
    if count := len(scan.lost - {BREAK}):
        cause = f"{count} of the images sent came damaged or cut short, or found the spool full"
    raise IncompleteError(f"{part}: {cause}, and the scan may not be whole. Send the whole series again.")


def _series(scan: Scan, run: Run, result: BaseResult) -> Iterator[list[Encoded]]:
    """Consoles hide an image's comments, so warnings get an image of their own."""
    rules = scan.rule.scans
    lines = [line for warning in result.warnings for line in (warning, "") if not rules.shows_warnings]
    notices = [_notice(scan, "warnings", lines)] if lines else []
    return itertools.chain(rules.dicom_series(result, run), notices)


def _encoded_ahead(series: Iterator[list[Encoded]]) -> Generator[Encoded, None, None]:
    """Each series is encoded while the one before it is sent, which is mostly waiting."""
    with ThreadPoolExecutor(1, "scanside-dicom-encode") as encoder:
        coming = encoder.submit(next, series, None)
        while (files := coming.result()) is not None:
            coming = encoder.submit(next, series, None)
            yield from files


def _notice(scan: Scan, kind: str, lines: list[str]) -> list[Encoded]:
    return write_notice(kind, [[f"scanside {kind}", *lines]], origin_of(scan.frames))
