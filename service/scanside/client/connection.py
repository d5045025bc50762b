"""HTTP to one service: the key, retries, progress, and its problems as scanside's errors."""

import io
import os
import random
import ssl
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from scanside.client.forms import OutgoingForm
from scanside.errors import BusyError, InputError, LimitError, ScansideError, SetupError, StoppedError
from scanside.formats.files.folders import opening
from scanside.runtime.run import OnProgress
from scanside.serving.keys import is_loopback

_CONNECT_S = 10
_POLL_S = 0.25
_ERRORS: dict[int, type[ScansideError]] = {
    403: SetupError,
    408: StoppedError,
    413: LimitError,
    422: InputError,
    504: StoppedError,
}
# The service's remedies for these are for those who write HTTP themselves.
_OWN_WORDS = {
    401: "key: is missing or wrong. Set SCANSIDE_API_KEY to the service's key.",
    404: "server: has no job at that address. Leave out any /v1/... after the host and port.",
}


class Connection:
    """Takes the arguments of `Client`."""

    def __init__(
        self,
        url: str,
        key: str | None,
        retry_s: float,
        timeout_s: float,
        ca_file: str | os.PathLike[str] | None,
        proxy: str | None,
    ) -> None:
        address = _address(url)
        key = (_site_key() if key is None else key).strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError("key: must be one line of ASCII text. Copy it again from the service.")
        self._retry_s = retry_s
        self._must_ask = address.scheme == "http" and not is_loopback(address.host)
        """Whether the service has yet to show that it takes scans from here without TLS."""
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {key}"} if key else None,
            timeout=httpx.Timeout(timeout_s, connect=min(timeout_s, _CONNECT_S)),
            verify=_trust(address, ca_file),
            proxy=proxy,
            trust_env=False,  # HTTP_PROXY is set for the internet, and would be handed the patient's images.
        )

    def close(self) -> None:
        """Closes the sockets."""
        self._http.close()

    def post(
        self, job: str, form: OutgoingForm, progress: OnProgress | None, also_format: str | None = None
    ) -> bytes:
        """The body of the reply. While the service is full, the form is sent again."""
        give_up = time.monotonic() + self._retry_s
        while True:
            try:
                return self._post_once(job, form, progress, also_format)
            except BusyError as error:
                # Clients that were refused together should not all come back together.
                wait_s = error.retry_after_s * random.uniform(1, 1.25)
                if time.monotonic() + wait_s > give_up:
                    raise
                time.sleep(wait_s)

    def _post_once(
        self, job: str, form: OutgoingForm, progress: OnProgress | None, also_format: str | None
    ) -> bytes:
        request_id = uuid.uuid4().hex
        body = form.encoded(boundary=uuid.uuid4().hex)
        headers = {
            "X-Request-ID": request_id,
            "Content-Type": body.media_type,
            "Content-Length": str(body.size),
            **({"X-Also-Format": also_format} if also_format else {}),
        }
        pieces: Any = body.pieces()  # Views serve where httpx's types ask for bytes.
        try:
            self._ask_first()
            with (
                self._reporting(request_id, progress),
                self._http.stream("POST", f"v1/{job}", content=pieces, headers=headers) as response,
            ):
                # A portal's sign-in page also has status 200.
                if response.status_code != httpx.codes.OK or "content-disposition" not in response.headers:
                    response.read()
                    raise _as_error(response)
                content = io.BytesIO()
                content.writelines(response.iter_bytes())
                return content.getvalue()
        except httpx.RequestError as error:
            host, cause = self._http.base_url.netloc.decode(), str(error) or type(error).__name__
            remedy = (
                "Use the name in its certificate, and give its authority as ca_file or SSL_CERT_FILE"
                if "CERTIFICATE" in cause
                else "Check the address, whether it is http or https, and that the service is running"
            )
            raise SetupError(f"server: no reply from {host} ({cause}). {remedy}.") from None

    def _ask_first(self) -> None:
        """Asks for the page, without the key: by the time that a job was refused, it would have crossed."""
        if self._must_ask:
            request = self._http.build_request("GET", "")
            request.headers.pop("Authorization", None)
            if (response := self._http.send(request)).status_code == httpx.codes.FORBIDDEN:
                raise _as_error(response)
            self._must_ask = False

    @contextmanager
    def _reporting(self, request_id: str, progress: OnProgress | None) -> Iterator[None]:
        ended = threading.Event()

        def poll(report: OnProgress) -> None:
            with suppress(httpx.HTTPError, ValueError, KeyError):  # The job's own request reports any fault.
                while not ended.wait(_POLL_S):
                    now = self._http.get(f"v1/requests/{request_id}", timeout=1).json()
                    if now["total"]:
                        report(now["stage"] or now["state"], now["done"], now["total"])

        if progress is None:
            yield
            return
        poller = threading.Thread(target=poll, args=(progress,), daemon=True)
        poller.start()
        try:
            yield
        finally:
            ended.set()
            poller.join()


def _site_key() -> str:
    """As the service on this machine would find it, but for the file that it makes by default."""
    key, file = os.environ.get("SCANSIDE_API_KEY"), os.environ.get("SCANSIDE_API_KEY_FILE")
    if key or not file:
        return key or ""
    with opening("SCANSIDE_API_KEY_FILE", Path(file)):
        return Path(file).expanduser().read_text("utf-8-sig", "replace")


def _trust(address: httpx.URL, ca_file: str | os.PathLike[str] | None) -> ssl.SSLContext:
    if address.scheme == "http":  # Loading the system's authorities takes as long as a job.
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise InputError(f"ca_file: cannot be used ({error.strerror}). Give a PEM file.") from None


def _address(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        address = httpx.URL(url.strip())
        if address.scheme in ("http", "https") and address.host and not address.query:
            return address
    raise InputError("server: is not an address. Write it as http://localhost:8000, or with https.")


def _as_error(response: httpx.Response) -> ScansideError:
    status = response.status_code
    is_ours = response.headers.get("content-type") == "application/problem+json"
    detail = is_ours and response.json().get("detail")
    message = (
        detail or f"server: answered {status}, and not as scanside does. Check the address and any proxy."
    )
    if detail and status in _OWN_WORDS:
        return SetupError(_OWN_WORDS[status])
    if status == httpx.codes.SERVICE_UNAVAILABLE:
        after = response.headers.get("retry-after", "")
        return BusyError(message, max(int(after), 1) if after.isdecimal() else 1)
    return _ERRORS.get(status, ScansideError)(message) if detail else SetupError(message)
