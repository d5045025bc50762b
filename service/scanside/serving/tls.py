"""TLS for every listener, from the site's certificate."""

import ssl

from scanside.errors import SetupError
from scanside.settings import settings


def server_context() -> ssl.SSLContext | None:
    """TLS 1.2 or later, or None where no certificate is set."""
    site = settings()
    if site.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # The empty passphrase keeps OpenSSL from asking for one on a terminal that nobody watches.
        context.load_cert_chain(site.tls_cert, site.tls_key, password="")
    except OSError as error:
        raise SetupError(
            f"SCANSIDE_TLS_CERT: cannot be used ({error.strerror}). Give a PEM certificate, "
            "and in SCANSIDE_TLS_KEY its own key, with no passphrase."
        ) from None
    return context
