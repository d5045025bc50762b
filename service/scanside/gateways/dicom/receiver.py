"""One association with a caller: C-ECHO and C-STORE, from listed titles only."""

import logging
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from pydicom import uid
from pynetdicom.pdu import A_ABORT_RQ, A_ASSOCIATE_AC, A_ASSOCIATE_RJ, A_ASSOCIATE_RQ, A_RELEASE_RP
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.presentation import build_context, negotiate_as_acceptor

from scanside.formats.dicom.elements import encoded, file_meta
from scanside.formats.dicom.header import MR_IMAGES
from scanside.gateways.dicom.link import (
    IMPLEMENTATION_UID,
    NO_DATA_SET,
    ClosedError,
    Field,
    Link,
    Operation,
    Pdu,
    negotiation,
    number,
)
from scanside.gateways.site import DicomSite
from scanside.settings import settings

log = logging.getLogger(__name__)

_VERIFICATION = "1.2.840.10008.1.1"
_SYNTAXES = [
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.RLELossless),
    *(uid.JPEGLosslessSV1, uid.JPEGLossless, uid.JPEGLSLossless, uid.JPEG2000Lossless),
]
_SUPPORTED = [build_context(_VERIFICATION), *(build_context(kind, list(_SYNTAXES)) for kind in MR_IMAGES)]
_MOST_IMAGE_BYTES = 2**30
_MOST_ASSOCIATIONS = 10
# The result, source and reason of each rejection, from PS3.8 table 9-21.
_REJECTIONS = {
    "the called title is not the node's ae_title": (1, 1, 7),
    "the calling title is not in callers": (1, 1, 3),
    "there are too many at once": (2, 3, 2),
}


class Receiver:
    def __init__(
        self, site: DicomSite, store: Callable[[memoryview, str], int], released: Callable[[], None]
    ) -> None:
        """`store` takes a file and its caller, and gives the status. Both run on the association's thread."""
        self._site, self._store, self._released = site, store, released
        self._places = threading.Semaphore(_MOST_ASSOCIATIONS)

    def serve(self, connection: socket.socket) -> None:
        link, facts = Link(connection), {"address": connection.getpeername()[0]}
        try:
            request = _read_request(link)
        except ClosedError:  # A check that the port is open.
            return
        if cause := self._take_place(request):
            log.warning("Rejected an association: %s", cause, extra={"facts": facts})
            rejection = A_ASSOCIATE()
            rejection.result, rejection.result_source, rejection.diagnostic = _REJECTIONS[cause]
            link.send(A_ASSOCIATE_RJ(rejection).encode())
            return
        try:
            self._answer(link, request.calling_ae_title, _accept(link, request))
        except OSError as error:
            log.warning("An association ended early: %s", error.strerror or error, extra={"facts": facts})
            abort = A_ABORT_RQ()
            abort.source = abort.reason_diagnostic = 0
            with suppress(OSError):
                link.send(abort.encode())
        finally:
            self._places.release()

    def _take_place(self, request: A_ASSOCIATE) -> str | None:
        """Or gives the cause of its rejection."""
        not_ours, unlisted, busy = _REJECTIONS
        if request.called_ae_title != self._site.ae_title:
            return not_ours
        if request.calling_ae_title not in self._site.callers:
            return unlisted
        return None if self._places.acquire(blocking=False) else busy

    def _answer(self, link: Link, caller: str, syntaxes: dict[int, str]) -> None:
        most_bytes = min(settings().max_upload_bytes, _MOST_IMAGE_BYTES)
        while command := link.read_command():
            context, fields = command
            operation, status = number(fields, Field.OPERATION), 0
            if context not in syntaxes or operation not in (Operation.STORE, Operation.ECHO):
                raise ConnectionError("it asked for something that was not agreed")
            reply: dict[Field, int | bytes] = {
                field: fields[field] for field in (Field.CLASS_UID, Field.INSTANCE_UID) if field in fields
            }
            reply[Field.REPLY_TO] = number(fields, Field.MESSAGE_ID)
            if operation == Operation.STORE:
                file = _file_start(fields, syntaxes[context], caller)
                link.read_data_set(file, context, most_bytes)
                status = self._store(memoryview(file), caller)
            reply |= {Field.OPERATION: operation | Operation.REPLY, Field.DATA_SET: NO_DATA_SET}
            link.send(link.message(context, reply | {Field.STATUS: status}))
        self._released()  # Before the reply, so that a crash cannot fall between.
        link.send(A_RELEASE_RP().encode())


def _read_request(link: Link) -> A_ASSOCIATE:
    if (content := link.read_pdu())[0] != Pdu.REQUEST:
        raise ConnectionError("it did not ask for an association")
    pdu = A_ASSOCIATE_RQ()
    pdu.decode(bytes(content))
    link.agree(request := pdu.to_primitive())
    return request


def _accept(link: Link, request: A_ASSOCIATE) -> dict[int, str]:
    """Gives the transfer syntax of each accepted context."""
    contexts, _ = negotiate_as_acceptor(request.presentation_context_definition_list, _SUPPORTED)
    reply = negotiation(request.calling_ae_title, request.called_ae_title)
    reply.presentation_context_definition_results_list = contexts
    link.send(A_ASSOCIATE_AC(reply).encode())
    return {each.context_id or 0: each.transfer_syntax[0] for each in contexts if each.result == 0}


def _file_start(fields: dict[int, bytes], syntax: str, caller: str) -> bytearray:
    """What makes a file of a data set. The caller is in it, so that the spool can be resumed."""
    if not (fields.get(Field.CLASS_UID) and fields.get(Field.INSTANCE_UID)):
        raise ConnectionError("it sent an image without saying which")
    elements = {
        "FileMetaInformationVersion": b"\0\1",
        "MediaStorageSOPClassUID": fields[Field.CLASS_UID],
        "MediaStorageSOPInstanceUID": fields[Field.INSTANCE_UID],
        "TransferSyntaxUID": syntax.encode(),
        "ImplementationClassUID": IMPLEMENTATION_UID.encode(),
        "SourceApplicationEntityTitle": caller.encode(),
    }
    return bytearray(file_meta(encoded(elements)))
