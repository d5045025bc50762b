"""What both listeners share: who may connect, TLS, and a thread for each connection."""

import logging
import os
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Any

from scanside.errors import SetupError
from scanside.gateways.site import Listener
from scanside.serving.tls import server_context
from scanside.settings import settings

FAILED = "scanside failed on these images. Its log has the details."

log = logging.getLogger(__name__)
_SHUTDOWN_POLL_S = 0.05

Serve = Callable[[socket.socket], None]


@contextmanager
def listening(
    door: str, site: Listener, serve: Serve, hang_up: bool = False, bound: socket.socket | None = None
) -> Iterator[None]:
    """Calls `serve` for each connection, on its own thread. `bound` is a socket that listens already.

    At the end it waits for the open connections, which `hang_up` ends first.
    """
    try:
        server = _Server(site, serve, bound)
    except OSError as error:
        raise SetupError(
            f"{door}: cannot listen on {site.host}:{site.port}: {error}. Check the site file."
        ) from None
    threading.Thread(target=server.serve_forever, args=[_SHUTDOWN_POLL_S], name=f"scanside-{door}").start()
    log.info("Listening for %s", door.upper(), extra={"facts": {f"{door}_port": server.server_address[1]}})
    try:
        yield
    finally:
        server.shutdown()
        for connection in list(server.connections.values()) if hang_up else ():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        server.server_close()


class _Server(ThreadingTCPServer):
    allow_reuse_address = os.name == "posix"  # On Windows it would let two services share the port.
    request_queue_size = 64

    def __init__(self, site: Listener, serve: Serve, bound: socket.socket | None) -> None:
        self.connections: dict[socket.socket, socket.socket] = {}
        """A second handle on each, since TLS takes the first away."""
        self._site, self._serve = site, serve
        self._tls = server_context() if site.tls else None
        if self._tls is not None and site.ca is not None:
            self._tls.load_verify_locations(site.ca)
            self._tls.verify_mode = ssl.CERT_REQUIRED
        self.address_family = socket.AF_INET6 if ":" in site.host else socket.AF_INET
        super().__init__((site.host, site.port), BaseRequestHandler, bind_and_activate=bound is None)
        if bound is not None:
            self.socket.close()
            self.socket = bound

    def verify_request(self, request: Any, client_address: Any) -> bool:
        address, networks = ip_address(client_address[0]), self._site.addresses
        listed = networks is None or any(address in network for network in networks)
        if not listed:
            log.warning("Refused an address that is not listed", extra={"facts": {"address": address}})
        return listed

    def process_request(self, request: Any, client_address: Any) -> None:
        self.connections[request] = request.dup()
        super().process_request(request, client_address)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """The handshake is on the connection's own thread, so it holds up no other."""
        request.settimeout(settings().stall_timeout_s)
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with request if self._tls is None else self._tls.wrap_socket(request, server_side=True) as connection:
            self._serve(connection)

    def close_request(self, request: Any) -> None:
        request.close()
        self.connections.pop(request, request).close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.warning("A connection failed", exc_info=True, extra={"facts": {"address": client_address[0]}})
