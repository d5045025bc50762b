"""Who gets in, and when they may take memory."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from scanside.errors import BusyError, LimitError
from scanside.serving.memory import in_mib

# The share of the budget that only urgent requests may use, so that a shim gets in behind any load.
_URGENT_SHARE = 0.1
_RECHECK_S = 0.05
_NO_MEMORY = "The service has no memory to spare. Try again shortly."


@dataclass(eq=False)
class Claim:
    """The memory of one request: its upload from the start, and its work once its headers are read."""

    urgent: bool
    upload_bytes: int = 0
    working_bytes: int = 0


class Admission:
    def __init__(self, budget_bytes: int, max_requests: int) -> None:
        self.budget_bytes = budget_bytes
        self.max_requests = max_requests
        self._claims: list[Claim] = []
        self._waiting: list[Claim] = []
        self._last_working_bytes = {True: 0, False: 0}
        self._changed = threading.Condition()

    @property
    def claimed_bytes(self) -> int:
        with self._changed:
            return _total(self._claims)

    def enter(self, urgent: bool, upload_bytes: int) -> Claim:
        claim = Claim(urgent)
        with self._changed:
            self.hold(claim, upload_bytes)
            if len(self._peers(claim)) >= self.max_requests:
                raise BusyError("The service's queue is full. Try again shortly.")
            self._claims.append(claim)
        return claim

    def hold(self, claim: Claim, more_bytes: int) -> None:
        """Counts more of an upload, or refuses it at once."""
        with self._changed:
            self._refuse_oversize(claim, more_bytes)
            uploads = sum(peer.upload_bytes for peer in self._peers(claim))
            ceiling = self._ceiling(claim)
            # Uploads that filled the budget would leave none of them the memory to be worked on.
            room = ceiling - max(ceiling // 2, self._last_working_bytes[claim.urgent])
            crowded = uploads > claim.upload_bytes and uploads + more_bytes > room
            if crowded or not self._fits(claim, more_bytes):
                raise BusyError(_NO_MEMORY)
            claim.upload_bytes += more_bytes

    def wait_for_memory(self, claim: Claim, working_bytes: int, check: Callable[[], None]) -> None:
        """Takes the memory for the work, in order of arrival. `check` raises to give up."""
        with self._changed:
            self._refuse_oversize(claim, working_bytes)
            self._last_working_bytes[claim.urgent] = working_bytes
            self._waiting.append(claim)
            try:
                while not self._may_start(claim, working_bytes):
                    self._changed.wait(_RECHECK_S)
                    check()
                claim.working_bytes = working_bytes
            finally:
                self._waiting.remove(claim)
                self._changed.notify_all()

    def leave(self, claim: Claim) -> None:
        with self._changed:
            self._claims.remove(claim)
            self._changed.notify_all()

    def wait_until_empty(self, timeout_s: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._claims, timeout_s)

    def _may_start(self, claim: Claim, working_bytes: int) -> bool:
        ahead = self._waiting[: self._waiting.index(claim)]
        if any(other.urgent or not claim.urgent for other in ahead):
            return False
        if self._fits(claim, working_bytes):
            return True
        if not any(other.working_bytes for other in self._claims):
            raise BusyError(_NO_MEMORY)  # Only queued uploads hold memory, and they wait for this one.
        return False

    def _fits(self, claim: Claim, more_bytes: int) -> bool:
        return _total(self._claims) + more_bytes <= self.budget_bytes and _total(
            self._peers(claim)
        ) + more_bytes <= self._ceiling(claim)

    def _refuse_oversize(self, claim: Claim, more_bytes: int) -> None:
        if (needed := claim.upload_bytes + more_bytes) > self._ceiling(claim):
            raise LimitError(
                f"request: needs {in_mib(needed)} of memory, and this service can give it "
                f"{in_mib(self._ceiling(claim))}. Send fewer slices at once, or raise "
                "SCANSIDE_MEMORY_BUDGET_BYTES."
            )

    def _peers(self, claim: Claim) -> list[Claim]:
        return [other for other in self._claims if other.urgent == claim.urgent]

    def _ceiling(self, claim: Claim) -> int:
        return self.budget_bytes if claim.urgent else int(self.budget_bytes * (1 - _URGENT_SHARE))


def _total(claims: list[Claim]) -> int:
    return sum(claim.upload_bytes + claim.working_bytes for claim in claims)
