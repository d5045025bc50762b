"""Results that stay in memory for a while, at a client's wish, so that another format needs no second run."""

import asyncio
import copy
import secrets
from contextlib import suppress
from typing import NamedTuple

from scanside.errors import ScansideError
from scanside.jobs.results import BaseResult
from scanside.serving.admission import Admission, Claim

KEPT_S = 600
# Results are kept only while so little of the memory budget is taken that no request or stream gives way.
_MOST_CLAIMED_SHARE = 0.25


class Kept(NamedTuple):
    """A result, and its share of the memory budget."""

    result: BaseResult
    claim: Claim

    def as_asked_in(self, format: str) -> BaseResult:
        """The result that a request for that format would have had. It shares this one's arrays."""
        result = copy.copy(self.result)
        options = result.summary["options"] | result.job.options.parse({"format": format}).model_dump(
            include={"format"}
        )
        result.summary = result.summary | {
            "options": options | dict.fromkeys(options.keys() & {"with_images"}, False)
        }
        return result


class KeptResults:
    """Each goes after `KEPT_S`, or as soon as a request or a newer result needs its memory."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self.by_name: dict[str, Kept] = {}

    def add(self, result: BaseResult, size_bytes: int) -> str | None:
        """Returns a name that cannot be guessed, or None if there is no room. Call it on the event loop."""
        room = _MOST_CLAIMED_SHARE * self._admission.budget_bytes - size_bytes
        for oldest in list(self.by_name):
            if self._admission.claimed_bytes > room:
                self._drop(oldest)
        if self._admission.claimed_bytes > room:
            return None
        name, claim = secrets.token_hex(16), self._admission.reserve()
        self.by_name[name] = Kept(result, claim)
        asyncio.get_running_loop().call_later(KEPT_S, self._drop, name)
        claim.give_up = lambda: self._drop(name)
        with suppress(ScansideError):
            claim.grow(size_bytes)
            return name
        self._drop(name)
        return None

    def _drop(self, name: str) -> bool:
        if kept := self.by_name.pop(name, None):
            kept.claim.release()
        return True
