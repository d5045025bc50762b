"""One connection is one fit: messages in until the close, then the maps or an error, and a close."""

import logging
import socket
import time
from contextlib import AbstractContextManager, suppress
from io import BufferedRWPair
from typing import cast

import ismrmrd

from scanside.errors import ScansideError, StoppedError
from scanside.gateways.listening import FAILED, listening
from scanside.gateways.mrd.maps import map_images
from scanside.gateways.mrd.messages import Image, Reader
from scanside.gateways.mrd.requests import Request
from scanside.gateways.mrd.stacks import scan_of
from scanside.gateways.site import MrdSite
from scanside.jobs.t1rho import T1RHO
from scanside.jobs.t1rho.result import T1rhoResult
from scanside.serving.service import Service
from scanside.serving.tickets import Ticket
from scanside.settings import settings

log = logging.getLogger(__name__)
_BUFFER_BYTES = 2**16


def mrd_server(site: MrdSite, service: Service) -> AbstractContextManager[None]:
    def serve(connection: socket.socket) -> None:
        with cast(BufferedRWPair, connection.makefile("rwb", _BUFFER_BYTES)) as stream:
            if not stream.peek(1):  # A check that the port is open.
                return
            _Exchange(stream, site, service).run()
        _linger(connection)

    return listening("mrd", site, serve)


class _Exchange:
    def __init__(self, stream: BufferedRWPair, site: MrdSite, service: Service) -> None:
        self._stream, self._site, self._service = stream, site, service
        self._out = ismrmrd.ProtocolSerializer(stream)

    def run(self) -> None:
        with self._out:
            try:
                with self._service.admit(T1RHO, door="mrd") as ticket:
                    self._fit(self._receive(ticket), ticket)
            except ScansideError as error:
                self._say("ERROR", str(error))
            except OSError:
                raise
            except Exception:
                log.exception("An MRD job failed")
                self._say("ERROR", FAILED)

    def _receive(self, ticket: Ticket) -> Request:
        request = Request()
        try:
            for message in Reader(self._stream, ticket.count_received):
                request.add(message)
                if isinstance(message, Image) and request.is_openrecon:
                    self._stream.writelines(message.chunks())
        except TimeoutError:
            raise StoppedError("The stream stalled before its close message. Send it again.") from None
        return request

    def _fit(self, request: Request, ticket: Ticket) -> None:
        options = request.options(self._site.options)
        # The images are held once more, as a stack that a rescale may make float32.
        ticket.hold(sum(max(image.values.nbytes, 4 * image.values.size) for image in request.images))
        scan = scan_of(request.images, request.stated_slices)
        request.images.clear()
        result = ticket.solve(
            {"images": [scan.images]}, options, lambda done: cast(T1rhoResult, done)
        ).result()
        for warning in result.warnings:
            self._say("WARNING", warning)
        for image in map_images(result.maps, scan.sources, result.warnings, request.is_openrecon):
            ticket.check()
            self._stream.writelines(image.chunks())

    def _say(self, level: str, text: str) -> None:
        self._out.serialize(f"{level} {text}")


def _linger(connection: socket.socket) -> None:
    """Closing on unread data would reset the connection, and the client might never see the error."""
    until = time.monotonic() + settings().stall_timeout_s
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_WR)
        while time.monotonic() < until and socket.socket.recv(connection, _BUFFER_BYTES):
            pass
