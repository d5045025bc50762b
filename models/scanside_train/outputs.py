"""What the commands share about their output: its flags, and not writing over it unasked."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from scanside.errors import InputError

Switch = Annotated[bool, Parameter(negative=())]
Output = Annotated[Path, Parameter(alias="-o")]


def refuse_existing(path: Path, force: bool) -> None:
    """An empty folder holds nothing to lose."""
    if not force and (any(path.iterdir()) if path.is_dir() else path.exists()):
        raise InputError(f"output: {path} is already there. Name another, or pass --force.")
