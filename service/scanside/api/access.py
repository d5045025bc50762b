"""Who may use the service: holders of its key or, where it has none, programs on this machine."""

import hmac
import re

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Scope

from scanside.serving.keys import is_loopback
from scanside.settings import settings

IN_THE_CLEAR = (
    "server: takes no scans from other machines over plain HTTP. On the service, set SCANSIDE_TLS_CERT and "
    "call it by https; or, on a network that may carry patient data in the clear, SCANSIDE_PLAIN_HTTP=true."
)
_PAGES = re.compile(r"/|/openapi\.json|/docs(/.*)?|/console/.*")


def check_access(scope: Scope, headers: Headers, key: str | None) -> None:
    """Raises 401 or 403 unless the request may go on. The health routes and static pages are open."""
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    if path.startswith("/health/"):
        return
    # The page is refused too, so that a browser never gets as far as sending a key or a scan.
    if path != "/metrics" and _came_in_the_clear(scope, headers) and not settings().plain_http:
        raise HTTPException(403, IN_THE_CLEAR)
    if _PAGES.fullmatch(path):
        return
    if _from_another_origin(scope["method"], headers):
        raise HTTPException(
            403, "Origin: a page from another site cannot use this service. Open its own page."
        )
    if key is None:
        if not _addressed_to_this_machine(scope, headers):
            raise HTTPException(
                403, "Host: without a key this service answers only as localhost. Set SCANSIDE_API_KEY."
            )
    elif not _brings(key, headers):
        raise HTTPException(
            401,
            "Authorization: the key is missing or wrong. Send `Authorization: Bearer KEY`.",
            {"WWW-Authenticate": "Bearer"},
        )


def _came_in_the_clear(scope: Scope, headers: Headers) -> bool:
    """Whether it crossed a network without TLS. This stops a mistake, so the sender's word is enough.

    A port that a container publishes on loopback shows only in the name by which it was called.
    """
    if scheme := headers.get("x-forwarded-proto", "").partition(",")[0].lower():  # As a proxy was called.
        is_safe = scheme == "https"
    else:
        is_safe = scope["scheme"] == "https" or _arrived_on_loopback(scope)
    return not (is_safe or is_loopback(_host_name(headers)))


def _brings(key: str, headers: Headers) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), key.encode())


def _from_another_origin(method: str, headers: Headers) -> bool:
    """A browser posts a form to any address without asking first, but it says where the page came from."""
    if site := headers.get("sec-fetch-site"):
        followed_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not followed_link
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != headers.get("host", "").lower()


def _addressed_to_this_machine(scope: Scope, headers: Headers) -> bool:
    """A site that points its own name at 127.0.0.1 (DNS rebinding) is the same origin, but not this host."""
    name = _host_name(headers)
    # No site owns a name without a dot, and proxies send their upstream's label as the host.
    proxy_label = "." not in name and "origin" not in headers
    return (is_loopback(name) or proxy_label) and _arrived_on_loopback(scope)


def _host_name(headers: Headers) -> str:
    return re.sub(r":\d*$", "", headers.get("host", "localhost")).strip("[]")


def _arrived_on_loopback(scope: Scope) -> bool:
    address, port = scope.get("server") or ("localhost", None)
    return port is None or is_loopback(address)
