"""The states of a service, from its start to its drain."""

import logging
import math
import threading
import time
from typing import Literal

from scanside.errors import BusyError, DeviceError

Status = Literal["starting", "ready", "draining", "failed"]
log = logging.getLogger(__name__)


class Lifecycle:
    """Whether a service can take work. This is all that a request knows of it."""

    def __init__(self) -> None:
        self.start_error: Exception | None = None
        self.warm = threading.Event()
        self.draining = threading.Event()
        self._failed = False
        self._drain_ends = math.inf

    @property
    def status(self) -> Status:
        """As the health routes give it."""
        if self._failed or self.start_error:
            return "failed"
        if self.draining.is_set():
            return "draining"
        return "ready" if self.warm.is_set() else "starting"

    def fail(self) -> None:
        """Turns readiness off for good, after a fault that only a restart mends."""
        log.error("The device failed; the service takes no more work until it is restarted")
        self._failed = True

    def refuse_when_failed(self) -> None:
        """Raises `DeviceError` after a failed start or a device's fault."""
        if self.status == "failed":
            raise DeviceError("The service has failed and needs a restart. Its log gives the cause.")

    def refuse_after_drain(self) -> None:
        """Raises `BusyError` once the time for draining has run out."""
        if time.monotonic() > self._drain_ends:
            raise BusyError("The service is shutting down. Send the request again.") from None
