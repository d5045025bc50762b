"""One accepted request, from its first byte to the last byte of its reply."""

import logging
import time
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from scanside.errors import BusyError, DeviceError, InputError, LimitError, StoppedError
from scanside.jobs.job import Job, Prepared, Result
from scanside.options import Options
from scanside.serving.memory import in_mib
from scanside.settings import settings

if TYPE_CHECKING:
    from scanside.jobs.job import Parts
    from scanside.serving.service import Service

Reply = TypeVar("Reply")
State = Literal["receiving", "queued", "running", "replying"]
log = logging.getLogger(__name__)

_OUTCOMES = {LimitError: "too_large", InputError: "bad_input", BusyError: "busy", StoppedError: "stopped"}
OUTCOMES = ("ok", *_OUTCOMES.values(), "failed")


def outcome_of(error: BaseException | None) -> str:
    if error is None:
        return "ok"
    return next((name for kind, name in _OUTCOMES.items() if isinstance(error, kind)), "failed")


class Ticket:
    """Use it as a context manager: leaving the block stops the work and gives its memory back."""

    def __init__(
        self, service: "Service", job: Job, door: str, request_id: str, upload_bytes: int, deadline: float
    ) -> None:
        _refuse_large_upload(upload_bytes)
        self.job, self.door, self.request_id = job, door, request_id
        self.state: State | Literal["done"] = "receiving"
        self.recognised: dict[str, Any] | None = None
        self._tiles = tiles = deque([("", 0, 0)], maxlen=1)
        self.run = service.lanes.new_run(job, deadline, lambda *tile: tiles.append(tile))
        self._service = service
        self._received_bytes = 0
        self._arrived = self._state_since = time.perf_counter()
        self._timing_ms: dict[str, float] = {}
        self._summary: dict[str, Any] | None = None
        self._work: Future[Any] | None = None
        self._parts: Parts = {}
        self._claim = service.admission.enter(job.urgent, upload_bytes)

    @property
    def progress(self) -> tuple[str, int, int]:
        """Its stage, with the tiles done and in all, or zeros; during the upload, the bytes."""
        if self.state == "receiving":
            return "", self._received_bytes, self._claim.upload_bytes
        stage, last = self.run.current_stage, self._tiles[0]
        return last if last[0] == stage else (stage, 0, 0)

    def check(self) -> None:
        """Raises once the deadline has passed, or the drain has run out."""
        self._service.refuse_after_drain()
        self.run.check()

    def hold(self, more_bytes: int) -> None:
        """Makes room for more of an upload than was declared at admission."""
        _refuse_large_upload(self._claim.upload_bytes + more_bytes)
        self._service.admission.hold(self._claim, more_bytes)

    def count_received(self, size_bytes: int) -> None:
        """Follows an upload as it arrives, and raises where it may not go on."""
        self.check()
        self._received_bytes += size_bytes
        if self._received_bytes > self._claim.upload_bytes:
            self.hold(self._received_bytes - self._claim.upload_bytes)

    def solve(self, parts: "Parts", options: Options, finish: Callable[[Result], Reply]) -> Future[Reply]:
        """Queues the job. `finish` turns its result into the reply, on the job's own thread."""

        def work(prepared: Prepared) -> Reply:
            self._service.admission.wait_for_memory(self._claim, prepared.memory_bytes, self.run.check)
            result = prepared.solve(self.run)
            with self.run.stage("encode"):
                reply = finish(result)
            self._summary = result.summary
            return reply

        return self._queue(parts, options, work)

    def inspect(self, parts: "Parts", options: Options) -> Future[Prepared]:
        """Queues the reading of the headers alone."""
        return self._queue(parts, options, lambda prepared: prepared)

    def cancel(self) -> None:
        self.run.cancelled.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.cancel()
        work, self._work, self._parts = self._work, None, {}
        outcome = outcome_of(error)
        if work is None or work.cancel():
            self._end(outcome)
        else:  # The memory is in use until the work has noticed.
            work.add_done_callback(lambda _: self._end(outcome))
        _release_frames(error)

    def _queue(self, parts: "Parts", options: Options, then: Callable[[Prepared], Reply]) -> Future[Reply]:
        # Kept here and not in the queue's entry, so that a request that leaves the queue frees its upload.
        self._parts = parts
        self._enter_state("queued")
        self._work = self._service.lanes.submit(self.job, lambda: self._perform(options, then))
        return self._work

    def _perform(self, options: Options, then: Callable[[Prepared], Reply]) -> Reply:
        try:
            self._service.wait_until_warm(self.run)
            self._enter_state("running")
            with self.run.stage("headers"):
                prepared = self.job.prepare(self._parts, options)
            self.recognised = prepared.recognised
            return then(prepared)
        except StoppedError:
            self._service.refuse_after_drain()
            raise
        except MemoryError:
            raise BusyError("The machine ran out of memory. Try again, or send less at once.") from None
        except DeviceError:
            self._service.fail()
            raise
        finally:
            self._enter_state("replying")

    def _enter_state(self, state: State | Literal["done"]) -> None:
        now = time.perf_counter()
        self._timing_ms[self.state] = 1e3 * (now - self._state_since)
        self.state, self._state_since = state, now

    def _end(self, outcome: str) -> None:
        self._enter_state("done")
        self._service.forget(self)
        try:
            seconds = time.perf_counter() - self._arrived
            stages_ms = self._timing_ms | self.run.timing_ms
            metrics = self._service.metrics
            metrics.count_request(self.job.name, self.door, outcome)
            if outcome == "ok" and self._summary is not None:
                metrics.count_result(self.job.name, self._summary, seconds, stages_ms)
            facts = {
                "request_id": self.request_id,
                "job": self.job.name,
                "door": self.door,
                "outcome": outcome,
                "upload_bytes": self._claim.upload_bytes,
                "ms": round(1e3 * seconds, 1),
                "stages_ms": {stage: round(ms, 1) for stage, ms in stages_ms.items()},
            }
            log.info("Job ended", extra={"facts": facts})
        finally:
            self._service.admission.leave(self._claim)


def _refuse_large_upload(size_bytes: int) -> None:
    if size_bytes > (limit := settings().max_upload_bytes):
        raise LimitError(
            f"request: is larger than the limit of {in_mib(limit)}. "
            "Send fewer slices at once, or raise SCANSIDE_MAX_UPLOAD_BYTES."
        )


def _release_frames(error: BaseException | None) -> None:
    """An error's frames hold the upload, in a cycle with its future that would wait for the collector."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
