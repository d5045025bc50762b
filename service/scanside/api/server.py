"""The serving process: it listens, and on a signal finishes what it accepted and exits."""

import gc
import logging
import math
import os
import signal
import socket
import threading
from types import FrameType

import uvicorn

from scanside.api.access import IN_THE_CLEAR
from scanside.api.app import create_app
from scanside.api.connections import BoundedConnection
from scanside.errors import SetupError
from scanside.serving.keys import is_loopback
from scanside.serving.service import Service
from scanside.serving.tls import server_context
from scanside.settings import settings

log = logging.getLogger(__name__)

# After the drain: one second to send the last refusals, and two more to leave in good order.
_LAST_REPLIES_S = 1
_EXIT_S = 3


def run_server(service: Service, host: str, port: int) -> None:
    """Serves until SIGTERM or Ctrl-C. Raises what stopped the start."""
    site, tls = settings(), server_context()
    config = uvicorn.Config(
        create_app(service, host),
        http=BoundedConnection,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ssl_context_factory=None if tls is None else lambda *_: tls,
        timeout_keep_alive=math.ceil(site.stall_timeout_s),
        timeout_lame_duck=site.drain_delay_s,
        timeout_graceful_shutdown=math.ceil(site.drain_timeout_s) - site.drain_delay_s + _LAST_REPLIES_S,
    )
    with _listen(host, port) as listener:
        name = f"[{host}]" if ":" in host else host
        url = f"{'https' if tls else 'http'}://{name}:{listener.getsockname()[1]}"
        log.info("Listening on %s, and warming up", url, extra={"facts": {"url": url}})
        if not (tls or site.plain_http or is_loopback(host)):
            log.warning("The %s", IN_THE_CLEAR.replace(":", "", 1))
        _Server(config, service).run([listener])
    if service.start_error is not None:
        raise service.start_error
    log.info("Stopped")


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise SetupError(f"Cannot listen on {host}:{port}: {error}. Give another --host or --port.") from None


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service
        self._frozen = False

    async def on_tick(self, counter: int) -> bool:
        if self._service.status == "ready" and not self._frozen:
            # A full collection would otherwise walk all of numba's objects, and stall a shim meanwhile.
            gc.freeze()
            self._frozen = True
        if self._service.start_error is not None:
            self.config.timeout_lame_duck = 0
            return True
        return await super().on_tick(counter)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, it does not raise the signal again: a drained service exits with 0."""
        if sig == signal.SIGINT:
            if self.should_exit:
                os._exit(128 + sig)
            self.config.timeout_lame_duck = 0
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.drain()
        log.info("Draining", extra={"facts": {"requests": len(self._service.tickets)}})
        # A thread inside a library cannot be interrupted, and the interpreter would wait for it.
        last_resort = threading.Timer(settings().drain_timeout_s + _EXIT_S, os._exit, [1])
        last_resort.daemon = True
        last_resort.start()
        await super().shutdown(sockets)
