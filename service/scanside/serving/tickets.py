"""One accepted request, from its first byte to the last byte of its reply."""

import time
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from scanside.errors import BusyError, DeviceError, InputError, LimitError, StoppedError
from scanside.jobs.job import Job, Prepared
from scanside.jobs.results import BaseResult
from scanside.jobs.tables import Summary
from scanside.options import Options
from scanside.runtime.memory import in_mib
from scanside.runtime.run import Run
from scanside.serving.admission import Claim, NoRoomError
from scanside.serving.lifecycle import Lifecycle
from scanside.settings import settings

if TYPE_CHECKING:
    from scanside.jobs.job import Parts

Reply = TypeVar("Reply")
State = Literal["receiving", "queued", "running", "replying"]

_OUTCOMES = {LimitError: "too_large", InputError: "bad_input", BusyError: "busy", StoppedError: "stopped"}
OUTCOMES = ("ok", *_OUTCOMES.values(), "failed")
_RECHECK_S = 0.05
# An upload holds this many times what has arrived, up to its announced size. So one that barely starts holds
# next to nothing, and one that must be refused is refused within its first quarter.
_HELD_PER_RECEIVED = 4


def outcome_of(error: BaseException | None) -> str:
    """The word that logs and metrics use for how a request ended."""
    if error is None:
        return "ok"
    return next((name for kind, name in _OUTCOMES.items() if isinstance(error, kind)), "failed")


@dataclass(eq=False)
class Ticket:
    """From `Service.admit`. Use it as a context manager: leaving stops the work and gives its memory back."""

    job: Job
    door: str
    request_id: str
    announced_bytes: int
    claim: Claim
    run: Run
    _service: Lifecycle
    _threads: Executor
    _on_end: Callable[["Ticket", str], None]
    """Called once, with the outcome, when its work has stopped."""

    def __post_init__(self) -> None:
        self.state: State | Literal["done"] = "receiving"
        self.states_ms: dict[str, float] = {}
        """How long it was in each state."""
        self.recognised: Summary | None = None
        self.summary: Summary | None = None
        self._tiles = tiles = deque([("", 0, 0)], maxlen=1)
        self.run.progress = lambda *tile: tiles.append(tile)
        self._received_bytes = 0
        self._state_since = time.perf_counter()
        self._work: Future[Any] | None = None
        self._parts: Parts = {}

    @property
    def progress(self) -> tuple[str, int, int]:
        """Its stage, with the tiles done and in all, or zeros; during the upload, the bytes."""
        if self.state == "receiving":
            return "", self._received_bytes, max(self.announced_bytes, self.claim.upload_bytes)
        stage, last = self.run.current_stage, self._tiles[0]
        return last if last[0] == stage else (stage, 0, 0)

    def check(self) -> None:
        """Raises once the deadline has passed, or the drain has run out."""
        self._service.refuse_after_drain()
        self.run.raise_if_stopped()

    def hold(self, more_bytes: int) -> None:
        """Takes more memory for the upload, or at once raises `BusyError` or `LimitError`."""
        refuse_large_upload(self.claim.upload_bytes + more_bytes)
        self.claim.grow(more_bytes)

    def count_received(self, size_bytes: int) -> None:
        """Follows an upload as it arrives, and raises where it may not go on."""
        self.check()
        self._received_bytes += size_bytes
        ahead = min(self.announced_bytes, _HELD_PER_RECEIVED * self._received_bytes)
        if (more_bytes := max(self._received_bytes, ahead) - self.claim.upload_bytes) > 0:
            self.hold(more_bytes)

    def solve(self, parts: "Parts", options: Options, finish: Callable[[BaseResult], Reply]) -> Future[Reply]:
        """Queues the job. `finish` turns its result into the reply, on the job's own thread."""

        def wait() -> None:
            self.run.set_urgent(False)  # It must not slow the work whose memory it waits for.
            self.run.raise_if_stopped()

        def work(prepared: Prepared) -> Reply:
            admission, needed_bytes = self.claim.admission, prepared.memory_bytes
            self.run.claim = partial(admission.extend, self.claim, prepared.memory_bytes)
            while True:
                admission.wait_for_memory(self.claim, needed_bytes, wait)
                self.run.set_urgent(self.job.urgent)
                try:
                    result = prepared.solve(self.run)
                    break
                except NoRoomError as error:
                    needed_bytes = error.working_bytes
                    _release_frames(error)
                prepared = self.job.prepare(self._parts, options)  # Lets go of what the first try had loaded.
            with self.run.stage("encode"):
                reply = finish(result)
            self.summary = result.summary
            return reply

        return self._queue(parts, options, work)

    def inspect(self, parts: "Parts", options: Options) -> Future[Prepared]:
        """Queues the reading of the headers alone."""
        return self._queue(parts, options, lambda prepared: prepared)

    def cancel(self) -> None:
        """Stops the work at its next tile."""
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
        # From here and not from its thread, which would have to wake among busy ones.
        self.run.set_urgent(self.job.urgent and self._service.warm.is_set())
        self._work = self._threads.submit(self._perform, options, then)
        return self._work

    def _perform(self, options: Options, then: Callable[[Prepared], Reply]) -> Reply:
        try:
            while not self._service.warm.wait(_RECHECK_S):
                self.run.raise_if_stopped()
                self._service.refuse_when_failed()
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
            self.run.set_urgent(False)
            self._enter_state("replying")

    def _enter_state(self, state: State | Literal["done"]) -> None:
        now = time.perf_counter()
        self.states_ms[self.state] = 1e3 * (now - self._state_since)
        self.state, self._state_since = state, now

    def _end(self, outcome: str) -> None:
        with self.claim:
            self.run.set_urgent(False)
            self._enter_state("done")
            self._on_end(self, outcome)


def refuse_large_upload(size_bytes: int) -> None:
    """Raises `LimitError` past `SCANSIDE_MAX_UPLOAD_BYTES`."""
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
