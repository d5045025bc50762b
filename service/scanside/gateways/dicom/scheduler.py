"""Starts each scan's work when its time has come, and settles what becomes of its images."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from scanside.errors import InputError
from scanside.gateways.dicom.holdings import Scan, SpooledSeries, place_of, scans_of
from scanside.gateways.dicom.intake import Intake
from scanside.gateways.dicom.spool import NOTE, Spool, write_note
from scanside.gateways.dicom.work import Outcome, Worker
from scanside.gateways.listening import FAILED
from scanside.gateways.site import DicomSite
from scanside.serving.service import Service

log = logging.getLogger(__name__)

_TICK_S = 0.1
_SCANS_AT_ONCE = 3
_FIRST_RETRY_S = 0.5
# A look costs more as a series grows, so the rest between looks grows with it and arrivals stay cheap.
_REST_PER_LOOK = 4
_FURTHER_REST_PER_LOOK = 15
"""Which the end of a transfer cuts short."""


class Scheduler:
    """Looks through the spool's series on a thread of its own."""

    def __init__(self, site: DicomSite, spool: Spool, intake: Intake, service: Service) -> None:
        self._site, self._spool, self._intake, self._service = site, spool, intake, service
        self._worker = Worker(site, service)
        # One pool for each job, so that no shim waits behind fits.
        self._pools = {
            job: ThreadPoolExecutor(_SCANS_AT_ONCE, f"scanside-dicom-{job}") for job in service.jobs
        }
        self._closing = False

    @contextmanager
    def running(self) -> Iterator[None]:
        """At the end, work that has begun finishes, and the rest stays in the spool."""
        watcher = threading.Thread(target=self._watch, name="scanside-dicom-scheduler")
        watcher.start()
        try:
            yield
        finally:
            self._closing = True
            watcher.join()
            for pool in self._pools.values():
                pool.shutdown(cancel_futures=True)

    def _watch(self) -> None:
        intake = self._intake
        while not self._closing:
            if not self._service.warm.wait(_TICK_S):
                continue
            intake.changed.wait(_TICK_S)
            intake.changed.clear()
            intake.transfer_ended.clear()
            began = time.thread_time()
            try:
                with intake.lock:
                    self._look()
            except Exception:
                log.exception("The spool could not be looked through")
            look_s = time.thread_time() - began
            time.sleep(_REST_PER_LOOK * look_s)
            intake.transfer_ended.wait(_FURTHER_REST_PER_LOOK * look_s)

    def _look(self) -> None:
        now, intake = time.monotonic(), self._intake
        intake.forget_dropped()
        idle = [series for series in intake.series.values() if not series.busy]
        intake.remove([series for series in idle if series.expires_at < now or not series.images])
        for series in intake.series.values():
            if series.has_note and not (series.folder / NOTE).exists():  # `scanside spool retry`
                series.has_note = False
                series.wake()
        filled = [series for series in intake.series.values() if series.images]
        for exam in {series.exam for series in filled if series.due_at <= now and not series.busy}:
            self._look_at([series for series in filled if series.exam == exam], now)

    def _look_at(self, exam: list[SpooledSeries], now: float) -> None:
        try:
            for series in exam:
                series.may_go_on &= now < series.quiet_at or self._intake.is_arriving(series)
                series.review_losses()
            for scan in scans_of(exam):
                if not any(one.busy for one in scan.spooled) and any(
                    one.due_at <= now for one in scan.spooled
                ):
                    self._consider(scan, now)
        except Exception:  # One exam must not hold up the others.
            log.exception("An exam in the spool could not be looked at")
            for series in exam:
                series.due_at = now + self._site.retry_s
                _note(series, state="stuck", reason=FAILED)

    def _consider(self, scan: Scan, now: float) -> None:
        quiet_at, proven = max(series.quiet_at for series in scan.spooled), False
        with suppress(InputError):
            proven = scan.rule.scans.is_proven(scan.series)
        quiet = now >= quiet_at and (proven or not any(map(self._intake.is_arriving, scan.spooled)))
        if not (quiet or (proven and scan.spooled[0].tried_early != scan.version)):
            for series in scan.spooled:
                series.due_at = max(quiet_at, now + _TICK_S)
        elif not scan.series[0].is_leading or (not proven and self._spool.is_remnant(scan.paths)):
            self._intake.remove(scan.spooled)
        else:
            for series in scan.spooled:
                series.busy = True
            self._pools[scan.rule.job].submit(self._work, scan, quiet)

    def _work(self, scan: Scan, quiet: bool) -> None:
        began = time.monotonic()
        outcome = self._worker.perform(scan, quiet, self._spool.is_remnant(scan.paths))
        with self._intake.lock:
            for series in scan.spooled:
                series.busy = False
                if outcome.state == "refused":  # A resend may begin as soon as the error is seen.
                    series.losses.error_sent_at, series.refused = began, {}
                    for path in series.images.keys() & scan.paths:
                        series.refused.setdefault(place_of(series.images[path].frames), []).append(path)
            if not scan.has_changed:
                self._settle(scan, outcome, began)
        self._intake.changed.set()

    def _settle(self, scan: Scan, outcome: Outcome, began: float) -> None:
        if outcome.state == "done":
            self._spool.record_delivery(scan.paths)
            self._intake.remove(scan.spooled)
            return
        now = time.monotonic()
        for series, headers in zip(scan.spooled, scan.series, strict=True):
            if outcome.state == "early":
                series.tried_early = scan.version
                continue
            if outcome.state == "undelivered":
                series.due_at = now + min(_FIRST_RETRY_S * 2 ** min(series.failures, 20), self._site.retry_s)
                series.failures += 1
            elif series.heard_at < began:  # Else a resend has begun, which may make its losses good.
                series.due_at, series.expires_at = math.inf, now + 3600 * self._site.keep_hours
            _note(series, job=scan.rule.job, series=headers.number, **outcome._asdict())


def _note(series: SpooledSeries, /, **fields: object) -> None:
    write_note(series.folder, **fields)
    series.has_note = (series.folder / NOTE).exists()
