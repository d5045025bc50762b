"""What a door needs to know about a job. Light to import: `--help` is built from it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from os import PathLike

    from scanside.formats.sources import Encoded, Source
    from scanside.options import Options
    from scanside.runtime.run import Run

    Parts = Mapping[str, Sequence[Source]]


class Result(Protocol):
    @property
    def warnings(self) -> list[str]: ...

    @property
    def summary(self) -> dict[str, Any]:
        """Everything but the arrays, ready for JSON."""

    def encode(self, format: str | None = None) -> Encoded:
        """The reply in `format`; by default, in the request's."""

    def save(self, path: str | PathLike[str], *, format: str | None = None, force: bool = False) -> None:
        """Writes the whole file or none of it. The suffix picks the format; only `force` overwrites."""


@dataclass(frozen=True)
class Prepared:
    """A request whose headers passed every check, with no array decoded yet."""

    memory_bytes: int
    """The most that solving and encoding it will take."""
    recognised: dict[str, Any]
    """What the files turned out to be (kind, shape, channels or times), ready for JSON."""
    solve: Callable[[Run], Result]


@dataclass(frozen=True)
class Job:
    name: str
    options: type[Options]
    parts: Mapping[str, str]
    """Help for each file part; the first is required."""
    urgent: bool

    def prepare(self, parts: Parts, options: Options) -> Prepared:
        prepared: Prepared = import_module(f"scanside.jobs.{self.name}").prepare(parts, options)
        return prepared

    def warm_up(self) -> None:
        """Loads the job's models and compiles its kernels."""
        import_module(f"scanside.jobs.{self.name}").warm_up()
