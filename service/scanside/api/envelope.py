"""What surrounds every HTTP request: its id, the access check, errors, and the log line."""

import logging
import re
import time
import uuid
from contextlib import ExitStack

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scanside.api.access import check_access
from scanside.api.problems import problem_response
from scanside.serving.service import Service

REQUEST_ID_PATTERN = r"^[A-Za-z0-9._-]{1,64}$"
_SAFE_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"x-frame-options", b"DENY")]
log = logging.getLogger(__name__)


class Envelope:
    """Gives routes `request.state.request_id`, and `request.state.held`, which closes after the reply."""

    def __init__(self, app: ASGIApp, service: Service, key: str | None) -> None:
        self.app, self.service, self.key = app, service, key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serves one request, and turns any error into a problem reply."""
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        arrived = time.perf_counter()
        headers = Headers(scope=scope)
        request_id = headers.get("x-request-id", "")
        if not re.fullmatch(REQUEST_ID_PATTERN, request_id):
            request_id = uuid.uuid4().hex
        status = 0

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                marks = [(b"x-request-id", request_id.encode()), *_SAFE_HEADERS]
                message["headers"] = [*message.get("headers", ()), *marks]
            await send(message)

        try:
            with ExitStack() as held:
                scope.setdefault("state", {}).update(request_id=request_id, held=held)
                check_access(scope, headers, self.key)
                await self.app(scope, receive, send_marked)
        except Exception as error:
            response = problem_response(error, request_id)
            if not status:
                await response(scope, receive, send_marked)
        self._record(scope, request_id, status, time.perf_counter() - arrived)
        return None

    def _record(self, scope: Scope, request_id: str, status: int, seconds: float) -> None:
        # The route's pattern and not the path, which is the client's text.
        route = getattr(scope.get("route"), "path", "other")
        self.service.metrics.responses(route, status).inc()
        # A job that succeeds writes its own line, and probes would drown the rest.
        if status >= 400 and not route.startswith("/health/"):
            facts = {
                "request_id": request_id,
                "client": (scope.get("client") or [None])[0],
                "route": route,
                "status": status,
                "ms": round(1e3 * seconds, 1),
            }
            log.info("Request refused", extra={"facts": facts})
