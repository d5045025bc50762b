"""What a door needs to know about a job. Light to import: `--help` is built from it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, Protocol

from scanside.errors import InputError
from scanside.options import quoted, unknown_name

if TYPE_CHECKING:
    from os import PathLike

    from scanside.formats.files.incoming import Source
    from scanside.formats.files.outgoing import Encoded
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
    """Help for each file part; the first is required. One that is also an option may come as either."""
    suffixes: Mapping[str, tuple[str, ...]]
    """The formats that an output's suffix can hold, the usual one first. No suffix means a folder."""
    urgent: bool

    def output_suffix(self, path: str | PathLike[str]) -> str:
        """Empty for a folder. `results.v2` is one if it exists as such, or if a slash ends it."""
        suffix = suffix_of(path)
        is_folder = str(path).endswith("/") or (
            suffix not in self.suffixes and Path(path).expanduser().is_dir()
        )
        return "" if is_folder else suffix

    def format_for(self, path: str | PathLike[str], wanted: str | None = None) -> str:
        """The format to save at `path`: the one that its suffix stands for, or `wanted` if that fits it."""
        suffix = self.output_suffix(path)
        if suffix not in self.suffixes:
            known = ", ".join(suffix or "no suffix for a folder" for suffix in self.suffixes)
            raise InputError(f"output: the suffix {quoted(suffix)} names no format. Use one of {known}.")
        formats = self.suffixes[suffix]
        if wanted is not None and wanted not in formats:
            raise InputError(
                f"format: {quoted(wanted)} cannot be saved as {suffix or 'a folder'}, which holds "
                f"{' or '.join(formats)}. Change one of the two."
            )
        return wanted or formats[0]

    def prepare(self, parts: Parts, options: Options) -> Prepared:
        for name, sources in parts.items():
            if name not in self.parts:
                if name in self.options.model_fields:
                    raise InputError(f"{name}: is an option, not a file. Send it as a plain field.")
                raise unknown_name(name, self.parts)
            if sources and getattr(options, name, None) is not None:
                raise InputError(f"{name}: given both as a file and as an option. Give it once.")
        required = next(iter(self.parts))
        if not parts.get(required):
            raise InputError(f"{required}: is missing. Send it as a file.")
        prepared: Prepared = import_module(f"scanside.jobs.{self.name}").prepare(parts, options)
        return prepared

    def warm_up(self) -> None:
        """Loads the job's models and compiles its kernels."""
        import_module(f"scanside.jobs.{self.name}").warm_up()


def suffix_of(path: str | PathLike[str]) -> str:
    """In lower case, with `.nii.gz` as one suffix."""
    name = PurePath(path).name.lower()
    return ".nii.gz" if name.endswith(".nii.gz") else PurePath(name).suffix
