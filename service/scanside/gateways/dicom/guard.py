"""The limits that pynetdicom lacks, for associations in both directions."""

import logging
import socket
import sys
from collections.abc import Callable

from pynetdicom import AE, _config
from pynetdicom.association import Association

from scanside.formats.dicom.elements import uid_from
from scanside.settings import settings

MOST_PDU_BYTES = 2**20
MOST_UNANSWERED = 16

# Its log quotes what peers send, which may be a patient's.
logging.getLogger("pynetdicom").setLevel(logging.CRITICAL + 1)
_config.LOG_HANDLER_LEVEL = "none"


def application_entity(title: str) -> AE:
    """Our side of an association, which waits no longer than the site's stall timeout for anything."""
    entity = AE(title)
    entity.implementation_class_uid, entity.implementation_version_name = uid_from("scanside"), None
    entity.connection_timeout = entity.acse_timeout = settings().stall_timeout_s
    entity.dimse_timeout = entity.network_timeout = settings().stall_timeout_s
    return entity


class Guard:
    """Reads an association's socket for pynetdicom, which would keep whatever a peer cares to send.

    A peer that passes a limit is cut off, and `fault` then says why.
    """

    def __init__(self, association: Association, most_data_set_bytes: int) -> None:
        transport = association.dul.socket
        assert transport is not None and transport.socket is not None
        self.fault = "it broke off the association"
        self._dimse, self._socket, self._most_bytes = association.dimse, transport.socket, most_data_set_bytes
        self._socket.settimeout(settings().stall_timeout_s)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        transport.recv = self._read  # type: ignore[method-assign]
        machine = association.dul.state_machine
        machine.do_action = self._without_traceback(machine.do_action)  # type: ignore[method-assign,assignment]

    def _read(self, nr_bytes: int) -> bytearray:
        if fault := self._limit_passed(nr_bytes):
            self.fault = fault
            raise ConnectionError
        content, filled = bytearray(nr_bytes), 0
        while filled < nr_bytes:
            # Many peers hold back a message's tail until its head is acknowledged, 40 ms by default.
            if sys.platform == "linux":
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, True)
            if not (count := self._socket.recv_into(memoryview(content)[filled:])):
                raise ConnectionError
            filled += count
        return content

    def _limit_passed(self, pdu_bytes: int) -> str | None:
        message = self._dimse.message
        if pdu_bytes > MOST_PDU_BYTES or (message and message.encoded_command_set.tell() > MOST_PDU_BYTES):
            return "it does not speak DICOM. Check the port, and tls"
        if message and message.data_set and message.data_set.tell() > self._most_bytes:
            return f"it sent a message of over {self._most_bytes:,} bytes"
        if self._dimse.msg_queue.qsize() > MOST_UNANSWERED:
            return "it did not wait for replies"
        return None

    def _without_traceback(self, act: Callable[[str], None]) -> Callable[[str], None]:
        """On a damaged message pynetdicom ends its thread, and would print an error that quotes it."""

        def quietly(event: str) -> None:
            try:
                act(event)
            except Exception:
                self.fault = "it sent a damaged message"
                self._dimse.dul.kill_dul()

        return quietly
