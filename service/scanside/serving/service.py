"""The running service: it warms up, takes requests from any door, and drains."""

import logging
import math
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Literal

from scanside.errors import BusyError, DeviceError, ScansideError
from scanside.jobs.catalog import JOBS
from scanside.jobs.job import Job
from scanside.runtime.run import Run
from scanside.serving.admission import Admission
from scanside.serving.lanes import Lanes
from scanside.serving.memory import memory_budget_bytes, return_freed_memory
from scanside.serving.metrics import Metrics
from scanside.serving.models import LoadedModel, load_models
from scanside.serving.tickets import Ticket, outcome_of
from scanside.settings import settings

Gateway = Callable[["Service"], AbstractContextManager[object]]
"""Entered once the service is warm, and left when it starts to drain."""
Status = Literal["starting", "ready", "draining", "failed"]

log = logging.getLogger(__name__)
_RECHECK_S = 0.05
_IDLE_AFTER_S = 1.0


class Service:
    def __init__(self, gateways: Sequence[Gateway] = (), jobs: Mapping[str, Job] = JOBS) -> None:
        self.jobs = jobs
        self.admission = Admission(memory_budget_bytes(), settings().max_requests)
        self.lanes = Lanes()
        self.metrics = Metrics(self)
        self.models: list[LoadedModel] = []
        self.start_error: Exception | None = None
        self.draining = threading.Event()
        self._gateways = gateways
        self._warm = threading.Event()
        self._failed = False
        self._drain_ends = math.inf
        self._last_ended = -math.inf
        self._tickets: dict[Ticket, None] = {}
        self._life = threading.Thread(target=self._live, name="scanside-life", daemon=True)

    @property
    def status(self) -> Status:
        if self._failed or self.start_error:
            return "failed"
        if self.draining.is_set():
            return "draining"
        return "ready" if self._warm.is_set() else "starting"

    @property
    def tickets(self) -> list[Ticket]:
        """The requests in the service, oldest first."""
        return list(self._tickets)

    def start(self) -> None:
        """Warms up in the background; requests that come meanwhile wait. Watch `start_error`."""
        self._life.start()

    def admit(
        self,
        job: Job,
        *,
        door: str,
        upload_bytes: int = 0,
        request_id: str | None = None,
        timeout_s: float | None = None,
    ) -> Ticket:
        """A place in the queue and memory for the upload, or at once `BusyError` or `LimitError`."""
        timeout_s = min(timeout_s or math.inf, settings().request_timeout_s)
        try:
            self._refuse_when_failed()
            self.refuse_after_drain()
            deadline = time.monotonic() + timeout_s
            ticket = Ticket(self, job, door, request_id or uuid.uuid4().hex, upload_bytes, deadline)
        except ScansideError as error:
            self.metrics.count_request(job.name, door, outcome_of(error))
            raise
        self._tickets[ticket] = None
        self._shorten_to_drain(ticket.run)
        return ticket

    def forget(self, ticket: Ticket) -> None:
        del self._tickets[ticket]
        self._last_ended = time.monotonic()

    def wait_until_warm(self, run: Run) -> None:
        while not self._warm.wait(_RECHECK_S):
            run.check()
            self._refuse_when_failed()

    def fail(self) -> None:
        """Turns readiness off for good, after a fault that only a restart mends."""
        log.error("The device failed; the service takes no more work until it is restarted")
        self._failed = True

    def drain(self) -> None:
        """Turns readiness off, closes the gateways, and bounds the time that accepted work has left."""
        self._drain_ends = min(self._drain_ends, time.monotonic() + settings().drain_timeout_s)
        self.draining.set()
        for ticket in self.tickets:
            self._shorten_to_drain(ticket.run)

    def refuse_after_drain(self) -> None:
        if time.monotonic() > self._drain_ends:
            raise BusyError("The service is shutting down. Send the request again.") from None

    def stop(self) -> None:
        """Drains, and returns when all accepted work has ended or its time has run out."""
        self.drain()
        self._life.join(self._drain_ends - time.monotonic())
        self.admission.wait_until_empty(self._drain_ends - time.monotonic())
        self._drain_ends = -math.inf
        self.lanes.close()

    def _shorten_to_drain(self, run: Run) -> None:
        run.deadline = min(run.deadline or math.inf, self._drain_ends)

    def _refuse_when_failed(self) -> None:
        if self.status == "failed":
            raise DeviceError("The service has failed and needs a restart. Its log gives the cause.")

    def _live(self) -> None:
        with ExitStack() as gateways:
            try:
                self.models = load_models()
                for job in self.jobs.values():
                    job.warm_up()
                for gateway in self._gateways:
                    gateways.enter_context(gateway(self))
            except Exception as error:
                self.start_error = error
                return
            self._warm.set()
            facts = {model.identity: model.device for model in self.models}
            if self.status == "ready":
                log.info(
                    "Ready", extra={"facts": {"memory_budget_bytes": self.admission.budget_bytes, **facts}}
                )
            while not self.draining.wait(_IDLE_AFTER_S):
                if not self._tickets and time.monotonic() > self._last_ended + _IDLE_AFTER_S:
                    self._last_ended = math.inf
                    return_freed_memory()
