"""A job's command line, made from its options model and its parts."""

import os
import re
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from scanside.cli.parser import Once
from scanside.errors import InputError
from scanside.jobs.job import Job
from scanside.options import unknown_name

_TRUTH_WORDS = ("true", "false", "yes", "no", "on", "off", "1", "0")
_LIST_PIECE = re.compile(r"(?!--)[-+\d.,;\[\]]+")


@dataclass(frozen=True)
class JobArguments:
    """A command line, sorted into files, the job's options and the command's own switches."""

    parts: dict[str, list[Path]]
    options: list[tuple[str, str]]
    """As typed: the options model does all the checking."""
    switches: Namespace
    """What only this door has: `output`, `force`, `json`, `cohort` and `server`."""


def parse_job_arguments(job: Job, parser: ArgumentParser, arguments: list[str]) -> JobArguments:
    """Adds the job's arguments to `parser`, which is then also its `--help`, and parses them."""
    main_part, *other_parts = job.parts
    fields = job.options.model_fields
    parser.usage = f"{parser.prog} {main_part.upper()}... [-o PATH] [options]"
    parser.add_argument(main_part, nargs="*", metavar=main_part.upper(), help=job.parts[main_part])
    _add_switches(job, parser)
    files, options = parser.add_argument_group("other files"), parser.add_argument_group("the job's options")
    for name in other_parts:
        if name not in fields:
            files.add_argument(_flag(name), action="append", metavar="FILE", help=job.parts[name])
    for name, field in fields.items():
        text = _help(field) + (" It may also be a file." if name in job.parts else "")
        options.add_argument(
            _flag(name), action="append", metavar=_metavar(field), help=text.replace("%", "%%")
        )

    given, unknown = parser.parse_known_intermixed_args(_one_word_each(job, arguments))
    if unknown:
        known = [_flag(name) for name in vars(given) if name != main_part]
        raise unknown_name(unknown[0].partition("=")[0], known)

    for name, values in vars(given).items():
        # As a path it would be the working folder.
        if values == "" or (name in job.parts and "" in (values or ())):
            raise InputError(f"{name}: is empty, as from a shell variable that is not set. Give its value.")

    parts: dict[str, list[Path]] = {}
    pairs: list[tuple[str, str]] = []
    for name in {**job.parts, **fields}:
        for value in getattr(given, name) or ():
            # Path.exists would raise on a list too long to be a file name.
            if name in job.parts and (name not in fields or os.path.exists(value)):  # noqa: PTH110
                parts.setdefault(name, []).append(Path(value).expanduser())
            else:
                pairs.append((name, value))
    if main_part not in parts:
        raise InputError(f"{main_part}: is required. See {parser.prog} --help.")
    return JobArguments(parts, pairs, given)


def _add_switches(job: Job, parser: ArgumentParser) -> None:
    suffixes = " ".join(suffix for suffix in job.suffixes if suffix)
    parser.add_argument(
        "-o",
        "--output",
        action=Once,
        metavar="PATH",
        help=f"The suffix picks the format: {suffixes}",
    )
    parser.add_argument("--force", action="store_true", help="Overwrite files that exist.")
    parser.add_argument("--json", action="store_true", help="Print the summary as JSON, not as a table.")
    parser.add_argument(
        "--cohort",
        action="store_true",
        help="The input is a folder of subjects, and PATH a folder for results.",
    )
    parser.add_argument("--server", action=Once, metavar="URL", help="Let this scanside service do the work.")


def _one_word_each(job: Job, arguments: list[str]) -> list[str]:
    """Joins each option to its value: `--uncertainty` alone is true, and `--skip 0 10` needs no quotes."""
    fields = {_flag(name): field for name, field in job.options.model_fields.items()}
    joined: list[str] = []
    waiting = list(arguments)
    while waiting:
        word = waiting.pop(0)
        if word in fields and fields[word].annotation is bool:
            word += "=" + (waiting.pop(0) if waiting and waiting[0].lower() in _TRUTH_WORDS else "true")
        elif word in fields and waiting and _LIST_PIECE.fullmatch(waiting[0]):
            word += "=" + waiting.pop(0)
            while waiting and _LIST_PIECE.fullmatch(waiting[0]) and not Path(waiting[0]).exists():
                word += " " + waiting.pop(0)
        joined.append(word)
    return joined


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _metavar(field: FieldInfo) -> str:
    if get_origin(field.annotation) is Literal:
        return "|".join(get_args(field.annotation))
    return "[true|false]" if field.annotation is bool else "VALUE"


def _help(field: FieldInfo) -> str:
    # Help goes to consoles whose code page may lack the Greek letter.
    text = (field.description or "").replace("`", "").replace("ρ", "rho")
    return text if field.default in (None, (), False) else f"{text} Default: {field.default}."
