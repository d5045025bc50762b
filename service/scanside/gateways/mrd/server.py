"""One connection is one fit: messages in until the close, then the maps or an error, and a close."""

import logging
import socket
import time
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import cast

from scanside.errors import BusyError, ScansideError
from scanside.gateways.listening import FAILED, listening
from scanside.gateways.mrd.maps import map_images
from scanside.gateways.mrd.reception import Reception
from scanside.gateways.mrd.stacks import StreamedScan, scan_of
from scanside.gateways.site import MrdSite
from scanside.jobs.t1rho import T1RHO
from scanside.jobs.t1rho.options import T1rhoRequest
from scanside.jobs.t1rho.result import T1rhoResult
from scanside.serving.service import Service
from scanside.serving.tickets import outcome_of
from scanside.settings import settings

log = logging.getLogger(__name__)

_WAITING_AFTER_S = 1
_WAITING_SHARE = 0.25
"""Of the memory budget: what the streams that wait for their next image may keep, whoever else needs it."""


def mrd_server(
    site: MrdSite, service: Service, bound: socket.socket | None = None
) -> AbstractContextManager[None]:
    """Serves streams until it is left, on the socket `bound` if one listens already."""
    service.expected.append((T1RHO, T1RHO.options.parse(site.options)))
    return listening("mrd", site, _Server(site, service).serve, bound=bound)


class _Server:
    def __init__(self, site: MrdSite, service: Service) -> None:
        self._site, self._service = site, service
        self._receiving: set[Reception] = set()

    def serve(self, link: socket.socket) -> None:
        if not socket.socket.recv(link, 1, socket.MSG_PEEK):  # A check that the port is open.
            return
        with self._service.admission.reserve() as claim:
            stream = Reception(link, self._site, self._service, claim)
            try:
                self._fit(stream, *self._receive(stream))
            except OSError:
                raise
            except Exception as error:
                if not (known := isinstance(error, ScansideError)):
                    log.exception("An MRD job failed")
                if stream.within_image:
                    return
                stream.connection.say("ERROR", str(error) if known else FAILED)
        stream.connection.close()
        _linger(link)

    def _receive(self, stream: Reception) -> tuple[T1rhoRequest, StreamedScan]:
        self._make_place(stream)
        stream.claim.give_up = partial(self._give_up, stream)
        try:
            stream.receive()
            options = stream.request.options(self._site.options)
            # The images are held once more, as a stack that a rescale may make float32.
            stack_bytes = sum(max(image.values.nbytes, 4 * image.values.size) for image in stream.images)
            stream.patiently(partial(stream.claim.grow, stack_bytes))
            return options, scan_of(stream.images, stream.request.stated_slices)
        except Exception as error:
            self._service.metrics.count_request(T1RHO.name, "mrd", outcome_of(error))
            raise
        finally:
            stream.claim.give_up = None
            stream.images.clear()
            self._receiving.discard(stream)

    def _make_place(self, stream: Reception) -> None:
        """Among too many streams, the oldest that has sent no image gives way to a new one."""
        others, busy = self._receiving.copy(), BusyError("Too many streams are open. Send it again.")
        if len(others) >= settings().max_requests:
            if idle := [other for other in others if not other.has_begun]:
                self._receiving.discard(oldest := min(idle, key=lambda other: other.last_image_at))
                oldest.hang_up(busy)
            else:
                stream.abandon(busy)
        self._receiving.add(stream)

    def _give_up(self, stream: Reception) -> bool:
        """Whether a stream yields its images' memory to a request that would else be refused."""
        since = time.monotonic() - _WAITING_AFTER_S
        waiting = [other for other in self._receiving.copy() if other.last_image_at < since]
        held_bytes = sum(other.claim.upload_bytes for other in waiting if other.error is None)
        if stream not in waiting or held_bytes <= _WAITING_SHARE * self._service.admission.budget_bytes:
            return False
        stream.abandon(BusyError("Other work needed the memory while the stream waited. Send it again."))
        return True

    def _fit(self, stream: Reception, options: T1rhoRequest, scan: StreamedScan) -> None:
        with stream.patiently(partial(self._service.admit, T1RHO, door="mrd")) as ticket:
            stream.claim.release()
            stream.patiently(partial(ticket.hold, scan.images.values.nbytes))
            solved = ticket.solve({"images": [scan.images]}, options, lambda done: cast(T1rhoResult, done))
            for warning in (result := solved.result()).warnings:
                stream.connection.say("WARNING", warning)
            for image in map_images(result, scan.sources, twelve_bit=stream.is_openrecon):
                ticket.check()
                stream.connection.write_image(image)


def _linger(link: socket.socket) -> None:
    """Closing on unread data would reset the connection, and the client might never see the error."""
    until = time.monotonic() + settings().stall_timeout_s
    with suppress(OSError):
        socket.socket.shutdown(link, socket.SHUT_WR)
        while time.monotonic() < until and socket.socket.recv(link, 2**16):
            pass
