"""Takes images into the spool, and starts each scan's work when its time has come."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from pydicom.filereader import read_file_meta_info

from scanside.errors import InputError
from scanside.gateways.dicom.arrivals import Arrival, arrival_of
from scanside.gateways.dicom.holdings import Held, Scan, scans_of
from scanside.gateways.dicom.spool import NOTE, OPEN, Spool, images_in, write_note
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


class Desk:
    def __init__(self, site: DicomSite, spool: Spool, service: Service) -> None:
        self.held: dict[str, Held] = {}
        self._site, self._spool = site, spool
        self._worker = Worker(site, service)
        # One pool for each job, so that no shim waits behind fits.
        self._pools = {
            job: ThreadPoolExecutor(_SCANS_AT_ONCE, f"scanside-dicom-{job}") for job in service.jobs
        }
        self._lock = threading.Lock()
        self._changed, self._released = threading.Event(), threading.Event()
        self._closing = False

    @contextmanager
    def open(self) -> Iterator[None]:
        """Resumes what the spool holds. At the end, work that has begun finishes, and the rest stays."""
        for folder in self._spool.series():
            self._resume(folder)
        watcher = threading.Thread(target=self._watch, name="scanside-dicom-desk")
        watcher.start()
        try:
            yield
        finally:
            self._closing = True
            watcher.join()
            for pool in self._pools.values():
                pool.shutdown(cancel_futures=True)

    def take(self, arrival: Arrival, draft: Path, sender: threading.Thread) -> None:
        """Returns once the image is safe. Of two with one UID, the first is kept."""
        with self._lock:
            self._forget_dropped()
            held = self._held_for(arrival, self._spool.folder / arrival.series)
            if sender not in held.senders:
                self._spool.begin_transfer(held.folder)
                held.senders.add(sender)
            if (path := held.folder / arrival.name) not in held.images:
                self._spool.store(draft, path)
                held.images[path] = arrival.frames_at(path)
            held.heard = time.monotonic()
            held.wake()
        self._changed.set()

    def end_transfer(self, sender: threading.Thread) -> None:
        """Only for an association that was released. One that ends otherwise leaves its series open."""
        with self._lock:
            for held in self.held.values():
                if sender in held.senders:
                    held.senders.remove(sender)
                    if not held.is_arriving:
                        (held.folder / OPEN).unlink(missing_ok=True)
        self._released.set()

    def _held_for(self, arrival: Arrival, folder: Path) -> Held:
        return self.held.setdefault(folder.name, Held(folder, arrival.rule, arrival.exam))

    def _resume(self, folder: Path) -> None:
        (folder / NOTE).unlink(missing_ok=True)
        try:
            for path in images_in(folder):
                caller = read_file_meta_info(path).SourceApplicationEntityTitle or ""
                arrival = arrival_of(path, caller, self._site)
                if arrival is None:
                    raise LookupError
                self._held_for(arrival, folder).images[path] = arrival.frames_at(path)
        except Exception:
            self.held.pop(folder.name, None)
            write_note(folder, state="stuck", reason="No rule takes it now, or an image of it is damaged.")
            log.warning("A series in the spool cannot be resumed", extra={"facts": {"id": folder.name}})
        if not images_in(folder):
            self._spool.remove(folder)

    def _watch(self) -> None:
        while not self._closing:
            self._changed.wait(_TICK_S)
            self._changed.clear()
            self._released.clear()
            began = time.thread_time()
            try:
                with self._lock:
                    self._look()
            except Exception:
                log.exception("The spool could not be looked through")
            look_s = time.thread_time() - began
            time.sleep(_REST_PER_LOOK * look_s)
            self._released.wait(_FURTHER_REST_PER_LOOK * look_s)

    def _look(self) -> None:
        now = time.monotonic()
        self._forget_dropped()
        self._remove([held for held in self.held.values() if held.expires < now and not held.busy])
        self._remove([held for held in self.held.values() if not (held.images or held.is_arriving)])
        for held in self.held.values():
            if held.noted and not (held.folder / NOTE).exists():  # `scanside spool retry`
                held.noted = False
                held.wake()
        filled = [held for held in self.held.values() if held.images]
        for exam in {held.exam for held in filled if held.due <= now and not held.busy}:
            self._look_at([held for held in filled if held.exam == exam], now)

    def _look_at(self, exam: list[Held], now: float) -> None:
        try:
            for scan in scans_of(exam):
                if not any(held.busy for held in scan.held) and any(held.due <= now for held in scan.held):
                    self._consider(scan, now)
        except Exception:  # One exam must not hold up the others.
            log.exception("An exam in the spool could not be looked at")
            for held in exam:
                held.due = now + self._site.retry_s
                _note(held, state="stuck", reason=FAILED)

    def _consider(self, scan: Scan, now: float) -> None:
        quiet_at = max(held.heard for held in scan.held) + (scan.rule.quiet_s or self._site.quiet_s)
        quiet, proven, waiting = now >= quiet_at, False, False
        with suppress(InputError):
            proven = scan.rule.scans.is_proven(scan.series)
            waiting = not proven and scan.is_arriving
        if waiting or not (quiet or (proven and scan.held[0].tried_early != len(scan.paths))):
            for held in scan.held:
                held.due = max(quiet_at, now + _TICK_S)
        elif not scan.series[0].is_leading or (not proven and self._spool.is_remnant(scan.paths)):
            self._remove(scan.held)
        else:
            for held in scan.held:
                held.busy = True
            self._pools[scan.rule.job].submit(self._work, scan, quiet)

    def _work(self, scan: Scan, quiet: bool) -> None:
        outcome = self._worker.perform(scan, quiet, self._spool.is_remnant(scan.paths))
        with self._lock:
            for held in scan.held:
                held.busy = False
            if not scan.has_grown:
                self._settle(scan, outcome)
        self._changed.set()

    def _settle(self, scan: Scan, outcome: Outcome) -> None:
        if outcome.state == "done":
            self._spool.record_delivery(scan.paths)
            self._remove(scan.held)
            return
        now = time.monotonic()
        for held, series in zip(scan.held, scan.series, strict=True):
            if outcome.state == "early":
                held.tried_early = len(scan.paths)
                continue
            if outcome.state == "refused":
                held.due, held.expires = math.inf, now + 3600 * self._site.keep_hours
            else:
                held.due = now + min(_FIRST_RETRY_S * 2 ** min(held.failures, 20), self._site.retry_s)
                held.failures += 1
            _note(held, job=scan.rule.job, series=series.number, **outcome._asdict())

    def _forget_dropped(self) -> None:
        """After `scanside spool drop`."""
        if dropped := [name for name, held in self.held.items() if not held.folder.exists()]:
            for name in dropped:
                del self.held[name]
            self._spool.recount()

    def _remove(self, gone: list[Held]) -> None:
        for held in gone:
            if self.held.get(held.folder.name) is held:
                del self.held[held.folder.name]
                self._spool.remove(held.folder)


def _note(held: Held, **fields: object) -> None:
    write_note(held.folder, **fields)
    held.noted = (held.folder / NOTE).exists()
