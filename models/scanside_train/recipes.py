"""What all recipes share."""

import shlex
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

Seed = Annotated[int, Field(ge=0, lt=2**63)]


def command_line(command: str, values: Mapping[str, object]) -> str:
    """The `scanside-train` command that repeats a run."""
    words = ["scanside-train", *command.split()]
    for name, value in values.items():
        text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
        words += [f"--{name.replace('_', '-')}", text]
    return shlex.join(words)
