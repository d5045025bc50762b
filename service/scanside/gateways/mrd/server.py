"""One connection is one fit: messages in until the close, then the maps or an error, and a close."""

import logging
import socket
import time
from contextlib import AbstractContextManager, suppress
from socketserver import StreamRequestHandler, ThreadingMixIn
from typing import Any, cast

import ismrmrd
import numpy as np

from scanside.errors import ScansideError, StoppedError
from scanside.formats.arrays.npy import write_npz
from scanside.formats.files.incoming import Upload
from scanside.gateways.listening import Guarded, listening
from scanside.gateways.mrd.maps import map_images
from scanside.gateways.mrd.messages import Image, Reader
from scanside.gateways.mrd.requests import Request
from scanside.gateways.mrd.stacks import stack_of
from scanside.gateways.site import MrdSite
from scanside.jobs.catalog import T1RHO
from scanside.jobs.t1rho_result import T1rhoResult
from scanside.serving.service import Service
from scanside.serving.tickets import Ticket
from scanside.settings import settings

log = logging.getLogger(__name__)
_BUFFER_BYTES = 2**16


def mrd_server(site: MrdSite, service: Service) -> AbstractContextManager[None]:
    return listening("mrd", site, lambda address: _Server(address, site, service))


class _Server(ThreadingMixIn, Guarded):
    def __init__(self, address: tuple[str, int], site: MrdSite, service: Service) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.defaults, self.service = site.options, service
        super().__init__(address, _Connection)


class _Connection(StreamRequestHandler):
    rbufsize = wbufsize = _BUFFER_BYTES
    server: _Server

    def handle(self) -> None:
        if not cast(Any, self.rfile).peek(1):  # A check that the port is open.
            return
        with ismrmrd.ProtocolSerializer(self.wfile) as self._out:
            try:
                with self.server.service.admit(T1RHO, door="mrd") as ticket:
                    self._fit(self._receive(ticket), ticket)
            except ScansideError as error:
                self._say("ERROR", str(error))
            except OSError:
                raise
            except Exception:
                log.exception("An MRD job failed")
                self._say("ERROR", "scanside failed on these images. Its log has the details.")
        self._linger()

    def _receive(self, ticket: Ticket) -> Request:
        request = Request()
        try:
            for message in Reader(self.rfile, ticket.count_received):
                request.add(message)
                if isinstance(message, Image) and request.is_openrecon:
                    self.wfile.write(message.message())
        except TimeoutError:
            raise StoppedError("The stream stalled before its close message. Send it again.") from None
        return request

    def _fit(self, request: Request, ticket: Ticket) -> None:
        options = request.options(self.server.defaults)
        # The images are held twice more: stacked as float32 at most, and as the file that the job reads.
        ticket.hold(2 * sum(max(image.values.nbytes, 4 * image.values.size) for image in request.images))
        stack = stack_of(request.images, request.stated_slices)
        arrays = {"images": stack.images} | (
            {"affine": np.diag([*stack.voxel_mm, 1])} if stack.voxel_mm else {}
        )
        upload = Upload("images.npz", b"".join(write_npz(arrays, "images.npz").chunks))
        result = ticket.solve(
            {"images": [upload]}, options, lambda result: cast(T1rhoResult, result)
        ).result()
        for warning in result.warnings:
            self._say("WARNING", warning)
        for image in map_images(result.maps, stack.sources, result.warnings, request.is_openrecon):
            ticket.check()
            self._out.serialize(image)

    def _say(self, level: str, text: str) -> None:
        self._out.serialize(f"{level} {text}")

    def _linger(self) -> None:
        """Closing on unread data would reset the connection, and the client might never see the error."""
        until = time.monotonic() + settings().stall_timeout_s
        with suppress(OSError):
            socket.socket.shutdown(self.connection, socket.SHUT_WR)
            while time.monotonic() < until and socket.socket.recv(self.connection, _BUFFER_BYTES):
                pass
