"""Serves callers with pynetdicom: C-ECHO and C-STORE, from listed titles only."""

import logging
import socket
import threading
from typing import cast

from prometheus_client import Counter
from pydicom import uid
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.presentation import build_context
from pynetdicom.transport import AddressInformation, AssociationSocket

from scanside.errors import InputError
from scanside.formats.dicom.header import MR_IMAGES
from scanside.gateways.dicom.arrivals import arrival_of, series_of
from scanside.gateways.dicom.drafts import Draft, most_image_bytes
from scanside.gateways.dicom.guard import MOST_PDU_BYTES, MOST_UNANSWERED, Guard, application_entity
from scanside.gateways.dicom.intake import Intake, Transfer
from scanside.gateways.site import DicomSite

log = logging.getLogger(__name__)

_VERIFICATION = "1.2.840.10008.1.1"
_SYNTAXES = [
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.RLELossless),
    *(uid.JPEGLosslessSV1, uid.JPEGLossless, uid.JPEGLSLossless, uid.JPEG2000Lossless),
]
_SUPPORTED = [build_context(_VERIFICATION), *(build_context(kind, list(_SYNTAXES)) for kind in MR_IMAGES)]
_STATUSES = {"stored": 0x0000, "ignored": 0x0000, "no_room": 0xA700, "unreadable": 0xC000}
_MOST_ASSOCIATIONS = 10
# The result, source and reason of each rejection, from PS3.8 table 9-21.
_REJECTIONS = {
    "the called title is not the node's ae_title": (1, 1, 7),
    "the calling title is not in callers": (1, 1, 3),
    "there are too many at once": (2, 3, 2),
}


class Receiver:
    """Runs an association on each connection that the listener hands it. `images` counts their outcomes."""

    def __init__(self, site: DicomSite, intake: Intake, images: Counter) -> None:
        self._site, self._intake = site, intake
        self._counts = {outcome: images.labels(outcome) for outcome in _STATUSES}
        self._places = threading.Semaphore(_MOST_ASSOCIATIONS)

    def serve(self, connection: socket.socket) -> None:
        """Returns when the association has ended."""
        if not socket.socket.recv(connection, 1, socket.MSG_PEEK):  # A check that the port is open.
            return
        association, drafts = _acceptor(connection, self._site.ae_title), list[Draft]()
        guard, admitted = Guard(association, most_image_bytes()), list[Transfer]()
        facts = {"address": connection.getpeername()[0]}

        def admit(_: evt.Event) -> None:
            if cause := self._admit(cast(A_ASSOCIATE, association.requestor.primitive), admitted):
                log.warning("Rejected an association: %s", cause, extra={"facts": facts})
                association.acse.send_reject(*_REJECTIONS[cause])

        def begin_message(_: evt.Event) -> None:
            if association.dimse.message is None:
                association.dimse.message = message = DIMSEMessage()
                message.data_set = draft = Draft(message, association, self._site.spool)
                drafts[:] = [*(other for other in drafts if other.uid and not other.is_discarded), draft]
                if len(drafts) > MOST_UNANSWERED:
                    association.abort(block=False)

        association.bind(evt.EVT_REQUESTED, admit)
        association.bind(evt.EVT_PDU_RECV, begin_message)
        association.bind(evt.EVT_C_STORE, lambda event: self._store(event.request, *admitted))
        _run(association)
        cut_uids = [draft.uid for draft in drafts if draft.uid and not draft.is_discarded]
        for draft in drafts:
            draft.discard()
        for transfer in admitted:
            self._places.release()
            self._intake.end(transfer, association.is_released, cut_uids)
        if not (association.is_released or association.is_rejected):
            log.warning("An association ended early: %s", guard.fault, extra={"facts": facts})

    def _admit(self, request: A_ASSOCIATE, admitted: list[Transfer]) -> str | None:
        """Reserves a place for an association, and adds its transfer. Or returns why it is rejected."""
        not_ours, unlisted, busy = _REJECTIONS
        if request.called_ae_title != self._site.ae_title:
            return not_ours
        if request.calling_ae_title not in self._site.callers:
            return unlisted
        transfer = self._intake.begin(request.calling_ae_title)
        proposed = {context.abstract_syntax for context in request.presentation_context_definition_list}
        transfer.has_other_business = proposed.isdisjoint(MR_IMAGES)
        if not self._places.acquire(blocking=False):
            self._intake.end(transfer, released=False, cut_uids=[])
            return busy
        admitted.append(transfer)
        return None

    def _store(self, request: C_STORE, transfer: Transfer) -> int:
        draft, path = cast(Draft, request.DataSet), None
        try:
            arrival = arrival_of(path := draft.finish(), transfer.caller, self._site)
            self._intake.take(transfer, draft.uid, arrival, path)
            outcome = "ignored" if arrival is None else "stored"
        except Exception as error:
            outcome = "no_room" if isinstance(error, OSError) else "unreadable"
            series = series_of(path, transfer.caller, self._site) if path else None
            self._intake.refuse(transfer, draft.uid, series)
            is_fault = not isinstance(error, OSError | InputError)
            log.warning("Refused an image", exc_info=is_fault, extra={"facts": {"outcome": outcome}})
        finally:
            draft.discard()
        self._counts[outcome].inc()
        return _STATUSES[outcome]


def _acceptor(connection: socket.socket, title: str) -> Association:
    """As pynetdicom's own server makes one. That server would do every TLS handshake on its one thread."""
    association = Association(application_entity(title), "acceptor")
    association.set_socket(AssociationSocket(association, connection))
    association.acceptor.ae_title, association.acceptor.maximum_length = title, MOST_PDU_BYTES
    association.acceptor.supported_contexts = _SUPPORTED
    association.acceptor.address_info = AddressInformation.from_tuple(connection.getsockname())
    association.requestor.address_info = AddressInformation.from_tuple(connection.getpeername())
    return association


def _run(association: Association) -> None:
    # Else a connection that closes before its request would be waited for until the timeout.
    association.bind(evt.EVT_CONN_CLOSE, lambda _: association.dul.to_user_queue.put(None))  # type: ignore[arg-type]
    association.start()
    association.join()
    association.dul.join()
