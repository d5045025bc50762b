"""Serves callers with pynetdicom: C-ECHO and C-STORE, from listed titles only."""

import io
import logging
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from pydicom import uid
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.dsutils import create_file_meta, encode_file_meta
from pynetdicom.presentation import build_context
from pynetdicom.transport import AddressInformation, AssociationSocket

from scanside.formats.dicom.header import MR_IMAGES
from scanside.gateways.dicom.guard import MOST_PDU_BYTES, Guard, application_entity
from scanside.gateways.dicom.spool import DRAFT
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


class Draft(io.BytesIO):
    """An image on its way in. pynetdicom takes it for its buffer, but it writes a file in the spool.

    So an image of any size takes no memory. The file names its caller, so that the spool can be resumed.
    """

    def __init__(self, message: DIMSEMessage, association: Association, folder: Path) -> None:
        self._message, self._association, self._folder = message, association, folder
        self._file: IO[bytes] | None = None
        self._size = 0
        self._failure: OSError | None = None

    def write(self, piece: Any) -> int:
        """Appends a fragment of the data set. A full disk is reported later, by `finish`."""
        self._size += len(piece)
        try:
            if self._failure is None:
                (self._file or self._begin()).write(piece)
        except OSError as error:
            self._failure = error
        return len(piece)

    def tell(self) -> int:
        """The bytes of the data set so far."""
        return self._size

    def finish(self) -> Path:
        """The whole DICOM file. Raises `OSError` if it could not be written."""
        if self._failure or self._file is None or self._size > _most_image_bytes():
            raise self._failure or OSError("The image is absent, or too large")
        self._file.close()
        return Path(self._file.name)

    def discard(self) -> None:
        """Deletes the file, unless the spool has taken it."""
        self._size = 0
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
            Path(self._file.name).unlink(missing_ok=True)

    def _begin(self) -> IO[bytes]:
        command, contexts = self._message.command_set, self._association.accepted_contexts
        (syntax,) = (c.transfer_syntax[0] for c in contexts if c.context_id == self._message.context_id)
        meta = create_file_meta(
            sop_class_uid=command.AffectedSOPClassUID,
            sop_instance_uid=command.AffectedSOPInstanceUID,
            transfer_syntax=syntax,
        )
        meta.SourceApplicationEntityTitle = self._association.requestor.ae_title
        self._file = tempfile.NamedTemporaryFile(suffix=DRAFT, dir=self._folder, delete=False)  # noqa: SIM115
        self._file.write(bytes(128) + b"DICM" + encode_file_meta(meta))
        return self._file


class Receiver:
    """Runs an association on each connection that the listener hands it."""

    def __init__(
        self, site: DicomSite, store: Callable[[Draft, str], int], released: Callable[[], None]
    ) -> None:
        """`store` gives the status for an image from a caller. Both run on the association's thread."""
        self._site, self._store, self._released = site, store, released
        self._places = threading.Semaphore(_MOST_ASSOCIATIONS)

    def serve(self, connection: socket.socket) -> None:
        """Returns when the association has ended."""
        if not socket.socket.recv(connection, 1, socket.MSG_PEEK):  # A check that the port is open.
            return
        association, drafts = _acceptor(connection, self._site.ae_title), list[Draft]()
        guard, facts = Guard(association, _most_image_bytes()), {"address": connection.getpeername()[0]}
        admitted = False

        def admit(_: evt.Event) -> None:
            nonlocal admitted
            if cause := self._reserve_place(association):
                log.warning("Rejected an association: %s", cause, extra={"facts": facts})
                association.acse.send_reject(*_REJECTIONS[cause])
            admitted = not cause

        def begin_message(_: evt.Event) -> None:
            if association.dimse.message is None:
                association.dimse.message = message = DIMSEMessage()
                message.data_set = draft = Draft(message, association, self._site.spool)
                drafts[:] = [*(earlier for earlier in drafts if earlier.tell()), draft]

        def store(event: evt.Event) -> int:
            draft = cast(Draft, event.request.DataSet)  # type: ignore[union-attr]
            try:
                return self._store(draft, association.requestor.ae_title)
            finally:
                draft.discard()

        association.bind(evt.EVT_REQUESTED, admit)
        association.bind(evt.EVT_PDU_RECV, begin_message)
        association.bind(evt.EVT_C_STORE, store)
        association.bind(evt.EVT_RELEASED, lambda _: self._released())
        _run(association)
        for draft in drafts:
            draft.discard()
        if admitted:
            self._places.release()
        if not (association.is_released or association.is_rejected):
            log.warning("An association ended early: %s", guard.fault, extra={"facts": facts})

    def _reserve_place(self, association: Association) -> str | None:
        """Reserves a place for an association. Returns None, or the reason for rejecting it."""
        not_ours, unlisted, busy = _REJECTIONS
        request = association.requestor.primitive
        if request is None or request.called_ae_title != self._site.ae_title:
            return not_ours
        if request.calling_ae_title not in self._site.callers:
            return unlisted
        return None if self._places.acquire(blocking=False) else busy


def _most_image_bytes() -> int:
    return min(settings().max_upload_bytes, _MOST_IMAGE_BYTES)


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
