"""Errors as `application/problem+json` (RFC 9457)."""

import logging
from http import HTTPStatus

from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import Response

from scanside.errors import BusyError, DeviceError, InputError, LimitError, SetupError, StoppedError

MEDIA_TYPE = "application/problem+json"
log = logging.getLogger(__name__)


class StalledError(StoppedError):
    """The client stopped sending."""


class ClientLeftError(StoppedError):
    """The client closed its connection."""


CLIENT_LEFT = 499  # Nobody receives it; it is nginx's number for this in logs.
_STATUSES = {
    LimitError: 413,
    InputError: 422,
    BusyError: 503,
    DeviceError: 503,
    StalledError: 408,
    ClientLeftError: CLIENT_LEFT,
    StoppedError: 504,
    SetupError: 500,
}


class Problem(BaseModel):
    """The body of every error reply."""

    title: str
    status: int
    detail: str
    """The field at fault, the cause and the remedy."""
    request_id: str


def problem_response(error: Exception, request_id: str) -> Response:
    """The reply for an error. An unexpected one is logged, and its text is never sent."""
    headers: dict[str, str] = {}
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, dict(error.headers or {})
    elif known := next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), None):
        status, detail = known, str(error)
    else:
        status, detail = 500, "The service met a fault of its own. Its log has more under this request's id."
    if status == 500:
        log.error("Request failed", exc_info=error, extra={"facts": {"request_id": request_id}})
    if status == 503:
        headers["Retry-After"] = str(getattr(error, "retry_after_s", 1))
    if status == 408:
        headers["Connection"] = "close"
    title = "Client Closed Request" if status == CLIENT_LEFT else HTTPStatus(status).phrase
    problem = Problem(title=title, status=status, detail=detail, request_id=request_id)
    return Response(problem.model_dump_json(), status, headers, MEDIA_TYPE)
