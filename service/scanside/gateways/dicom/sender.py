"""Stores our images at a destination."""

import io
import socket
import ssl
from collections.abc import Callable, Iterable
from contextlib import suppress

from pydicom import dcmread
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian, MRImageStorage
from pynetdicom.dsutils import encode
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RQ, A_RELEASE_RQ
from pynetdicom.presentation import build_context

from scanside.errors import ScansideError
from scanside.formats.files.outgoing import Encoded
from scanside.gateways.dicom.link import Field, Link, Operation, Pdu, negotiation, number, values_of
from scanside.gateways.site import Destination
from scanside.settings import settings

_SYNTAXES = {1: ExplicitVRLittleEndian, 3: ImplicitVRLittleEndian}
_META_START = 144
_META_INSTANCE_UID = 0x00020003
_STORE: dict[Field, int | bytes] = {
    Field.CLASS_UID: MRImageStorage.encode(),
    Field.OPERATION: Operation.STORE,
    Field.PRIORITY: 0,
    Field.DATA_SET: 1,
}
_STORED = (0x0000, 0xB000, 0xB006, 0xB007)
"""Success, and the warnings with which an image is still kept."""


class DeliveryError(ScansideError):
    """The destination did not take every image. It may later."""


def deliver(files: Iterable[Encoded], to: Destination, ae_title: str, check: Callable[[], None]) -> None:
    """Returns once every file is acknowledged. `check` is called between files, and may raise."""
    where = f"{to.ae_title} at {to.host}:{to.port}"
    try:
        with _connect(to) as connection:
            association = _Association(link := Link(connection), ae_title, to.ae_title)
            for index, file in enumerate(files):
                check()
                association.store(file, index % 2**16)
            association.confirm()
            with suppress(OSError):
                link.send(A_RELEASE_RQ().encode())
                link.read_pdu()
    except OSError as error:
        raise DeliveryError(f"Cannot deliver to {where}: {error.strerror or error}.") from None


def _connect(to: Destination) -> socket.socket:
    site, tls = settings(), None
    if to.tls:
        tls = ssl.create_default_context(cafile=to.ca)
        if site.tls_cert is not None:
            tls.load_cert_chain(site.tls_cert, site.tls_key, password="")
    connection = socket.create_connection((to.host, to.port), site.stall_timeout_s)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return connection if tls is None else tls.wrap_socket(connection, server_hostname=to.host)


class _Association:
    def __init__(self, link: Link, calling: str, called: str) -> None:
        self._link, self._unconfirmed = link, False
        request = negotiation(calling, called)
        for context_id, syntax in _SYNTAXES.items():
            context = build_context(MRImageStorage, syntax)
            context.context_id = context_id
            request.presentation_context_definition_list.append(context)
        link.send(A_ASSOCIATE_RQ(request).encode())
        if (reply := link.read_pdu())[0] != Pdu.ACCEPT:
            raise ConnectionError("it rejected the association. Check both AE titles there")
        accepted = A_ASSOCIATE_AC()
        accepted.decode(bytes(reply))
        contexts = {item.context_id for item in accepted.presentation_context if item.result == 0}
        if not (usable := [context_id for context_id in _SYNTAXES if context_id in contexts]):
            raise ConnectionError("it does not take uncompressed MR images")
        self._context = usable[0]
        link.agree(accepted.to_primitive())

    def store(self, file: Encoded, message_id: int) -> None:
        """Builds the message while the peer stores the file before, and sends it once that is confirmed."""
        content = b"".join(file.chunks)
        start = _META_START + int.from_bytes(content[_META_START - 4 : _META_START], "little")
        uid = values_of(content[_META_START:start], implicit=False)[_META_INSTANCE_UID]
        dataset = memoryview(content)[start:]
        if _SYNTAXES[self._context].is_implicit_VR:
            dataset = memoryview(encode(dcmread(io.BytesIO(content)), True, True) or b"")
        fields = {**_STORE, Field.MESSAGE_ID: message_id, Field.INSTANCE_UID: uid}
        message = self._link.message(self._context, fields, dataset)
        self.confirm()
        self._link.send(message)
        self._unconfirmed = True

    def confirm(self) -> None:
        """Returns once all that was sent is acknowledged."""
        if not self._unconfirmed:
            return
        if (reply := self._link.read_command()) is None:
            raise ConnectionError("it broke off the association")
        if (status := number(reply[1], Field.STATUS)) not in _STORED:
            raise ConnectionError(f"it refused an image with status {status:04X}")
        self._unconfirmed = False
