"""The listening side: C-ECHO and C-STORE, from listed callers only."""

import logging
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, cast

from prometheus_client import Counter, Gauge
from pydicom import uid
from pynetdicom import AE, _config, evt
from pynetdicom.dsutils import encode_file_meta
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import A_RELEASE
from pynetdicom.transport import ThreadedAssociationServer

from scanside.errors import InputError, SetupError
from scanside.formats.dicom.header import MR_IMAGES
from scanside.formats.files.file import memory_file
from scanside.gateways.dicom.arrivals import arrival_of
from scanside.gateways.dicom.desk import Desk
from scanside.gateways.dicom.sender import MOST_PDU_BYTES
from scanside.gateways.dicom.spool import Spool
from scanside.gateways.listening import Guarded, listening, receive
from scanside.gateways.site import DicomSite
from scanside.serving.service import Service
from scanside.settings import settings

log = logging.getLogger(__name__)

_VERIFICATION = "1.2.840.10008.1.1"
_SYNTAXES = [
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.RLELossless),
    *(uid.JPEGLosslessSV1, uid.JPEGLossless, uid.JPEGLSLossless, uid.JPEG2000Lossless),
]
_STATUSES = {"stored": 0x0000, "ignored": 0x0000, "no_room": 0xA700, "unreadable": 0xC000}
_MOST_IMAGE_BYTES = 2**30


class _Server(Guarded, ThreadedAssociationServer):
    pass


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
        entity, door = _entity(site), _Door(site, desk, spool, service)
        stack.callback(entity.shutdown)

        def bind(address: tuple[str, int]) -> _Server:
            return cast(
                _Server, entity.make_server(address, evt_handlers=door.handlers, server_class=_Server)
            )

        stack.enter_context(listening("dicom", site, bind))
        yield


def _entity(site: DicomSite) -> AE:
    _config.LOG_HANDLER_LEVEL = "none"
    entity = AE(site.ae_title)
    entity.require_called_aet, entity.require_calling_aet = True, site.callers
    entity.maximum_pdu_size = MOST_PDU_BYTES
    entity.acse_timeout = entity.network_timeout = settings().stall_timeout_s
    entity.add_supported_context(_VERIFICATION)
    for kind in MR_IMAGES:
        entity.add_supported_context(kind, list(_SYNTAXES))
    return entity


class _Door:
    def __init__(self, site: DicomSite, desk: Desk, spool: Spool, service: Service) -> None:
        self._site, self._desk = site, desk
        self.handlers: list[Any] = [
            (evt.EVT_CONN_OPEN, self._connected),
            (evt.EVT_REJECTED, self._rejected),
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_ACSE_RECV, self._asked),
        ]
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

    def _connected(self, event: Event) -> None:
        """pynetdicom reads 4 KiB at a time, and keeps in memory whatever length a peer announces."""
        transport: Any = event.assoc.dul.socket
        connection: socket.socket = transport.socket
        most_bytes = min(settings().max_upload_bytes, _MOST_IMAGE_BYTES)
        unanswered_bytes = 0

        def bounded(size: int) -> bytearray:
            nonlocal unanswered_bytes
            unanswered_bytes += size
            if size > MOST_PDU_BYTES or unanswered_bytes > most_bytes:
                log.warning("A DICOM message was over the size limit")
                raise ConnectionError
            return receive(connection, size)

        def answered(event: Event) -> None:
            nonlocal unanswered_bytes
            unanswered_bytes = 0

        transport.recv = bounded
        event.assoc.bind(evt.EVT_DIMSE_SENT, answered)

    def _rejected(self, event: Event) -> None:
        facts = {"address": event.assoc.requestor.address}
        log.warning(
            "Rejected an association: an unlisted AE title, or too many at once", extra={"facts": facts}
        )

    def _asked(self, event: Any) -> None:
        if isinstance(event.primitive, A_RELEASE):  # Before the reply, so that a crash cannot fall between.
            self._desk.end_transfer(event.assoc)

    def _store(self, event: Event) -> int:
        outcome = self._take(event)
        self._images.labels(outcome).inc()
        if _STATUSES[outcome]:
            log.warning("Refused an image", extra={"facts": {"outcome": outcome}})
        return _STATUSES[outcome]

    def _take(self, event: Event) -> str:
        meta, caller = event.file_meta, event.assoc.requestor.ae_title.strip()
        meta.SourceApplicationEntityTitle = caller
        content = b"".join((bytes(128), b"DICM", encode_file_meta(meta), event.encoded_dataset(False)))
        try:
            arrival = arrival_of(memory_file("images", "the image", "", content), caller, self._site)
            if arrival is None:
                return "ignored"
            self._desk.take(arrival, content, event.assoc)
        except InputError:
            return "unreadable"
        except OSError:
            return "no_room"
        return "stored"
