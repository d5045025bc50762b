"""What uvicorn leaves unbounded: slow or endless headers, refused uploads, and replies that nobody reads."""

import asyncio
from typing import ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from scanside.settings import settings

_MOST_HEADER_BYTES = 2**16
_FIRST_REQUEST_GRACE_S = 1.0
# At three times this pace, refusals took over a tenth of two cores from the accepted requests.
_DISCARD_BYTES_PER_S = 50e6


class BoundedConnection(HttpToolsProtocol):
    """uvicorn's HTTP protocol, with one timer that drops a client that neither sends nor reads."""

    _alarm: asyncio.TimerHandle | None = None
    _header_bytes: int | None = 0
    """Bytes of unfinished headers so far, or None inside a body."""
    _discard_resumes: ClassVar[float] = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Starts the wait for the first headers."""
        super().connection_made(transport)
        self._drop_after(settings().stall_timeout_s)

    def data_received(self, data: bytes) -> None:
        """Refuses headers that never end."""
        in_headers = self._header_bytes is not None
        cycle = self.cycle
        super().data_received(data)
        if in_headers and self.cycle is cycle and self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > _MOST_HEADER_BYTES and not self.transport.is_closing():
                self.send_400_response("The request's headers are too long.")

    def on_headers_complete(self) -> None:
        """Stops the timer: the route times the body."""
        self._header_bytes = None
        self._keep()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """Most clients see a refusal only once they have sent everything, so the rest is read and dropped.

        While other requests are being served that is paced, or refusing would take the cores from them.
        """
        super().on_body(body)
        if not self.cycle.response_complete:
            return
        self._drop_after(settings().stall_timeout_s)
        if self.tasks:
            now = self.loop.time()
            resumes = max(now, self._discard_resumes) + len(body) / _DISCARD_BYTES_PER_S
            BoundedConnection._discard_resumes = resumes
            self.flow.pause_reading()
            self.loop.call_later(resumes - now, self._read_on)

    def on_message_complete(self) -> None:
        """What follows is the next request's headers."""
        self._header_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        """Starts the wait for the next request."""
        super().on_response_complete()
        if self.cycle.response_complete:
            self._drop_after(settings().stall_timeout_s)

    def pause_writing(self) -> None:
        """The client has stopped reading: starts the timer."""
        super().pause_writing()
        self._drop_after(settings().stall_timeout_s)

    def resume_writing(self) -> None:
        """The client reads again."""
        super().resume_writing()
        if not self.cycle.response_complete:
            self._keep()

    def shutdown(self) -> None:
        """Closes an idle connection when the service drains."""
        if self.cycle is None:  # Just opened: its request is on the way, and closing now would lose it.
            self.deadline = 0
            self._drop_after(_FIRST_REQUEST_GRACE_S)
        else:
            super().shutdown()

    def connection_lost(self, exc: Exception | None) -> None:
        """Stops the timer."""
        self._keep()
        super().connection_lost(exc)

    def _read_on(self) -> None:
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def _drop_after(self, seconds: float) -> None:
        self._keep()
        self._alarm = self.loop.call_later(seconds, self.transport.abort)

    def _keep(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
            self._alarm = None
