"""What both listeners share: who may connect, TLS, and the thread that accepts."""

import logging
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from socketserver import TCPServer
from typing import Any

from scanside.errors import SetupError
from scanside.gateways.site import Listener
from scanside.serving.tls import server_context
from scanside.settings import settings

log = logging.getLogger(__name__)
_SHUTDOWN_POLL_S = 0.05


class Guarded(TCPServer):
    """For a threading server. The handshake is on the connection's own thread, so it holds up no other."""

    allow_reuse_address = True
    request_queue_size = 64
    site: Listener
    tls: ssl.SSLContext | None

    def verify_request(self, request: Any, client_address: Any) -> bool:
        address = ip_address(client_address[0])
        listed = self.site.addresses is None or any(address in network for network in self.site.addresses)
        if not listed:
            log.warning("Refused an address that is not listed", extra={"facts": {"address": address}})
        return listed

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.settimeout(settings().stall_timeout_s)
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if self.tls is not None:
            request = self.tls.wrap_socket(request, server_side=True)
        super().finish_request(request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.warning("A connection failed", exc_info=True, extra={"facts": {"address": client_address[0]}})


@contextmanager
def listening(door: str, site: Listener, bind: Callable[[tuple[str, int]], Guarded]) -> Iterator[None]:
    tls = server_context() if site.tls else None
    try:
        if tls is not None and site.ca is not None:
            tls.load_verify_locations(site.ca)
            tls.verify_mode = ssl.CERT_REQUIRED
        server = bind((site.host, site.port))
    except OSError as error:
        raise SetupError(
            f"{door}: cannot listen on {site.host}:{site.port}: {error}. Check the site file."
        ) from None
    server.site, server.tls = site, tls
    threading.Thread(target=server.serve_forever, args=[_SHUTDOWN_POLL_S], name=f"scanside-{door}").start()
    log.info("Listening for %s", door.upper(), extra={"facts": {f"{door}_port": server.server_address[1]}})
    try:
        yield
    finally:
        TCPServer.shutdown(server)
        server.server_close()


def receive(connection: socket.socket, size: int) -> bytearray:
    """`size` bytes, or fewer if the peer closed."""
    content = bytearray(size)
    filled = 0
    with memoryview(content) as view:
        while filled < size:
            # Many DICOM peers hold back a message's tail until its head is acknowledged, 40 ms by default.
            if sys.platform == "linux":
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, True)
            if not (count := connection.recv_into(view[filled:])):
                break
            filled += count
    del content[filled:]
    return content
