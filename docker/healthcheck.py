"""Exits with 0 when the service in this container is ready."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPSConnection

port = int(os.environ.get("SCANSIDE_PORT") or 8000)
if os.environ.get("SCANSIDE_TLS_CERT"):
    # The certificate names the site's host and not loopback, and this request carries no secret.
    connection = HTTPSConnection("127.0.0.1", port, timeout=4, context=ssl._create_unverified_context())
else:
    connection = HTTPConnection("127.0.0.1", port, timeout=4)
connection.request("GET", "/health/ready")
sys.exit(connection.getresponse().status != 200)
