"""Stores our images at a destination.

pynetdicom encodes the negotiation. The images go straight onto the socket, because its own sender polls
between threads for every fragment, and would take longer than the fit.
"""

import io
import socket
import ssl
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress

from pydicom import dcmread
from pydicom.filereader import data_element_generator
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian, MRImageStorage
from pynetdicom.dsutils import encode
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RQ, A_RELEASE_RQ, P_DATA_TF
from pynetdicom.pdu_primitives import (
    A_ASSOCIATE,
    ImplementationClassUIDNotification,
    MaximumLengthNotification,
)
from pynetdicom.presentation import build_context

from scanside.errors import ScansideError
from scanside.formats.dicom.elements import uid_from
from scanside.formats.files.outgoing import Encoded
from scanside.gateways.listening import receive
from scanside.gateways.site import Destination
from scanside.settings import settings

MOST_PDU_BYTES = 2**20

_DICOM_CONTEXT = "1.2.840.10008.3.1.1.1"
_SYNTAXES = {1: ExplicitVRLittleEndian, 3: ImplicitVRLittleEndian}
_ACCEPT, _DATA = 2, 4
_COMMAND, _LAST = 1, 2
_FRAGMENT = struct.Struct(">BxIIBB")
_META_START = 144
_INSTANCE_UID, _STATUS = 0x00020003, 0x00000900
_STORED = (0x0000, 0xB000, 0xB006, 0xB007)
"""Success, and the warnings with which an image is still kept."""


class DeliveryError(ScansideError):
    """The destination did not take every image. It may later."""


def deliver(files: Iterable[Encoded], to: Destination, ae_title: str, check: Callable[[], None]) -> None:
    """Returns once every file is acknowledged. `check` is called between files, and may raise."""
    where = f"{to.ae_title} at {to.host}:{to.port}"
    try:
        with _connect(to) as connection:
            association = _Association(connection, ae_title, to.ae_title)
            for number, file in enumerate(files):
                check()
                association.store(file, number % 2**16)
            association.confirm()
            with suppress(OSError):
                connection.sendall(A_RELEASE_RQ().encode())
                association.read()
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
    def __init__(self, connection: socket.socket, calling: str, called: str) -> None:
        self._connection = connection
        self._unconfirmed = False
        connection.sendall(A_ASSOCIATE_RQ(_request(calling, called)).encode())
        if (reply := self.read())[0] != _ACCEPT:
            raise ConnectionError("it rejected the association. Check both AE titles there")
        accepted = A_ASSOCIATE_AC()
        accepted.decode(reply)
        contexts = {item.context_id for item in accepted.presentation_context if item.result == 0}
        if not (usable := [number for number in _SYNTAXES if number in contexts]):
            raise ConnectionError("it does not take uncompressed MR images")
        self._context = usable[0]
        most = accepted.to_primitive().maximum_length_received or MOST_PDU_BYTES
        self._fragment_bytes = (min(most, MOST_PDU_BYTES) - _FRAGMENT.size) // 2 * 2

    def store(self, file: Encoded, message_id: int) -> None:
        """Builds the message while the peer stores the file before, and sends it once that is confirmed."""
        content = b"".join(file.chunks)
        start = _META_START + int.from_bytes(content[_META_START - 4 : _META_START], "little")
        uid = _values(content[_META_START:start], implicit=False)[_INSTANCE_UID]
        dataset = memoryview(content)[start:]
        if _SYNTAXES[self._context].is_implicit_VR:
            dataset = memoryview(encode(dcmread(io.BytesIO(content)), True, True) or b"")
        command = memoryview(_store_command(uid, message_id))
        message = b"".join(self._fragments(command, _COMMAND) + self._fragments(dataset, 0))
        self.confirm()
        self._connection.sendall(message)
        self._unconfirmed = True

    def confirm(self) -> None:
        """Returns once all that was sent is acknowledged."""
        if self._unconfirmed and (status := self._status()) not in _STORED:
            raise ConnectionError(f"it refused an image with status {status:04X}")
        self._unconfirmed = False

    def read(self) -> bytes:
        head = receive(self._connection, 6)
        size = int.from_bytes(head[2:])
        if size > MOST_PDU_BYTES:
            raise ConnectionError("it does not answer in DICOM. Check the port, and tls")
        if len(whole := head + receive(self._connection, size)) < 6 + size:
            raise ConnectionError("it closed the connection")
        return bytes(whole)

    def _fragments(self, content: memoryview, kind: int) -> list[bytes | memoryview]:
        pieces: list[bytes | memoryview] = []
        for start in range(0, len(content), self._fragment_bytes):
            piece = content[start : start + self._fragment_bytes]
            flags = kind | (_LAST if start + len(piece) == len(content) else 0)
            pieces += _FRAGMENT.pack(_DATA, len(piece) + 6, len(piece) + 2, self._context, flags), piece
        return pieces

    def _status(self) -> int:
        command = b""
        while len(command) < MOST_PDU_BYTES and (reply := self.read())[0] == _DATA:
            data = P_DATA_TF()
            data.decode(reply)
            for _, fragment in data.to_primitive().presentation_data_value_list:
                command += fragment[1:]
                if fragment[0] & _LAST:
                    return int.from_bytes(_values(command, implicit=True)[_STATUS], "little")
        raise ConnectionError("it broke off the association")


def _request(calling: str, called: str) -> A_ASSOCIATE:
    length, implementation = MaximumLengthNotification(), ImplementationClassUIDNotification()
    implementation.implementation_class_uid = UID(uid_from("scanside"))
    request = A_ASSOCIATE()
    request.application_context_name = UID(_DICOM_CONTEXT)
    request.calling_ae_title, request.called_ae_title = calling, called
    request.user_information = [length, implementation]
    for number, syntax in _SYNTAXES.items():
        context = build_context(MRImageStorage, syntax)
        context.context_id = number
        request.presentation_context_definition_list.append(context)
    return request


def _store_command(instance_uid: bytes, message_id: int) -> bytes:
    """A C-STORE request, as in PS3.7 table 9.3-1."""

    def element(number: int, value: bytes) -> bytes:
        value += b"\0" * (len(value) % 2)
        return struct.pack("<HHI", 0, number, len(value)) + value

    # The command, its number, medium priority, and that a data set follows.
    numbers = {0x0100: 1, 0x0110: message_id, 0x0700: 0, 0x0800: 1}
    body = element(0x0002, MRImageStorage.encode())
    body += b"".join(element(number, struct.pack("<H", value)) for number, value in numbers.items())
    body += element(0x1000, instance_uid)
    return element(0, struct.pack("<I", len(body))) + body


def _values(content: bytes, implicit: bool) -> dict[int, bytes]:
    return {
        int(item.tag): item.value or b""
        for item in data_element_generator(io.BytesIO(content), implicit, True)
    }
