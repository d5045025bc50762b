"""The key that guards the service, and when one is needed."""

import ipaddress
import logging
import os
import secrets
from pathlib import Path

from scanside.errors import SetupError
from scanside.settings import settings

log = logging.getLogger(__name__)
_OWNER_ONLY = 0o600


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach that name or address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def api_key(host: str) -> str | None:
    """The key for a service on `host`. Only loopback may go without; elsewhere one is made and kept."""
    site = settings()
    if site.api_key is not None:
        return _checked(site.api_key.get_secret_value(), "SCANSIDE_API_KEY")
    if site.api_key_file is None and is_loopback(host):
        return None
    path = (site.api_key_file or Path("~/.config/scanside/api-key")).expanduser()
    try:
        if not path.exists():
            _make_key(path)
        key = _checked(path.read_text("utf-8-sig", "replace"), str(path))
    except OSError as error:
        raise SetupError(
            f"Cannot keep the key in {path} ({error.strerror}). "
            "Set SCANSIDE_API_KEY, or point SCANSIDE_API_KEY_FILE at a place that can be written."
        ) from None
    log.info("Requests need the key in %s", path, extra={"facts": {"key_file": path}})
    return key


def _make_key(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, _OWNER_ONLY), "w") as file:
        file.write(secrets.token_urlsafe(32) + "\n")


def _checked(text: str, origin: str) -> str:
    key = text.strip()
    if not (key and key.isascii() and key.isprintable()):
        raise SetupError(f"{origin}: the key must be one line of ASCII text, and not empty.")
    return key
