"""The node as a whole: its spool, its desk and its listener, and their metrics."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from prometheus_client import Counter, Gauge

from scanside.errors import InputError, SetupError
from scanside.gateways.dicom.arrivals import arrival_of
from scanside.gateways.dicom.desk import Desk
from scanside.gateways.dicom.receiver import Draft, Receiver
from scanside.gateways.dicom.spool import Spool
from scanside.gateways.listening import listening
from scanside.gateways.site import DicomSite
from scanside.serving.service import Service

log = logging.getLogger(__name__)

_STATUSES = {"stored": 0x0000, "ignored": 0x0000, "no_room": 0xA700, "unreadable": 0xC000}


@contextmanager
def dicom_node(site: DicomSite, service: Service) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            spool = Spool(site.spool, site.spool_bytes)
            stack.enter_context(spool.owned())
        except OSError as error:
            raise SetupError(
                f"{site.spool}: cannot be the spool ({error.strerror}). Name a folder of this user's."
            ) from None
        desk = Desk(site, spool, service)
        stack.enter_context(desk.open())
        door = _Door(site, desk, spool, service)
        receiver = Receiver(site, door.store, lambda: desk.end_transfer(threading.current_thread()))
        # What was acknowledged is in the spool, so a stop need not wait for the callers.
        stack.enter_context(listening("dicom", site, receiver.serve, hang_up=True))
        yield


class _Door:
    def __init__(self, site: DicomSite, desk: Desk, spool: Spool, service: Service) -> None:
        self._site, self._desk = site, desk
        registry = service.metrics.registry
        self._images = Counter(
            "scanside_dicom_images", "Images sent to the node.", ["outcome"], registry=registry
        )
        for outcome in _STATUSES:
            self._images.labels(outcome)
        Gauge("scanside_spool_bytes", "Images in the spool.", registry=registry).set_function(
            lambda: spool.used_bytes
        )
        Gauge(
            "scanside_spool_undelivered", "Series whose delivery has failed.", registry=registry
        ).set_function(lambda: sum(held.failures > 0 for held in list(desk.held.values())))

    def store(self, draft: Draft, caller: str) -> int:
        outcome = self._take(draft, caller)
        self._images.labels(outcome).inc()
        if _STATUSES[outcome]:
            log.warning("Refused an image", extra={"facts": {"outcome": outcome}})
        return _STATUSES[outcome]

    def _take(self, draft: Draft, caller: str) -> str:
        try:
            arrival = arrival_of(path := draft.finish(), caller, self._site)
            if arrival is None:
                return "ignored"
            self._desk.take(arrival, path, threading.current_thread())
        except InputError:
            return "unreadable"
        except OSError:
            return "no_room"
        return "stored"
