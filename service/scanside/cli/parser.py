"""An argument parser whose refusals are the same as the other doors'."""

from argparse import Action, ArgumentParser, Namespace
from typing import Any, NoReturn

from scanside.errors import InputError


class Parser(ArgumentParser):
    """Raises `InputError` where argparse would exit, and takes no shortened names."""

    def __init__(self, **settings: Any) -> None:
        # A shortened name could stand for another limit than the one meant.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        """Raises argparse's message."""
        raise InputError(f"{message}. See {self.prog} --help.")


class Once(Action):
    """By itself, argparse keeps the last of a repeated option."""

    def __call__(
        self, parser: ArgumentParser, given: Namespace, value: object, flag: str | None = None
    ) -> None:
        """Stores the value, or refuses a second one."""
        if getattr(given, self.dest) is not None:
            raise InputError(f"{self.dest}: given more than once. Give it once.")
        setattr(given, self.dest, value)
