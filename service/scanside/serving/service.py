"""The running service: it warms up, takes requests from any door, and drains."""

import logging
import math
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress

from scanside.errors import InputError, ScansideError
from scanside.jobs.catalog import JOBS
from scanside.jobs.job import Job
from scanside.jobs.options import Request
from scanside.runtime.memory import memory_budget_bytes, return_freed_memory
from scanside.runtime.run import Run
from scanside.serving.admission import Admission
from scanside.serving.lifecycle import Lifecycle
from scanside.serving.metrics import Metrics
from scanside.serving.models import LoadedModel, gpu_bytes, load_models
from scanside.serving.tickets import Ticket, outcome_of, refuse_large_upload
from scanside.settings import settings

Gateway = Callable[["Service"], AbstractContextManager[object]]
"""Entered before the service warms up, and left when it starts to drain."""

log = logging.getLogger(__name__)
_IDLE_AFTER_S = 1.0
# One job spreads over every core. A second fills the gaps while the first reads or writes.
_NORMAL_JOBS_AT_ONCE = 2


class Service(Lifecycle):
    """Runs `jobs` for every door. Call `start`, then `admit` for each request, and `stop` at the end."""

    def __init__(self, gateways: Sequence[Gateway] = (), jobs: Mapping[str, Job] = JOBS) -> None:
        super().__init__()
        self.jobs = jobs
        self.admission = Admission(memory_budget_bytes(), settings().max_requests)
        self.models: list[LoadedModel] = []
        self.has_gpu = False
        self.expected: list[tuple[Job, Request]] = []
        """The requests that the doors know will come. They are rehearsed in the warm-up."""
        self._tickets: dict[Ticket, None] = {}
        self.metrics = Metrics(self, self.admission, list(jobs), self._tickets, self.models)
        self._gateways = gateways
        self._last_ended = -math.inf
        # Each urgent request has a thread at once; the pool decides which of them goes first.
        self._urgent_threads = ThreadPoolExecutor(settings().max_requests, "scanside-urgent")
        self._normal_threads = ThreadPoolExecutor(_NORMAL_JOBS_AT_ONCE, "scanside-normal")
        self._life = threading.Thread(target=self._live, name="scanside-life", daemon=True)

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
        announced_bytes: int = 0,
        request_id: str | None = None,
        timeout_s: float | None = None,
    ) -> Ticket:
        """A place in the queue, or at once `BusyError` or `LimitError`.

        `upload_bytes` are in memory already, and are held from now. `announced_bytes` are still to come:
        they must fit now, and are held as `Ticket.count_received` sees them arrive.
        """
        try:
            self.refuse_when_failed()
            self.refuse_after_drain()
            refuse_large_upload(upload_bytes + announced_bytes)
            claim = self.admission.enter(job.urgent, upload_bytes, announced_bytes)
        except ScansideError as error:
            self.metrics.count_request(job.name, door, outcome_of(error))
            raise
        run = Run(deadline=time.monotonic() + min(timeout_s or math.inf, settings().request_timeout_s))
        threads = self._urgent_threads if job.urgent else self._normal_threads
        name = request_id or uuid.uuid4().hex
        ticket = Ticket(job, door, name, announced_bytes, claim, run, self, threads, self._record)
        self._tickets[ticket] = None
        self._shorten_to_drain(run)
        return ticket

    def drain(self) -> None:
        """Turns readiness off, closes the gateways, and bounds the time that accepted work has left."""
        self._drain_ends = min(self._drain_ends, time.monotonic() + settings().drain_timeout_s)
        self.draining.set()
        for ticket in self.tickets:
            self._shorten_to_drain(ticket.run)

    def stop(self) -> None:
        """Drains, and returns when all accepted work has ended or its time has run out."""
        self.drain()
        self._life.join(self._drain_ends - time.monotonic())
        self.admission.wait_until_empty(self._drain_ends - time.monotonic())
        self._drain_ends = -math.inf
        for threads in (self._urgent_threads, self._normal_threads):
            threads.shutdown(wait=False, cancel_futures=True)

    def _shorten_to_drain(self, run: Run) -> None:
        run.deadline = min(run.deadline or math.inf, self._drain_ends)

    def _record(self, ticket: Ticket, outcome: str) -> None:
        del self._tickets[ticket]
        self._last_ended = time.monotonic()
        total_ms, stages_ms = sum(ticket.states_ms.values()), ticket.states_ms | ticket.run.timing_ms
        self.metrics.count_request(ticket.job.name, ticket.door, outcome)
        if outcome == "ok" and ticket.summary is not None:
            self.metrics.count_result(ticket.job.name, ticket.summary, total_ms / 1e3, stages_ms)
        facts = {
            "request_id": ticket.request_id,
            "job": ticket.job.name,
            "door": ticket.door,
            "outcome": outcome,
            "upload_bytes": ticket.claim.upload_bytes,
            "ms": round(total_ms, 1),
            "stages_ms": {stage: round(ms, 1) for stage, ms in stages_ms.items()},
        }
        log.info("Job ended", extra={"facts": facts})

    def _live(self) -> None:
        with ExitStack() as gateways:
            try:
                for gateway in self._gateways:
                    gateways.enter_context(gateway(self))
                self.models += load_models()
                for job in self.jobs.values():
                    job.warm_up()
                for job, options in self.expected:
                    with suppress(InputError):  # They suit only the site's own scans.
                        job.rehearse(options)
                self.admission.set_aside(pinned_bytes := gpu_bytes())
                self.has_gpu = pinned_bytes > 0
            except Exception as error:
                self.start_error = error
                return
            self.warm.set()
            facts = {model.identity: model.device for model in self.models}
            if self.status == "ready":
                log.info(
                    "Ready", extra={"facts": {"memory_budget_bytes": self.admission.budget_bytes, **facts}}
                )
            while not self.draining.wait(_IDLE_AFTER_S):
                if not self._tickets and time.monotonic() > self._last_ended + _IDLE_AFTER_S:
                    self._last_ended = math.inf
                    return_freed_memory()
