"""Which requests get in, and when they may take memory."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

from scanside.errors import BusyError, LimitError
from scanside.runtime.memory import in_mib

# The share of the budget that is kept for small urgent requests, so that a shim gets in behind any load.
_RESERVED_SHARE = 0.1
# Other uploads crowd a new one only if they hold more than this share of the budget.
_NEGLIGIBLE_SHARE = 0.01
_RECHECK_S = 0.05
_NO_MEMORY = "The service has no memory to spare. Try again shortly."


class NoRoomError(Exception):
    """Running work needs more memory than is free. It must let go of all that it has, and wait for this."""

    def __init__(self, working_bytes: int) -> None:
        super().__init__(working_bytes)
        self.working_bytes = working_bytes


@dataclass(eq=False)
class Claim:
    """One holder's share of the memory budget: its upload, and its work once its headers are read."""

    admission: "Admission"
    urgent: bool = False
    is_request: bool = True
    """Only requests take a place in the queue."""
    upload_bytes: int = 0
    working_bytes: int = 0
    give_up: Callable[[], bool] | None = None
    """Asked before others are refused for memory; True releases this claim. It must not block."""

    def grow(self, more_bytes: int) -> None:
        """Counts more of an upload, or at once raises `BusyError` or `LimitError`."""
        self.admission.hold(self, more_bytes)

    def release(self) -> None:
        """Gives its memory and its place back. A second call does nothing."""
        self.admission.leave(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.release()


class Admission:
    """Keeps all claims within `budget_bytes`, and urgent and other requests each within `max_requests`."""

    def __init__(self, budget_bytes: int, max_requests: int) -> None:
        self.budget_bytes = budget_bytes
        self.max_requests = max_requests
        self._reserved_bytes = int(budget_bytes * _RESERVED_SHARE)
        self._ceiling_bytes = budget_bytes - self._reserved_bytes
        self._claims: list[Claim] = []
        self._waiting: list[Claim] = []
        self._last_working_bytes = {True: 0, False: 0}
        self._changed = threading.Condition()

    @property
    def claimed_bytes(self) -> int:
        """How much of the budget is taken."""
        with self._changed:
            return _total(self._claims)

    def set_aside(self, size_bytes: int) -> None:
        """Takes memory out of the budget for good."""
        with self._changed:
            self.budget_bytes -= size_bytes
            self._ceiling_bytes -= size_bytes

    def enter(self, urgent: bool, upload_bytes: int = 0, announced_bytes: int = 0) -> Claim:
        """A place in the queue that holds `upload_bytes`. `announced_bytes` must fit, but are not held."""
        claim = Claim(self, urgent)
        with self._changed:
            self._refuse_oversize(claim, upload_bytes + announced_bytes)
            if sum(peer.is_request and peer.urgent == urgent for peer in self._claims) >= self.max_requests:
                raise BusyError("The service's queue is full. Try again shortly.")
            self._make_room(claim, upload_bytes + announced_bytes)
            claim.upload_bytes = upload_bytes
            self._claims.append(claim)
        return claim

    def reserve(self) -> Claim:
        """An empty claim with no place in the queue, for data that gathers before there is a request."""
        with self._changed:
            self._claims.append(claim := Claim(self, is_request=False))
        return claim

    def hold(self, claim: Claim, more_bytes: int) -> None:
        """See `Claim.grow`."""
        with self._changed:
            if claim not in self._claims:
                raise BusyError(_NO_MEMORY)
            self._refuse_oversize(claim, more_bytes)
            self._make_room(claim, more_bytes)
            claim.upload_bytes += more_bytes

    def wait_for_memory(self, claim: Claim, working_bytes: int, check: Callable[[], None]) -> None:
        """Takes the memory for the work, in place of any that it had.

        `check` is called while it waits, and raises to give up. Requests start in order of arrival, except
        that urgent ones pass the others, and small ones pass all.
        """
        with self._changed:
            self._refuse_oversize(claim, working_bytes)
            self._last_working_bytes[claim.urgent], claim.working_bytes = working_bytes, 0
            self._waiting.append(claim)
            try:
                while not self._may_start(claim, working_bytes):
                    check()
                    self._changed.wait(_RECHECK_S)
                claim.working_bytes = working_bytes
            finally:
                self._waiting.remove(claim)
                self._changed.notify_all()

    def extend(self, claim: Claim, announced_bytes: int, more_bytes: int) -> None:
        """Lets running work take more than it announced, or at once raises `NoRoomError` or `LimitError`.

        It never waits: two requests that each held memory and waited for more would wait for ever.
        """
        with self._changed:
            if (working_bytes := announced_bytes + more_bytes) > claim.working_bytes:
                self._refuse_oversize(claim, working_bytes)
                if not self._fits(claim, working_bytes - claim.working_bytes):
                    raise NoRoomError(working_bytes)
                claim.working_bytes = working_bytes

    def leave(self, claim: Claim) -> None:
        """See `Claim.release`."""
        with self._changed:
            self._claims = [other for other in self._claims if other is not claim]
            self._changed.notify_all()

    def wait_until_empty(self, timeout_s: float) -> None:
        """Returns when no request is left, or after `timeout_s`."""
        with self._changed:
            self._changed.wait_for(lambda: not any(claim.is_request for claim in self._claims), timeout_s)

    def _make_room(self, claim: Claim, more_bytes: int) -> None:
        while self._is_crowded(claim, more_bytes) or not self._fits(claim, more_bytes):
            if not self._evict_one(claim):
                raise BusyError(_NO_MEMORY)

    def _is_crowded(self, claim: Claim, more_bytes: int) -> bool:
        """Uploads that filled the budget would leave none of them the memory to be worked on."""
        if not more_bytes:
            return False
        peers = (other for other in self._claims if other.urgent == claim.urgent and other is not claim)
        is_small = self._is_small(claim, more_bytes)  # Large ones must not crowd out a small one.
        others = sum(peer.upload_bytes for peer in peers if self._is_small(peer) or not is_small)
        room = self._ceiling_bytes - max(self._ceiling_bytes // 2, self._last_working_bytes[claim.urgent])
        return (
            others > _NEGLIGIBLE_SHARE * self.budget_bytes and others + claim.upload_bytes + more_bytes > room
        )

    def _evict_one(self, asking: Claim) -> bool:
        for claim in self._claims:
            if claim is not asking and claim.upload_bytes and claim.give_up and claim.give_up():
                self.leave(claim)
                return True
        return False

    def _may_start(self, claim: Claim, working_bytes: int) -> bool:
        ahead = self._waiting[: self._waiting.index(claim)]
        if not self._is_small(claim, working_bytes) and any(other.urgent >= claim.urgent for other in ahead):
            return False
        while not self._fits(claim, working_bytes):
            if any(other.working_bytes for other in self._claims):
                return False
            if not self._evict_one(claim):
                raise BusyError(_NO_MEMORY)  # Only uploads hold memory, and they wait for this one.
        return True

    def _is_small(self, claim: Claim, more_bytes: int = 0) -> bool:
        """Whether it may use the reserved share."""
        return claim.urgent and _total([claim]) + more_bytes <= self._reserved_bytes

    def _fits(self, claim: Claim, more_bytes: int) -> bool:
        large = (other for other in self._claims if other is claim or not self._is_small(other))
        return _total(self._claims) + more_bytes <= self.budget_bytes and (
            self._is_small(claim, more_bytes) or _total(large) + more_bytes <= self._ceiling_bytes
        )

    def _refuse_oversize(self, claim: Claim, more_bytes: int) -> None:
        if (needed := claim.upload_bytes + more_bytes) > self._ceiling_bytes:
            raise LimitError(
                f"request: needs {in_mib(needed)} of memory, and this service can give it "
                f"{in_mib(self._ceiling_bytes)}. Send fewer slices at once, or raise "
                "SCANSIDE_MEMORY_BUDGET_BYTES."
            )


def _total(claims: Iterable[Claim]) -> int:
    return sum(claim.upload_bytes + claim.working_bytes for claim in claims)
