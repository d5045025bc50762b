"""DICOM messages on a socket (PS3.7 and PS3.8), for both directions.

pynetdicom encodes the negotiation. Messages go straight on and off the socket, because it polls between
threads for every fragment, which would take several times as long as the fit and the disk together.
"""

import io
import socket
import struct
import sys
from collections.abc import Iterator, Mapping
from enum import IntEnum

from pydicom.filereader import data_element_generator
from pydicom.uid import UID
from pynetdicom.pdu_primitives import (
    A_ASSOCIATE,
    ImplementationClassUIDNotification,
    MaximumLengthNotification,
)

from scanside.formats.dicom.elements import uid_from

IMPLEMENTATION_UID = uid_from("scanside")
NO_DATA_SET = 0x0101

_DICOM_CONTEXT = "1.2.840.10008.3.1.1.1"
_MOST_PDU_BYTES = 2**20
_IS_COMMAND, _IS_LAST = 1, 2
_PDU, _FRAGMENT = struct.Struct(">BxI"), struct.Struct(">IBB")


class Pdu(IntEnum):
    REQUEST, ACCEPT, REJECT, DATA, RELEASE = range(1, 6)


class Field(IntEnum):
    """The elements of a command, which are in group 0."""

    CLASS_UID, OPERATION, MESSAGE_ID, REPLY_TO = 0x0002, 0x0100, 0x0110, 0x0120
    PRIORITY, DATA_SET, STATUS, INSTANCE_UID = 0x0700, 0x0800, 0x0900, 0x1000


class Operation(IntEnum):
    STORE, ECHO, REPLY = 0x0001, 0x0030, 0x8000


class Link:
    """Whatever breaks the protocol raises `ConnectionError`, with the peer as "it"."""

    def __init__(self, connection: socket.socket) -> None:
        self.send = connection.sendall
        self._connection = connection
        self._fragments = self._read_fragments()
        self._fragment_bytes = 0

    def read_pdu(self) -> bytearray:
        head = bytearray(_PDU.size)
        self._fill(memoryview(head))
        if (size := _PDU.unpack(head)[1]) > _MOST_PDU_BYTES:
            raise ConnectionError("it does not speak DICOM. Check the port, and tls")
        whole = bytearray(_PDU.size + size)
        whole[: _PDU.size] = head
        self._fill(memoryview(whole)[_PDU.size :])
        return whole

    def agree(self, peer: A_ASSOCIATE) -> None:
        """Takes the size of fragment from the peer's half of the negotiation."""
        most = min(peer.maximum_length_received or _MOST_PDU_BYTES, _MOST_PDU_BYTES)
        self._fragment_bytes = (most - _PDU.size - _FRAGMENT.size) // 2 * 2
        if self._fragment_bytes <= 0:
            raise ConnectionError(f"it takes PDUs of {most} bytes, which hold nothing")

    def read_command(self) -> tuple[int, dict[int, bytes]] | None:
        """Its presentation context and its fields; or None, if the peer asks for a release."""
        content = bytearray()
        if (context := self._read_into(content, _IS_COMMAND, _MOST_PDU_BYTES)) is None:
            return None
        return context, values_of(bytes(content), implicit=True)

    def read_data_set(self, into: bytearray, context: int, most_bytes: int) -> None:
        if self._read_into(into, 0, most_bytes) != context:
            raise ConnectionError("it did not send the data set that it announced")

    def message(
        self, context: int, fields: Mapping[Field, int | bytes], data_set: bytes | memoryview = b""
    ) -> bytes:
        """Ready to send."""
        body = b"".join(_element(field, fields[field]) for field in sorted(fields))
        command = _element(0, struct.pack("<I", len(body))) + body
        pieces: list[bytes | memoryview] = []
        for content, kind in ((memoryview(command), _IS_COMMAND), (memoryview(data_set), 0)):
            for start in range(0, len(content), self._fragment_bytes):
                piece = content[start : start + self._fragment_bytes]
                flags = kind | (_IS_LAST if start + len(piece) == len(content) else 0)
                head = _PDU.pack(Pdu.DATA, _FRAGMENT.size + len(piece))
                pieces += head, _FRAGMENT.pack(len(piece) + 2, context, flags), piece
        return b"".join(pieces)

    def _read_into(self, content: bytearray, kind: int, most_bytes: int) -> int | None:
        contexts = set()
        for context, flags, piece in self._fragments:
            contexts.add(context)
            if flags & _IS_COMMAND != kind or len(contexts) > 1:
                raise ConnectionError("it mixed two messages")
            if len(content) + len(piece) > most_bytes:
                raise ConnectionError(f"it sent a message of over {most_bytes:,} bytes")
            content += piece
            if flags & _IS_LAST:
                return context
        if contexts:
            raise ConnectionError("it asked for a release within a message")
        return None

    def _read_fragments(self) -> Iterator[tuple[int, int, memoryview]]:
        while (pdu := memoryview(self.read_pdu()))[0] == Pdu.DATA:
            rest = pdu[_PDU.size :]
            while rest:
                if not _FRAGMENT.size <= (end := 4 + int.from_bytes(rest[:4])) <= len(rest):
                    raise ConnectionError("it sent a damaged PDU")
                yield rest[4], rest[5], rest[_FRAGMENT.size : end]
                rest = rest[end:]
        if pdu[0] != Pdu.RELEASE:
            raise ConnectionError("it broke off the association")

    def _fill(self, view: memoryview) -> None:
        while view:
            # Many peers hold back a message's tail until its head is acknowledged, 40 ms by default.
            if sys.platform == "linux":
                self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, True)
            if not (count := self._connection.recv_into(view)):
                raise ClosedError("it closed the connection")
            view = view[count:]


class ClosedError(ConnectionError):
    """The peer went without a word."""


def negotiation(calling: str, called: str) -> A_ASSOCIATE:
    """Our half of one, but for the presentation contexts."""
    length, implementation = MaximumLengthNotification(), ImplementationClassUIDNotification()
    length.maximum_length_received = _MOST_PDU_BYTES
    implementation.implementation_class_uid = UID(IMPLEMENTATION_UID)
    ours = A_ASSOCIATE()
    ours.application_context_name = UID(_DICOM_CONTEXT)
    ours.calling_ae_title, ours.called_ae_title = calling, called
    ours.user_information = [length, implementation]
    return ours


def values_of(content: bytes, implicit: bool) -> dict[int, bytes]:
    elements = data_element_generator(io.BytesIO(content), implicit, True)
    return {int(element.tag): element.value or b"" for element in elements}


def number(fields: Mapping[int, bytes], field: Field) -> int:
    if len(value := fields.get(field, b"")) != 2:
        raise ConnectionError(f"it sent a command without element (0000,{field:04X})")
    return int.from_bytes(value, "little")


def _element(tag: int, value: int | bytes) -> bytes:
    content = struct.pack("<H", value) if isinstance(value, int) else value + b"\0" * (len(value) % 2)
    return struct.pack("<HHI", 0, tag, len(content)) + content
